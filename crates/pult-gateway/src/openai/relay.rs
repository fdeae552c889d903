//! Passing a stream on. It always ends in `[DONE]` or in an error event, because SDKs take a
//! stream that simply stops for a whole answer.

use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Sleep, sleep};

use super::answer::Findings;
use super::{Request, errors};
use crate::fault::Fault;
use crate::sse::{Event, Splitter};
use crate::tab::{Ending, Tab};
use crate::upstream::{AnswerBody, Failure, Progress};

/// How long the usage chunk and `[DONE]` may take once every choice has finished.
const EPILOGUE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_EVENT_BYTES: usize = 32 << 20;

/// Says how the stream ends, once it does.
type Flow = ControlFlow<Result<(), Fault>>;

pub struct Relay {
    /// Gone once the stream has ended.
    upstream: Option<AnswerBody>,
    splitter: Splitter,
    chunks: Chunks,
    /// Only data moves it: a provider that sends nothing but comments is not making progress.
    deadline: Pin<Box<Sleep>>,
    patience: Duration,
}

impl Relay {
    pub fn new(upstream: AnswerBody, tab: Tab, request: &Request<'_>, patience: Duration) -> Self {
        let chunks = Chunks {
            tab,
            wants_usage: request.wants_usage,
            unfinished: request.choices,
            at_a_finish: false,
            progressed: false,
        };
        let deadline = Box::pin(sleep(patience));
        Self { upstream: Some(upstream), splitter: Splitter::default(), chunks, deadline, patience }
    }

    pub const fn has_ended(&self) -> bool {
        self.upstream.is_none()
    }

    /// All the events of one read from upstream, as one piece. Nothing is read ahead.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let mut output = Vec::new();
        while output.is_empty() {
            let Some(upstream) = &mut self.upstream else { return Poll::Ready(None) };
            let flow = match upstream.poll_read(cx, self.splitter.input()) {
                Poll::Ready(Ok(progress)) => self.pass_events(progress, &mut output),
                Poll::Ready(Err(failure)) => self.chunks.cut_off(failure),
                Poll::Pending => {
                    ready!(self.deadline.as_mut().poll(cx));
                    self.chunks.cut_off(Failure::TimedOut)
                }
            };
            if let Break(outcome) = flow {
                self.end(outcome, &mut output);
            }
        }
        Poll::Ready(Some(output.into()))
    }

    fn pass_events(&mut self, progress: Progress, output: &mut Vec<u8>) -> Flow {
        if progress == Progress::Ended {
            // Some servers leave out the blank line after their last event.
            self.splitter.input().extend_from_slice(b"\n\n");
        }
        self.splitter.split(|event| self.chunks.pass(event, output))?;
        if progress == Progress::Ended {
            return if self.chunks.at_a_finish {
                Break(Ok(()))
            } else {
                self.chunks.cut_off(Failure::BrokeOff)
            };
        }
        if self.splitter.held() > MAX_EVENT_BYTES {
            return self.chunks.cut_off(Failure::TooLarge);
        }
        if std::mem::take(&mut self.chunks.progressed) {
            let wait = if self.chunks.unfinished == 0 { EPILOGUE_TIMEOUT } else { self.patience };
            let deadline = tokio::time::Instant::now().checked_add(wait).unwrap_or(self.deadline.deadline());
            self.deadline.as_mut().reset(deadline);
        } else if self.deadline.deadline() <= tokio::time::Instant::now() {
            return self.chunks.cut_off(Failure::TimedOut);
        }
        Continue(())
    }

    /// Settles before the caller can see the end, so that its next call meets the corrected limits.
    fn end(&mut self, outcome: Result<(), Fault>, output: &mut Vec<u8>) {
        let upstream = self.upstream.take();
        match outcome {
            Ok(()) => {
                self.chunks.tab.settle(Ending::Served);
                upstream.into_iter().for_each(AnswerBody::release);
                push_event(output, &[b"[DONE]"]);
            }
            Err(fault) => {
                self.chunks.tab.settle(Ending::BrokeOff);
                push_event(output, &[fault.to_openai().to_string().as_bytes()]);
            }
        }
    }
}

/// What the chunks so far have said.
struct Chunks {
    tab: Tab,
    wants_usage: bool,
    unfinished: u64,
    /// The last chunk with a choice finished it. Not every server honours `n`, so at a clean close
    /// this counts, rather than `unfinished`.
    at_a_finish: bool,
    progressed: bool,
}

impl Chunks {
    fn pass(&mut self, event: Event<'_>, output: &mut Vec<u8>) -> Flow {
        let json = match event {
            Event::Data(b"[DONE]") => return Break(Ok(())),
            Event::Data(json) => json,
            // It keeps the caller's connection alive too, but its text is the provider's own.
            Event::Comment => {
                output.extend_from_slice(b": keep-alive\n\n");
                return Continue(());
            }
        };
        let Ok(found) = Findings::scan(json) else { return self.cut_off(Failure::Malformed) };
        if found.has_error {
            return Break(Err(errors::reported(&self.tab.target().provider, json)));
        }
        self.tab.add(found.text_bytes, found.usage);
        // After the last finish, empty chunks must not keep the stream open.
        self.progressed |= self.unfinished > 0 || found.text_bytes > 0;
        self.unfinished = self.unfinished.saturating_sub(found.finished);
        if found.finished > 0 || found.text_bytes > 0 {
            self.at_a_finish = found.finished > 0;
        }

        // The gateway asked for this chunk, and a caller who did not may take `choices[0]` for granted.
        if found.has_usage && found.choices == 0 && !self.wants_usage {
            return Continue(());
        }
        match found.model_at {
            Some(at) => push_event(
                output,
                &[&json[..at.start], self.tab.target().name_json.as_bytes(), &json[at.end..]],
            ),
            None => push_event(output, &[json]),
        }
        Continue(())
    }

    /// A failure that comes after the whole answer costs the caller nothing, and is not reported.
    fn cut_off(&self, failure: Failure) -> Flow {
        Break(if self.unfinished == 0 { Ok(()) } else { Err(self.tab.target().provider.blame(failure)) })
    }
}

fn push_event(output: &mut Vec<u8>, data: &[&[u8]]) {
    output.reserve(data.iter().map(|piece| piece.len()).sum::<usize>() + "data: \n\n".len());
    output.extend_from_slice(b"data: ");
    data.iter().for_each(|piece| output.extend_from_slice(piece));
    output.extend_from_slice(b"\n\n");
}
