//! A task's events, as server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use a2a::StreamResponse;
use axum::body::{Body, Bytes};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, TRAILER};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use axum::response::{IntoResponse as _, Response};
use futures_util::stream;
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::json;

use super::follow::Events;
use super::rpc::{Envelope, is_failure};

/// A header, or a stream's trailer, that makes the registry count the call as an error.
pub(super) const FAILED: HeaderName = HeaderName::from_static("pult-failed");
/// Below the 5 s that httpx, and so the Python client, waits for a read unless told otherwise.
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(3);

pub(super) fn failure_mark(failed: bool) -> HeaderMap {
    failed.then(|| (FAILED, HeaderValue::from_static("1"))).into_iter().collect()
}

enum Stage {
    Open(Box<Events>, Envelope),
    Failed,
    Closed,
}

pub(super) fn respond(events: Box<Events>, envelope: Envelope) -> Response {
    let frames = stream::unfold(Stage::Open(events, envelope), |stage| async {
        step(stage).await.map(|(frame, stage)| (Ok::<_, Infallible>(frame), stage))
    });
    let headers = [(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-store")];
    (headers, [(TRAILER, HeaderValue::from_name(FAILED))], Body::new(StreamBody::new(frames))).into_response()
}

async fn step(stage: Stage) -> Option<(Frame<Bytes>, Stage)> {
    let (mut events, envelope) = match stage {
        Stage::Open(events, envelope) => (events, envelope),
        Stage::Failed => return Some((Frame::trailers(failure_mark(true)), Stage::Closed)),
        Stage::Closed => return None,
    };
    let Ok(event) = tokio::time::timeout(KEEP_ALIVE, events.next()).await else {
        return Some((Frame::data(": working\n\n".into()), Stage::Open(events, envelope)));
    };
    let event = event.transpose()?;
    let failed = match &event {
        Ok(StreamResponse::StatusUpdate(update)) => is_failure(&update.status.state),
        other => other.is_err(),
    };
    let line = format!("data: {}\n\n", json!(envelope.wrap(event.map(|event| json!(event)))));
    Some((Frame::data(line.into()), if failed { Stage::Failed } else { Stage::Open(events, envelope) }))
}
