//! An answer that is sound or plain text. It passes through as it arrives.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderValue;
use pult_upstream::{Answer, AnswerBody, Failure, Progress};
use tokio::time::{Instant, Sleep, sleep};

use crate::fault::Fault;
use crate::tab::Tab;

pub struct Download {
    pub content_type: HeaderValue,
    /// Gone once it has ended.
    upstream: Option<AnswerBody>,
    deadline: Pin<Box<Sleep>>,
}

impl Download {
    pub fn new(answer: Answer, tab: &Tab) -> Result<Self, Failure> {
        let content_type =
            answer.content_type.unwrap_or(HeaderValue::from_static("application/octet-stream"));
        // Such a page is from something in front of the provider, and may name its hosts.
        if content_type.as_bytes().to_ascii_lowercase().starts_with(b"text/html") {
            return Err(Failure::Malformed);
        }
        let deadline = Box::pin(sleep(tab.attempt().timeouts.idle));
        Ok(Self { content_type, upstream: Some(answer.body), deadline })
    }

    /// A file cannot hold an error, so a fault breaks the caller's connection instead.
    pub fn poll_next(&mut self, cx: &mut Context<'_>, tab: &mut Tab) -> Poll<Option<Result<Bytes, Fault>>> {
        let mut output = Vec::new();
        while output.is_empty() {
            let Some(upstream) = &mut self.upstream else { return Poll::Ready(None) };
            let read = if let Poll::Ready(fault) = tab.poll_withdrawn(cx) {
                Err(fault)
            } else if let Poll::Ready(read) = upstream.poll_read(cx, &mut output) {
                read.map_err(Fault::from)
            } else {
                ready!(self.deadline.as_mut().poll(cx));
                Err(Failure::TimedOut.into())
            };
            match read {
                Ok(Progress::More) => {
                    tab.begin();
                    self.deadline.as_mut().reset(Instant::now() + tab.attempt().timeouts.idle);
                }
                Ok(Progress::Ended) => {
                    tab.begin();
                    tab.settle_as_served();
                    self.upstream = None;
                }
                Err(fault) => {
                    tab.blame(&fault);
                    tab.settle_with(&fault);
                    self.upstream = None;
                    return Poll::Ready(Some(Err(fault)));
                }
            }
        }
        Poll::Ready(Some(Ok(output.into())))
    }
}
