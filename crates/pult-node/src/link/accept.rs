//! The control plane's side of a circuit and of the handshake.

use std::collections::HashSet;
use std::io;

use pult_api::secret::random_bytes;
use tokio_rustls::TlsAcceptor;

use super::greeting::{HANDSHAKE_LIMIT, Verdict};
use super::{Identity, PublicKey, Purpose, Stream, Welcome, frame, tls};
use crate::mesh::circuit::{MOST_HOPS, Signal, Trail};

pub struct Acceptor(TlsAcceptor);

/// A peer that has proved its key, as has each hop on its way. Nobody has looked those keys up yet.
pub struct Applicant {
    pub key: PublicKey,
    /// The nearest to the peer comes first.
    pub hops: Vec<PublicKey>,
    pub purpose: Purpose,
    stream: Stream,
}

impl Acceptor {
    pub fn new(identity: &Identity) -> Result<Self, rustls::Error> {
        tls::acceptor(identity).map(Self)
    }

    pub async fn accept(&self, mut stream: Stream) -> io::Result<Applicant> {
        frame::within(HANDSHAKE_LIMIT, async {
            let hops = match frame::receive(&mut stream).await? {
                Signal::Open(Trail { hops, .. }) if hops.len() <= MOST_HOPS => hops,
                Signal::Offer => {
                    frame::send(&mut stream, &Signal::NeedsNoWay).await?;
                    return Err(io::Error::other("a hop offered a way to the control plane itself"));
                }
                _ => return Err(frame::unexpected()),
            };
            verify_passage(&mut stream, &hops).await?;

            let mut stream = Box::new(self.0.accept(stream).await?);
            let key = tls::peer_key(stream.get_ref().1)?;
            if hops.iter().chain([&key]).collect::<HashSet<_>>().len() <= hops.len() {
                return Err(io::Error::other("the circuit has a loop"));
            }
            Ok(Applicant { key, hops, purpose: frame::receive(&mut stream).await?, stream })
        })
        .await
    }
}

async fn verify_passage(stream: &mut Stream, hops: &[PublicKey]) -> io::Result<()> {
    let nonce = random_bytes();
    frame::send(stream, &Signal::Opened(nonce)).await?;
    let Signal::Proofs(proofs) = frame::receive(stream).await? else { return Err(frame::unexpected()) };
    let is_proved = proofs.len() == hops.len()
        && hops.iter().zip(&proofs).all(|(hop, proof)| hop.has_proved_passage(&nonce, proof));
    if is_proved { Ok(()) } else { Err(io::Error::other("a hop has not proved its key")) }
}

impl Applicant {
    pub async fn welcome(self, welcome: Welcome) -> io::Result<Stream> {
        self.answer(Verdict::Welcome(welcome)).await
    }

    /// It is not wanted, whichever way it comes.
    pub async fn refuse(self, reason: String) {
        let _ = self.answer(Verdict::Refused(reason)).await;
    }

    /// It may try another way, or this one later.
    pub async fn put_off(self, reason: String) {
        let _ = self.answer(Verdict::Unavailable(reason)).await;
    }

    async fn answer(mut self, verdict: Verdict) -> io::Result<Stream> {
        frame::within(HANDSHAKE_LIMIT, frame::send(&mut self.stream, &verdict)).await?;
        Ok(self.stream)
    }
}
