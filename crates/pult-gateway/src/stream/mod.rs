//! Passing a stream on. It always ends in its protocol's last event or in an error event, because
//! SDKs take a stream that simply stops for a whole answer.

mod events;
pub mod sse;

use std::future::poll_fn;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use pult_upstream::{AnswerBody, Failure, Progress};
use tokio::runtime::Handle;
use tokio::time::{Instant, Sleep, sleep_until, timeout};

use self::events::Events;
use self::sse::Splitter;
use crate::fault::Fault;
use crate::headers::RequestId;
use crate::operation::Wire;
use crate::request::Request;
use crate::tab::Tab;

/// How long the usage and the last event may take once every choice has finished.
const EPILOGUE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_EVENT_BYTES: usize = 32 << 20;

/// Says how the stream ends, once it does.
type Flow = ControlFlow<Result<(), Fault>>;

pub struct Relay {
    /// Gone once the stream has ended.
    upstream: Option<AnswerBody>,
    splitter: Splitter,
    events: Events,
    /// Only data moves it: a provider that sends nothing but pings is not making progress.
    deadline: Pin<Box<Sleep>>,
    /// For the caller, and not yet taken.
    output: Vec<u8>,
}

impl Relay {
    /// `wire` is the provider's, and `deadline` is for its first event.
    pub fn new(
        upstream: AnswerBody,
        wire: Wire,
        request: &Request<'_>,
        deadline: Instant,
        id: &RequestId,
    ) -> Self {
        Self {
            upstream: Some(upstream),
            splitter: Splitter::default(),
            events: Events::new(wire, request, *id),
            deadline: Box::pin(sleep_until(deadline)),
            output: Vec::new(),
        }
    }

    pub const fn has_ended(&self) -> bool {
        self.upstream.is_none() && self.output.is_empty()
    }

    /// The caller has hung up. If it has had the whole answer, the provider's count is moments away,
    /// and an estimate would miss what the caller never saw, such as reasoning.
    pub fn abandon(mut self: Box<Self>, mut tab: Box<Tab>) {
        if self.upstream.is_some()
            && self.events.is_whole()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(timeout(EPILOGUE_TIMEOUT, async move {
                while poll_fn(|cx| self.poll_next(cx, &mut tab)).await.is_some() {}
            }));
        }
    }

    /// Reads up to the first good event. A fault before it leaves the tab open for another try.
    pub fn poll_first_event(&mut self, cx: &mut Context<'_>, tab: &mut Tab) -> Poll<Result<(), Fault>> {
        while !tab.has_begun() && self.upstream.is_some() {
            self.output.clear();
            match ready!(self.poll_read(cx, tab)) {
                Break(Err(fault)) if !tab.has_begun() => return Poll::Ready(Err(fault)),
                Break(ending) => self.end(ending, tab),
                Continue(()) => {}
            }
        }
        Poll::Ready(Ok(()))
    }

    /// All the events of one read from upstream, as one piece. Nothing is read ahead.
    pub fn poll_next(&mut self, cx: &mut Context<'_>, tab: &mut Tab) -> Poll<Option<Bytes>> {
        while self.output.is_empty() {
            if self.upstream.is_none() {
                return Poll::Ready(None);
            }
            if let Break(ending) = ready!(self.poll_read(cx, tab)) {
                self.end(ending, tab);
            }
        }
        Poll::Ready(Some(std::mem::take(&mut self.output).into()))
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, tab: &mut Tab) -> Poll<Flow> {
        if let Poll::Ready(fault) = tab.poll_withdrawn(cx) {
            return Poll::Ready(Break(Err(fault)));
        }
        let Some(upstream) = &mut self.upstream else { return Poll::Ready(Continue(())) };
        Poll::Ready(match upstream.poll_read(cx, self.splitter.input()) {
            Poll::Ready(Ok(progress)) => self.pass_events(progress, tab),
            Poll::Ready(Err(failure)) => self.events.cut_off(failure),
            Poll::Pending => {
                ready!(self.deadline.as_mut().poll(cx));
                self.events.cut_off(Failure::TimedOut)
            }
        })
    }

    fn pass_events(&mut self, progress: Progress, tab: &mut Tab) -> Flow {
        if progress == Progress::Ended {
            // Some servers leave out the blank line after their last event.
            self.splitter.input().extend_from_slice(b"\n\n");
        }
        self.splitter.split(|event| self.events.pass(event, tab, &mut self.output))?;
        if progress == Progress::Ended {
            return self.events.close(tab);
        }
        if self.splitter.held() > MAX_EVENT_BYTES {
            return self.events.cut_off(Failure::TooLarge);
        }
        if self.events.take_progress() {
            let wait = if self.events.is_whole() { EPILOGUE_TIMEOUT } else { tab.attempt().timeouts.idle };
            self.deadline.as_mut().reset(Instant::now() + wait);
        } else if self.deadline.deadline() <= Instant::now() {
            return self.events.cut_off(Failure::TimedOut);
        }
        Continue(())
    }

    /// Settles before the caller can see the end, so that its next call meets the corrected limits.
    fn end(&mut self, ending: Result<(), Fault>, tab: &mut Tab) {
        let upstream = self.upstream.take();
        match ending.and_then(|()| self.events.write_end(&mut self.output)) {
            Ok(()) => {
                tab.settle_as_served();
                upstream.into_iter().for_each(AnswerBody::release);
            }
            Err(fault) => {
                tab.blame(&fault);
                tab.settle_with(&fault);
                self.events.write_error(&fault, tab, &mut self.output);
            }
        }
    }
}
