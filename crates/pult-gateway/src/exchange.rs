//! One try at one target, up to the point from which the caller gets its answer.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use pult_upstream::{Answer, Failure};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::answer::{self, Download};
use crate::fault::Fault;
use crate::headers::RequestId;
use crate::operation::{Operation, Wire};
use crate::outgoing::Outgoing;
use crate::request::Request;
use crate::route::CallHead;
use crate::stream::Relay;
use crate::tab::Tab;
use crate::{GatewayBody, Reply};

/// A plain answer is held in memory. A full batch of large embeddings takes about half of this.
const MAX_ANSWER_BYTES: usize = 256 << 20;

pub struct Exchange<'a> {
    pub head: &'a CallHead,
    pub request: &'a Request<'a>,
    pub outgoing: &'a Outgoing,
    pub id: &'a RequestId,
    /// Another target could take over, so nothing may go to the caller before a good first event.
    pub may_retry: bool,
}

pub enum Served {
    Whole(Vec<u8>),
    Stream(Box<Relay>),
    File(Box<Download>),
}

impl Served {
    pub(crate) fn into_reply(self, mut tab: Tab) -> Reply {
        let standing = Some(tab.standing());
        tab.note_head_sent();
        match self {
            Self::Whole(json) => Reply::ok(json, Some(tab.settle_as_served())),
            Self::Stream(relay) => Reply::ok(GatewayBody::events(relay, tab), standing),
            Self::File(download) => Reply::ok(GatewayBody::file(download, tab), standing),
        }
    }
}

impl Exchange<'_> {
    pub async fn run(&self, tab: &mut Tab) -> Result<Served, Fault> {
        let Self { request, outgoing, .. } = self;
        if matches!(outgoing, Outgoing::Estimate) {
            let estimate = json!({"input_tokens": request.input_tokens, "estimated": true});
            return Ok(Served::Whole(estimate.to_string().into_bytes()));
        }
        let timeouts = tab.attempt().timeouts;
        let deadline = Instant::now() + timeouts.first_byte;
        let answer = self.ask(tab, deadline).await?;

        let asked = outgoing.operation(request);
        if !answer.status.is_success() {
            let is_for_claude = request.operation == Operation::Message && asked == Operation::Chat;
            return Err(Box::pin(answer::refusal(answer, tab.attempt(), is_for_claude)).await);
        }
        // A caller of the audio and image routes can ask for events in more ways than `stream`.
        let is_media = asked.wire() == Some(Wire::Media);
        if answer.streams.is_none() && asked.gives_files() {
            return Ok(Served::File(Box::new(Download::new(answer, tab)?)));
        }
        if answer.streams.unwrap_or(request.stream) {
            let wire = asked.wire().filter(|_| request.stream || is_media).ok_or(Failure::Malformed)?;
            let mut relay = Box::new(Relay::new(answer.body, wire, request, deadline, self.id));
            if self.may_retry {
                poll_fn(|cx| relay.poll_first_event(cx, tab)).await?;
            }
            return Ok(Served::Stream(relay));
        }
        let whole = answer.body.read_to_end(MAX_ANSWER_BYTES, timeouts.idle).await?;
        let whole = answer::pass_on(whole, asked, request, tab)?;
        if request.stream && !is_media {
            return Err(Failure::Malformed.into());
        }
        tab.attempt().succeeded();
        Ok(Served::Whole(whole))
    }

    /// Waits for the head of the answer. A stream is open from its request on, as far as a
    /// revocation is concerned.
    async fn ask(&self, tab: &mut Tab, deadline: Instant) -> Result<Answer, Fault> {
        let (attempt, permit) = tab.attempt_and_permit();
        let mut sending =
            pin!(timeout_at(deadline, self.outgoing.send(attempt, self.head, self.request, self.id)));
        poll_fn(|cx| {
            if self.request.stream
                && let Poll::Ready(withdrawal) = permit.poll_withdrawn(cx)
            {
                return Poll::Ready(Err(withdrawal.into()));
            }
            sending.as_mut().poll(cx).map(|sent| sent.unwrap_or_else(|_| Err(Failure::TimedOut.into())))
        })
        .await
    }
}
