//! Opening a circuit: `Open` travels up, `Opened` comes back, and `Proofs` travels up again.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt as _;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};

use super::edge::Edge;
use crate::link::{PublicKey, Signature, Stream, frame};

pub const MOST_HOPS: usize = 64;
pub const OPEN_LIMIT: Duration = Duration::from_secs(10);
/// How long a silent edge is waited for before the next is tried beside it.
const HEAD_START: Duration = Duration::from_secs(1);

pub type Nonce = [u8; 16];

/// What neighbours say to each other.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Signal {
    Open(Trail),
    /// From the control plane, for each hop to sign.
    Opened(#[serde(with = "hex")] Nonce),
    Closed(String),
    /// In the order of the trail.
    Proofs(Vec<Signature>),
    /// The dialler may have a way to the control plane, and will dial again for each `Call`.
    Offer,
    /// The control plane's answer to an offer.
    NeedsNoWay,
    Call(#[serde(with = "hex")] Nonce),
    /// Begins the connection that a `Call` asked for.
    Answer(#[serde(with = "hex")] Nonce),
    Pulse,
}

/// Where a circuit has been.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trail {
    /// Only a hop names itself.
    pub origin: Option<PublicKey>,
    pub hops: Vec<PublicKey>,
}

impl Trail {
    pub fn has_passed(&self, key: PublicKey) -> bool {
        self.origin == Some(key) || self.hops.contains(&key)
    }
}

/// A circuit that has reached the control plane, which waits for its hops' proofs.
pub struct Opened {
    pub stream: Stream,
    pub nonce: Nonce,
}

impl Opened {
    pub async fn over(edge: &Edge, trail: &Trail) -> io::Result<Self> {
        frame::within(OPEN_LIMIT, async {
            let mut stream = edge.way.connect().await?;
            frame::send(&mut stream, &Signal::Open(trail.clone())).await?;
            match frame::receive(&mut stream).await? {
                Signal::Opened(nonce) => Ok(Self { stream, nonce }),
                Signal::Closed(reason) => Err(io::Error::other(frame::quoted(&reason))),
                _ => Err(frame::unexpected()),
            }
        })
        .await
    }

    /// For the node where the circuit began, which has no hop behind it.
    pub async fn end_here(mut self) -> io::Result<Stream> {
        frame::send(&mut self.stream, &Signal::Proofs(Vec::new())).await?;
        Ok(self.stream)
    }
}

/// Opens circuits over edges in their order. An edge that drops packets holds the next up only briefly.
pub struct Race<'a> {
    waiting: VecDeque<Arc<Edge>>,
    running: FuturesUnordered<BoxFuture<'a, (Arc<Edge>, io::Result<Opened>)>>,
    trail: &'a Trail,
    failures: Vec<String>,
}

impl<'a> Race<'a> {
    pub fn new(edges: Vec<Arc<Edge>>, trail: &'a Trail) -> Self {
        Self { waiting: edges.into(), running: FuturesUnordered::new(), trail, failures: Vec::new() }
    }

    pub async fn next(&mut self) -> Option<(Arc<Edge>, Opened)> {
        loop {
            if let Some(edge) = self.waiting.pop_front() {
                let trail = self.trail;
                self.running.push(Box::pin(async move {
                    let opened = Opened::over(&edge, trail).await;
                    (edge, opened)
                }));
            }
            let Ok(finished) = tokio::time::timeout(HEAD_START, self.running.next()).await else { continue };
            match finished? {
                (edge, Ok(opened)) => return Some((edge, opened)),
                (edge, Err(error)) => self.note_failure(&edge, &error),
            }
        }
    }

    pub fn note_failure(&mut self, edge: &Edge, error: &impl Display) {
        self.failures.push(format!("{}: {error}", edge.way));
    }

    pub fn failures(&self) -> Option<String> {
        (!self.failures.is_empty()).then(|| self.failures.join("; "))
    }
}
