//! The node's side of the handshake, and the two messages that follow TLS's own.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use rustls::pki_types::ServerName;
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsConnector;

use super::pin::Pin;
use super::{DialError, Identity, PublicKey, Signature, Stream, frame, tls};

pub const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

/// What the node wants the link for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Purpose {
    Work,
    /// A hop learns that one of its edges leads to the control plane, for as long as the link lasts.
    Route {
        has_dialled: bool,
    },
}

/// A hop on a link's way, as the control plane has verified it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Relay {
    pub machine: String,
    pub key: PublicKey,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Welcome {
    /// The token's signature on the control plane's key, made when the token was issued.
    pub endorsement: Signature,
    /// The hop nearest to the node comes first.
    pub via: Vec<Relay>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Verdict {
    Welcome(Welcome),
    /// The node is not wanted, by any way.
    Refused(String),
    /// Another way, or another time, may do.
    Unavailable(String),
}

pub struct Greeter {
    pub identity: Identity,
    connector: TlsConnector,
    pin: Pin,
}

impl Greeter {
    pub(super) fn new(identity: Identity, pin: Pin) -> Result<Self, rustls::Error> {
        Ok(Self { connector: tls::connector(&identity)?, identity, pin })
    }

    pub(super) fn is_pinned(&self) -> bool {
        self.pin.is_set()
    }

    /// Turns an open circuit into a link.
    pub async fn greet(&self, circuit: Stream, purpose: Purpose) -> Result<(Stream, Welcome), DialError> {
        let (stream, key, verdict) = frame::within(HANDSHAKE_LIMIT, async {
            // An address, unlike a name, is not sent in the clear.
            let nameless = ServerName::from(std::net::IpAddr::from(Ipv4Addr::UNSPECIFIED));
            let mut stream = Box::new(self.connector.connect(nameless, circuit).await?);
            let key = tls::peer_key(stream.get_ref().1)?;
            self.pin.check(key)?;
            frame::send(&mut stream, &purpose).await?;
            let verdict = frame::receive(&mut stream).await?;
            Ok((stream, key, verdict))
        })
        .await?;
        match verdict {
            Verdict::Welcome(welcome) if self.identity.public().has_endorsed(key, &welcome.endorsement) => {
                self.pin.keep(key)?;
                Ok((stream, welcome))
            }
            Verdict::Welcome(_) => Err(io::Error::other("the peer did not issue this node's token").into()),
            Verdict::Refused(reason) => Err(DialError::Refused(frame::quoted(&reason))),
            Verdict::Unavailable(reason) => Err(DialError::Unreachable(frame::quoted(&reason))),
        }
    }
}
