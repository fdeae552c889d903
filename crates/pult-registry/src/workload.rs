//! Calling a workload, and streaming its answer back.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::Response;
use http_body::{Frame, SizeHint};
use pult_api::usage::Counts;
use pult_replica::Permit;
use secrecy::ExposeSecret as _;

use crate::access::Destination;
use crate::rejection::Rejection;

/// Only these cross the registry, so no credential goes in and no address comes out.
const REQUEST_HEADERS: [&str; 4] = ["content-type", "accept", "a2a-version", "a2a-extensions"];
const ANSWER_HEADERS: [&str; 5] =
    ["content-type", "cache-control", "retry-after", "a2a-version", "a2a-extensions"];
const CARD_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn send(
    http: &reqwest::Client,
    destination: &Destination,
    method: Method,
    path: &str,
    headers: &HeaderMap,
    body: Option<Bytes>,
) -> Result<reqwest::Response, Rejection> {
    let mut request = http
        .request(method, format!("{}{path}", destination.url))
        .headers(only(&REQUEST_HEADERS, headers))
        .header("pult-caller", &destination.caller);
    if let Some(secret) = &destination.agent.secret {
        request = request.bearer_auth(secret.expose_secret());
    }
    // A call lasts for as long as the flow runs and its caller waits.
    request = match body {
        Some(body) => request.body(body),
        None => request.timeout(CARD_TIMEOUT),
    };
    let failed = |complaint| Rejection::workload(&destination.id, complaint);
    let answer = request.send().await.map_err(|_| failed("cannot be reached"))?;
    match answer.status() {
        // Passed on, it would tell the caller that a good credential is bad.
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(failed("refused the registry's credential")),
        status if status.is_redirection() => Err(failed("answered with a redirect")),
        _ => Ok(answer),
    }
}

/// The call keeps its permit until the answer has ended, or its caller has hung up.
pub fn pass_on(answer: reqwest::Response, permit: Option<Permit>) -> Response {
    let (head, body) = axum::http::Response::from(answer).into_parts();
    let (failed, streams) = (!head.status.is_success(), !head.headers.contains_key("content-length"));
    let mut response = Response::new(Body::new(Answer { body, permit, failed, streams }));
    *response.status_mut() = head.status;
    *response.headers_mut() = only(&ANSWER_HEADERS, &head.headers);
    response
}

pub fn settle(permit: &mut Option<Permit>, failed: bool) {
    if let Some(mut permit) = permit.take() {
        permit.settle(Counts { errors: failed.into(), ..Counts::default() });
    }
}

fn only(names: &[&str], headers: &HeaderMap) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| names.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

struct Answer {
    body: reqwest::Body,
    permit: Option<Permit>,
    failed: bool,
    /// Its length is open, so a revocation ends it.
    streams: bool,
}

impl http_body::Body for Answer {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        if this.streams && this.permit.as_mut().is_some_and(|permit| permit.poll_withdrawn(cx).is_ready()) {
            settle(&mut this.permit, true);
            return Poll::Ready(Some(Err(io::Error::other("the caller's credential was withdrawn"))));
        }
        let frame = ready!(Pin::new(&mut this.body).poll_frame(cx));
        this.failed |= matches!(frame, Some(Err(_)));
        // Before the caller sees the end, so that its next call finds the slot free.
        if !matches!(frame, Some(Ok(_))) || this.body.is_end_stream() {
            settle(&mut this.permit, this.failed);
        }
        Poll::Ready(
            frame.map(|frame| frame.map_err(|_| io::Error::other("the workload broke off its answer"))),
        )
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        settle(&mut self.permit, self.failed);
    }
}
