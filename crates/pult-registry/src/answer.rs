//! Passing a workload's answer on as it comes, and settling the call at its end.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::response::Response;
use http_body::{Body as _, Frame, SizeHint};
use pult_api::activity::Outcome;
use pult_api::usage::Counts;
use pult_replica::{Ending, Permit, Withdrawal};
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::{Instant, Sleep};

use crate::workload::only;

const ANSWER_HEADERS: [&str; 5] =
    ["content-type", "cache-control", "retry-after", "a2a-version", "a2a-extensions"];
/// A header, or a stream's trailer, by which a workload says that the call failed.
const FAILED: &str = "pult-failed";
const INTERNAL_ERROR: i32 = -32603;

/// The call keeps its permit until the answer has ended, or its caller has hung up.
pub fn pass_on(
    answer: reqwest::Response,
    request: &[u8],
    permit: Option<Permit>,
    silence: Duration,
) -> Response {
    let (head, body) = axum::http::Response::from(answer).into_parts();
    let mut headers = only(&ANSWER_HEADERS, &head.headers);
    let streams = headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream"));
    if streams {
        // Or nginx in front would hold the events back.
        headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    }
    let mut response = Response::new(Body::new(Answer {
        body: Some(body),
        permit,
        status: head.status.as_u16(),
        failed: !head.status.is_success() || head.headers.contains_key(FAILED),
        stream: streams.then(|| Stream {
            request_id: member_of(request, "id").map(ToOwned::to_owned),
            between_events: true,
        }),
        silence,
        deadline: Box::pin(tokio::time::sleep(silence)),
    }));
    *response.status_mut() = head.status;
    *response.headers_mut() = headers;
    response
}

pub fn settle(permit: &mut Option<Permit>, failed: bool, ending: Ending) {
    if let Some(mut permit) = permit.take() {
        permit.settle(Counts { errors: failed.into(), ..Counts::default() }, ending);
    }
}

pub fn member_of<'a>(request: &'a [u8], name: &str) -> Option<&'a RawValue> {
    serde_json::from_slice::<HashMap<String, &RawValue>>(request).ok()?.remove(name)
}

struct Answer {
    /// Gone once the registry has cut the answer short.
    body: Option<reqwest::Body>,
    permit: Option<Permit>,
    status: u16,
    failed: bool,
    stream: Option<Stream>,
    silence: Duration,
    deadline: Pin<Box<Sleep>>,
}

struct Stream {
    request_id: Option<Box<RawValue>>,
    between_events: bool,
}

impl Answer {
    fn settle(&mut self, unless_failed: Outcome) {
        let ending =
            Ending::new(if self.failed { Outcome::Failed } else { unless_failed }, Some(self.status));
        let code = if self.body.is_some() { "agent_error" } else { "answer_cut_short" };
        settle(&mut self.permit, self.failed, if self.failed { ending.with_code(code) } else { ending });
    }

    /// An error is fixed text, which the caller is told.
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, &'static str>> {
        let Some(body) = &mut self.body else { return Poll::Ready(Ok(None)) };
        if let (Some(_), Some(permit)) = (&self.stream, &mut self.permit)
            && let Poll::Ready(withdrawal) = permit.poll_withdrawn(cx)
        {
            return Poll::Ready(Err(match withdrawal {
                Withdrawal::Secret => "the key or token of this stream is no longer valid",
                Withdrawal::Lease => "this registry lost touch with its control plane; subscribe again",
                Withdrawal::Shutdown => "this registry is shutting down; subscribe again",
            }));
        }
        let Poll::Ready(frame) = Pin::new(body).poll_frame(cx) else {
            return self.deadline.as_mut().poll(cx).map(|()| Err("the agent's workload fell silent"));
        };
        self.deadline.as_mut().reset(Instant::now() + self.silence);
        let frame = frame.transpose().map_err(|_| "the agent's workload broke off its answer")?;
        self.failed |= frame.as_ref().and_then(Frame::trailers_ref).is_some_and(|it| it.contains_key(FAILED));
        Poll::Ready(Ok(frame.and_then(|frame| frame.into_data().ok())))
    }

    /// A stream ends with a JSON-RPC error, unless half an event is out. Anything else breaks off.
    fn cut_short(&mut self, reason: &'static str) -> io::Result<Bytes> {
        (self.body, self.failed) = (None, true);
        let stream = self.stream.as_ref().filter(|it| it.between_events).ok_or(io::Error::other(reason))?;
        let error = json!({"code": INTERNAL_ERROR, "message": reason});
        Ok(format!("data: {}\n\n", json!({"jsonrpc": "2.0", "id": stream.request_id, "error": error})).into())
    }
}

impl http_body::Body for Answer {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        let data = ready!(this.poll_data(cx)).or_else(|reason| this.cut_short(reason).map(Some));
        if let (Some(stream), Ok(Some(bytes))) = (&mut this.stream, &data) {
            stream.between_events = bytes.ends_with(b"\n\n");
        }
        if let (Some(permit), Ok(Some(_))) = (&mut this.permit, &data) {
            permit.note_first_byte();
        }
        // Before the caller sees the end, so that its next call finds the slot free.
        if matches!(data, Ok(None)) || this.body.as_ref().is_none_or(reqwest::Body::is_end_stream) {
            this.settle(Outcome::Served);
        }
        Poll::Ready(data.transpose().map(|data| data.map(Frame::data)))
    }

    fn size_hint(&self) -> SizeHint {
        let whole = self.body.as_ref().filter(|_| self.stream.is_none());
        whole.map(reqwest::Body::size_hint).unwrap_or_default()
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        self.settle(Outcome::Cancelled);
    }
}
