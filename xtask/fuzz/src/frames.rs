//! The mesh's two kinds of frames: those on a link, and the short ones that open a circuit.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};

use futures_util::stream;
use pult_api::fleet::wire::{FromNode, ToNode};
use pult_node::frames::{Frame, read_frame, write_frames};
use pult_node::parsers::{Signal, receive, send};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::runtime::{Builder, Runtime};

use crate::{Target, pieces};

const MOST_BYTES: usize = 1000;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().expect("no runtime"));

pub const ON_LINKS: Target = Target {
    name: "link-frames",
    check: |input| {
        RUNTIME.block_on(async { on_link::<ToNode>(input).await | on_link::<FromNode>(input).await })
    },
    seeds: || {
        let streams: [&[&str]; 4] = [
            &["", r#"{"later":1}"#, r#"{"forget":{"id":"é"}}"#, "\0\0\0\0\x07part"],
            &[r#"{"unit":{"id":"a","order":{"run":[1]},"stop":false,"outputFrom":3}}"#],
            &[
                r#"{"unit":{"id":"a","news":{"output":{"offset":1,"bytes":"aGk="}}}}"#,
                r#"{"enough":{"transfer":1}}"#,
            ],
            &[r#"{"hello":{"version":"1","ledger":"a","held":["b"],"facts":{"interfaces":[{"mtu":1500}]}}}"#],
        ];
        streams.iter().map(|frames| framed(frames, 4)).collect()
    },
    words: concat!(
        "\0\0\0\0|\0\0\0\x05\0|\0\0\x03|null|{}|[]|18446744073709551616|\\u0000|",
        "welcome|goodbye|fetched|facts|drift|fetch|started|log|process|ended|unknown",
    ),
};

pub const ON_CIRCUITS: Target = Target {
    name: "circuit-frames",
    check: |input| RUNTIME.block_on(on_circuit(input)),
    seeds: || {
        let [nonce, key, signature] = [16, 32, 64].map(|bytes| "a7".repeat(bytes));
        let open = format!(r#"{{"open":{{"origin":null,"hops":["{key}"]}}}}"#);
        let (opened, proofs) =
            (format!(r#"{{"opened":"{nonce}"}}"#), format!(r#"{{"proofs":["{signature}"]}}"#));
        vec![
            framed(&[&open, &opened], 2),
            framed(&[&proofs], 2),
            framed(&[r#""pulse""#, r#"{"closed":"é"}"#], 2),
        ]
    },
    words: "\0\0|\x40\0|\x40\x01|null|A7|\\u0000|offer|needsNoWay|call|answer",
};

/// Each text after its length, which takes `width` bytes.
fn framed(texts: &[&str], width: usize) -> Vec<u8> {
    let frame = |text: &&str| [&(text.len() as u64).to_be_bytes()[8 - width..], text.as_bytes()].concat();
    texts.iter().flat_map(frame).collect()
}

async fn on_link<M: Serialize + DeserializeOwned>(input: &[u8]) -> bool {
    let (frames, ending) = read_link::<M>(input, MOST_BYTES).await;
    let (from_pieces, ending_of_pieces) = read_link::<M>(Trickle(pieces(input).into()), MOST_BYTES).await;
    assert_eq!(ending.to_string(), ending_of_pieces.to_string());

    let (count, written) = (frames.len(), write_link(frames).await);
    assert_eq!(write_link(from_pieces).await, written);
    // Defaults are written out, so a message may have grown.
    let (again, ending) = read_link::<M>(&written[..], usize::MAX).await;
    assert_eq!((again.len(), ending.kind()), (count, io::ErrorKind::UnexpectedEof));
    assert_eq!(write_link(again).await, written);
    count > 0
}

async fn read_link<M: DeserializeOwned>(
    mut reader: impl AsyncRead + Unpin,
    most_bytes: usize,
) -> (Vec<Frame<M>>, io::Error) {
    let mut frames = Vec::new();
    loop {
        match read_frame(&mut reader, most_bytes).await {
            Ok((frame, size)) => {
                assert!(size <= most_bytes);
                frames.push(frame);
            }
            Err(error) => return (frames, error),
        }
    }
}

async fn write_link<M: Serialize>(frames: Vec<Frame<M>>) -> Vec<u8> {
    let mut written = Vec::new();
    write_frames(&mut written, stream::iter(frames)).await.expect("what was read cannot be written");
    written
}

async fn on_circuit(input: &[u8]) -> bool {
    let (mut rest, mut trickle) = (input, Trickle(pieces(input).into()));
    loop {
        let before = rest;
        let signal = receive::<Signal>(&mut rest).await;
        assert_eq!(format!("{:?}", receive::<Signal>(&mut trickle).await), format!("{signal:?}"));
        let Ok(signal) = signal else { return before.len() < input.len() };
        // The stream is handed on after any message, so nothing may be read ahead.
        assert_eq!(before.len() - rest.len(), 2 + usize::from(u16::from_be_bytes([before[0], before[1]])));

        let mut written = Vec::new();
        send(&mut written, &signal).await.expect("what was read cannot be written");
        let again: Signal = receive(&mut &written[..]).await.expect("what was written cannot be read");
        assert_eq!(format!("{again:?}"), format!("{signal:?}"));
    }
}

/// Gives no more than one piece to each read.
struct Trickle<'a>(VecDeque<&'a [u8]>);

impl AsyncRead for Trickle<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(piece) = self.0.pop_front() {
            let (now, later) = piece.split_at(piece.len().min(into.remaining()));
            into.put_slice(now);
            if !later.is_empty() {
                self.0.push_front(later);
            }
        }
        Poll::Ready(Ok(()))
    }
}
