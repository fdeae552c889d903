//! The handshake and the hop, against a control plane that the test plays itself.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use proptest::prelude::*;
use pult_api::fleet::mesh::PeerAddress;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::sync::mpsc;

use super::greeting::Greeter;
use super::pin::Pin;
use super::*;
use crate::mesh::circuit::{MOST_HOPS, Signal, Trail};
use crate::mesh::{Port, keep_alive};

const TOKEN: &str = "cpt_node";

fn identity(secret: &str) -> Identity {
    Identity::of(&secret.into()).unwrap()
}

fn pipe() -> (Stream, Stream) {
    let (near, far) = tokio::io::duplex(64 * 1024);
    (Box::new(near), Box::new(far))
}

/// Opens a circuit that names `hops`, and proves it with `signers`.
async fn open(mut stream: Stream, hops: &[&str], signers: &[&str]) -> std::io::Result<Stream> {
    let hops = hops.iter().map(|hop| identity(hop).public()).collect();
    frame::send(&mut stream, &Signal::Open(Trail { origin: None, hops })).await?;
    let Signal::Opened(nonce) = frame::receive(&mut stream).await? else { panic!("not opened") };
    let proofs = signers.iter().map(|hop| identity(hop).prove_passage(&nonce)).collect();
    frame::send(&mut stream, &Signal::Proofs(proofs)).await?;
    Ok(stream)
}

async fn greet(circuit: Stream, data: &Path, given: Option<PublicKey>) -> Result<Stream, DialError> {
    let greeter = Greeter::new(identity(TOKEN), Pin::open(data, given).unwrap()).unwrap();
    Ok(greeter.greet(circuit, Purpose::Work).await?.0)
}

async fn welcome(stream: Stream, server: &str, endorsement: Signature) -> std::io::Result<Stream> {
    let applicant = Acceptor::new(&identity(server)).unwrap().accept(stream).await?;
    applicant.welcome(Welcome { endorsement, via: Vec::new() }).await
}

fn endorsement_of(server: &str) -> Signature {
    identity(TOKEN).endorse(identity(server).public())
}

async fn meet(
    server: &str,
    endorsement: Signature,
    data: &Path,
    given: Option<PublicKey>,
) -> Result<(), String> {
    let (near, far) = pipe();
    let node = async { greet(open(near, &[], &[]).await?, data, given).await };
    let (linked, _) = tokio::join!(node, welcome(far, server, endorsement));
    linked.map(drop).map_err(|error| error.to_string())
}

#[tokio::test]
async fn what_the_store_holds_does_not_let_another_server_pass_at_first_contact() {
    let data = TempDir::new().unwrap();
    let error = meet("other", endorsement_of("real"), data.path(), None).await.unwrap_err();
    assert_eq!(error, "the peer did not issue this node's token");
    meet("real", endorsement_of("real"), data.path(), None).await.unwrap();
}

#[tokio::test]
async fn the_token_does_not_let_another_server_pass_once_a_key_is_pinned() {
    let (data, fresh) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    meet("real", endorsement_of("real"), data.path(), None).await.unwrap();
    let error = meet("other", endorsement_of("other"), data.path(), None).await.unwrap_err();
    assert!(error.contains("not the control plane") && error.contains("control-plane.key"), "{error}");

    let given = Some(identity("real").public());
    let error = meet("other", endorsement_of("other"), fresh.path(), given).await.unwrap_err();
    assert!(error.ends_with("check --control-plane-key"), "{error}");
}

#[test]
fn a_pinned_key_may_be_saved_by_any_editor_and_a_broken_one_is_not_replaced() {
    let (data, key) = (TempDir::new().unwrap(), identity("real").public());
    let file = data.path().join("control-plane.key");
    std::fs::write(&file, format!("\u{feff}{key}\r\n")).unwrap();
    let pin = Pin::open(data.path(), None).unwrap();
    assert!(pin.check(key).is_ok() && pin.check(identity("other").public()).is_err());
    std::fs::write(&file, "").unwrap();
    assert!(matches!(Pin::open(data.path(), None), Err(SetupError::Pin { .. })));
}

#[tokio::test]
async fn a_circuit_is_refused_if_a_hop_is_unproved_or_comes_twice_or_there_are_too_many() {
    let many: Vec<_> = (0..=MOST_HOPS).map(|number| number.to_string()).collect();
    let many: Vec<_> = many.iter().map(String::as_str).collect();
    let cases: [(&[_], &[_], _); 7] = [
        (&["a", "b"], &["a", "b"], Ok(2)),
        (&many[1..], &many[1..], Ok(MOST_HOPS)),
        (&many, &many, Err("does not speak")),
        (&["a", "b"], &["a", "a"], Err("has not proved")),
        (&["a", "b"], &["a"], Err("has not proved")),
        (&["a", "b", "a"], &["a", "b", "a"], Err("loop")),
        (&[TOKEN], &[TOKEN], Err("loop")),
    ];
    for (hops, signers, expected) in cases {
        let ((near, far), data) = (pipe(), TempDir::new().unwrap());
        let node = async { greet(open(near, hops, signers).await?, data.path(), None).await };
        let server =
            async { Acceptor::new(&identity("real")).unwrap().accept(far).await.map(|it| it.hops.len()) };
        match (tokio::join!(node, server).1, expected) {
            (Ok(count), Ok(expected)) => assert_eq!(count, expected),
            (Err(error), Err(words)) => assert!(error.to_string().contains(words), "{error}"),
            (got, _) => panic!("{hops:?} gave {got:?}"),
        }
    }
}

/// Stands where a hop would: it sees every byte from the server, and can change one.
#[tokio::test]
async fn what_a_relay_sees_is_unreadable_and_what_it_changes_is_refused() {
    let ((near, mut behind), (mut ahead, far), data) = (pipe(), pipe(), TempDir::new().unwrap());
    let (seen, is_changing) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(false)));
    let (record, changes) = (Arc::clone(&seen), Arc::clone(&is_changing));
    tokio::spawn(async move {
        let (mut up, mut down) = (vec![0; 4096], vec![0; 4096]);
        loop {
            tokio::select! {
                Ok(count @ 1..) = behind.read(&mut up) => {
                    record.lock().extend(&up[..count]);
                    ahead.write_all(&up[..count]).await.unwrap();
                }
                Ok(count @ 1..) = ahead.read(&mut down) => {
                    record.lock().extend(&down[..count]);
                    down[count - 1] ^= u8::from(*changes.lock());
                    behind.write_all(&down[..count]).await.unwrap();
                }
                else => break,
            }
        }
    });
    let node = async { greet(open(near, &[], &[]).await?, data.path(), None).await };
    let (node, server) = tokio::join!(node, welcome(far, "real", endorsement_of("real")));
    let (mut node, mut server) = (node.unwrap(), server.unwrap());

    frame::send(&mut server, &"an order").await.unwrap();
    assert_eq!(frame::receive::<String>(&mut node).await.unwrap(), "an order");
    let seen = String::from_utf8_lossy(&seen.lock()).into_owned();
    assert!(seen.contains("opened"), "the relay does see the circuit's own signals");
    for hidden in ["an order", TOKEN, "endorsement"] {
        assert!(!seen.contains(hidden), "{hidden}");
    }
    *is_changing.lock() = true;
    frame::send(&mut server, &"another").await.unwrap();
    assert!(frame::receive::<String>(&mut node).await.unwrap_err().to_string().contains("decrypt"));
}

fn dialer(token: &str, data: &TempDir, peers: Vec<PeerAddress>, listen: Option<&PeerAddress>) -> Dialer {
    let listen = listen.map(|address| address.to_string().parse().unwrap());
    let mesh = MeshSettings { peers, listen, ..MeshSettings::default() };
    Dialer::new(&LinkSettings {
        control_plane: None,
        ca: None,
        token: token.into(),
        data: data.path().into(),
        mesh,
    })
    .unwrap()
}

fn bound() -> (Port, PeerAddress) {
    let port = Port::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = port.address().unwrap().to_string().parse().unwrap();
    (port, address)
}

#[tokio::test]
async fn megabytes_pass_a_hop_both_ways_at_once_after_a_silent_peer_was_passed_over() {
    const SIZE: usize = 4 << 20;
    let ((port, server), (_silent_port, silent), data) = (bound(), bound(), TempDir::new().unwrap());
    let (links, mut linked) = mpsc::unbounded_channel();
    tokio::spawn(port.serve(move |stream, _| {
        let links = links.clone();
        tokio::spawn(async move {
            let Ok(applicant) = Acceptor::new(&identity("real")).unwrap().accept(stream).await else {
                return;
            };
            let is_work = applicant.purpose == Purpose::Work;
            let endorsement =
                identity(if is_work { TOKEN } else { "hop" }).endorse(identity("real").public());
            let hops = applicant.hops.clone();
            let stream = applicant.welcome(Welcome { endorsement, via: Vec::new() }).await.unwrap();
            if is_work { drop(links.send((hops, stream))) } else { drop(keep_alive(stream).await) }
        });
    }));
    let hop = bound().1;
    let _hop = dialer("hop", &data, vec![server], Some(&hop));
    let node = dialer(TOKEN, &data, vec![silent, hop], None);
    let near = node.dial().await.unwrap();
    let (hops, far) = linked.recv().await.unwrap();
    assert_eq!(hops, [identity("hop").public()]);

    let exchange = async |stream: Stream| {
        let sent: Vec<_> = (0..SIZE).map(|index| (index % 251) as u8).collect();
        let ((mut reading, mut writing), mut received) = (tokio::io::split(stream), vec![0; SIZE]);
        let sending = async { writing.write_all(&sent).await.and(writing.flush().await) };
        tokio::try_join!(sending, reading.read_exact(&mut received)).unwrap();
        assert!(received == sent);
        (reading, writing)
    };
    tokio::join!(exchange(near), exchange(far));
}

#[tokio::test]
async fn a_way_that_passes_the_handshake_and_then_fails_gives_way_to_the_next() {
    let (data, mut peers) = (TempDir::new().unwrap(), Vec::new());
    for number in 0..3_u8 {
        let (port, address) = bound();
        peers.push(address);
        tokio::spawn(port.serve(move |stream, _| {
            tokio::spawn(async move {
                frame::send(&mut welcome(stream, "real", endorsement_of("real")).await?, &number).await
            });
        }));
    }
    let (node, mut reached) = (dialer(TOKEN, &data, peers, None), Vec::new());
    for _ in 0..4 {
        reached.push(frame::receive::<u8>(&mut node.dial().await.unwrap()).await.unwrap());
    }
    assert_eq!(reached, [0, 1, 2, 0]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_frame_takes_its_own_bytes_and_no_more(reason in ".{0,200}", rest in any::<Vec<u8>>(), cut in 0..4_usize) {
        use futures_util::FutureExt as _;
        let mut bytes = Vec::new();
        frame::send(&mut bytes, &Signal::Closed(reason.clone())).now_or_never().unwrap().unwrap();
        prop_assert!(frame::receive::<Signal>(&mut &bytes[..bytes.len() - 1 - cut]).now_or_never().unwrap().is_err());
        bytes.extend(&rest);
        let mut unread = &bytes[..];
        let signal = frame::receive(&mut unread).now_or_never().unwrap().unwrap();
        prop_assert!(matches!(signal, Signal::Closed(read) if read == reason));
        prop_assert_eq!(unread, rest);
    }
}
