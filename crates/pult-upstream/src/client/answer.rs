//! A provider's answer. Dropping it unfinished closes the connection, which cancels the call.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::{HeaderValue, StatusCode};
use tokio::time::timeout;

use super::connection::Connection;
use super::framing::{EVENTS_TYPE, Framing, Head, JSON_TYPE};
use super::pool::Pool;
use crate::Failure;

/// How long the end of a body may lag behind the end of its content.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);
const RELEASE_BYTES: usize = 4 << 10;
/// Leaves room to put in a longer name for the model without moving the answer.
const SPARE_BYTES: usize = 64;

pub struct Answer {
    pub status: StatusCode,
    /// Whether the body is a stream of events, if its type tells.
    pub streams: Option<bool>,
    /// In seconds.
    pub retry_after: Option<u64>,
    /// Without its parameters, if it is JSON or events.
    pub content_type: Option<HeaderValue>,
    pub body: AnswerBody,
}

impl Answer {
    pub(super) fn remote(head: Head, connection: Connection, pool: &Arc<Pool>) -> Self {
        let Head { status, streams, retry_after, content_type, framing, reusable } = head;
        let source = Source::Remote { connection, framing, home: reusable.then(|| Arc::clone(pool)) };
        Self { status, streams, retry_after, content_type, body: AnswerBody(source) }
    }

    pub fn local(body: String, streams: bool) -> Self {
        let body = AnswerBody(Source::Local(body.into()));
        let content_type = Some(if streams { EVENTS_TYPE } else { JSON_TYPE });
        Self { status: StatusCode::OK, streams: Some(streams), retry_after: None, content_type, body }
    }

    /// `None` for a success, and for a complaint about the request itself.
    pub const fn failure(&self) -> Option<Failure> {
        Failure::of_status(self.status, self.retry_after)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    More,
    Ended,
}

pub struct AnswerBody(Source);

enum Source {
    Remote { connection: Connection, framing: Framing, home: Option<Arc<Pool>> },
    Local(Vec<u8>),
}

impl AnswerBody {
    /// Appends what one read brings. At the end, the connection goes back to its pool.
    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        output: &mut Vec<u8>,
    ) -> Poll<Result<Progress, Failure>> {
        let (connection, framing) = match &mut self.0 {
            Source::Remote { connection, framing, .. } => (connection, framing),
            Source::Local(bytes) => {
                output.append(bytes);
                return Poll::Ready(Ok(Progress::Ended));
            }
        };
        if *framing != Framing::ENDED && connection.input().is_empty() {
            // Many servers close TLS without notice. What the body says shows whether it is whole.
            let read = ready!(connection.poll_fill(cx)).map_err(|error| error.kind());
            match (read, *framing) {
                (Ok(1..), _) => {}
                (Ok(0) | Err(io::ErrorKind::UnexpectedEof), Framing::UntilClose) => *framing = Framing::ENDED,
                _ => return Poll::Ready(Err(Failure::BrokeOff)),
            }
        }
        let in_step = framing.decode(connection.input(), output)?.is_empty();
        connection.discard_input();
        if *framing != Framing::ENDED {
            return Poll::Ready(Ok(Progress::More));
        }
        if let Source::Remote { connection, home: Some(pool), .. } =
            std::mem::replace(&mut self.0, Source::Local(Vec::new()))
            && in_step
        {
            pool.put(connection);
        }
        Poll::Ready(Ok(Progress::Ended))
    }

    /// `idle` is the longest pause within the body.
    pub async fn read_to_end(mut self, limit: usize, idle: Duration) -> Result<Vec<u8>, Failure> {
        let mut whole = match self.0 {
            Source::Remote { framing: Framing::Sized(length), .. } => {
                let length = usize::try_from(length).ok().filter(|length| *length <= limit);
                Vec::with_capacity(length.ok_or(Failure::TooLarge)? + SPARE_BYTES)
            }
            _ => Vec::new(),
        };
        loop {
            // Most bodies came with their head, and need no timer.
            let progress = match poll_fn(|cx| Poll::Ready(self.poll_read(cx, &mut whole))).await {
                Poll::Ready(read) => read?,
                Poll::Pending => {
                    let read = timeout(idle, poll_fn(|cx| self.poll_read(cx, &mut whole)));
                    read.await.map_err(|_| Failure::TimedOut)??
                }
            };
            match progress {
                Progress::Ended => return Ok(whole),
                Progress::More if whole.len() > limit => return Err(Failure::TooLarge),
                Progress::More => {}
            }
        }
    }

    /// For a body whose content is complete: waits aside for its last bytes, to keep the connection.
    pub fn release(self) {
        if matches!(self.0, Source::Remote { home: Some(_), .. }) {
            tokio::spawn(timeout(RELEASE_TIMEOUT, self.read_to_end(RELEASE_BYTES, RELEASE_TIMEOUT)));
        }
    }
}
