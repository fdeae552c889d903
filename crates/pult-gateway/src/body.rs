//! The bodies that come from callers and go to them.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderValue;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt as _;
use hyper::body::Incoming;
use tokio::time::timeout;

use crate::answer::Download;
use crate::fault::Fault;
use crate::stream::Relay;
use crate::tab::Tab;

/// The longest pause within a request's body.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Reads a whole body. One that arrives in one piece is not copied.
pub async fn read(mut body: Incoming, limit: usize) -> Result<Bytes, Fault> {
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let mut whole = Vec::new();
    let fits = |size: usize| announced.max(size) <= limit;
    while fits(whole.len()) {
        let Some(frame) = timeout(STALL_TIMEOUT, body.frame()).await.map_err(|_| Fault::stalled_body())?
        else {
            return Ok(whole.into());
        };
        let Ok(piece) = frame.map_err(|_| Fault::broken_body())?.into_data() else { continue };
        // Only a body of announced length knows its end this early, and that length fits.
        if whole.is_empty() && body.is_end_stream() {
            return Ok(piece);
        }
        whole.reserve(announced.saturating_sub(whole.len()));
        whole.extend_from_slice(&piece);
        if body.is_end_stream() {
            return Ok(whole.into());
        }
    }
    pult_net::discard_body(body);
    Err(Fault::too_large(limit))
}

/// The body of an answer: JSON, a stream of events, or a file.
pub struct GatewayBody(Content);

enum Content {
    Json(Option<Bytes>),
    Events(Box<Relay>, Box<Tab>),
    File(Box<Download>, Box<Tab>),
}

pub enum Kind<'a> {
    Json,
    Events,
    File(&'a HeaderValue),
}

impl GatewayBody {
    pub(crate) fn kind(&self) -> Kind<'_> {
        match &self.0 {
            Content::Json(_) => Kind::Json,
            Content::Events(..) => Kind::Events,
            Content::File(download, _) => Kind::File(&download.content_type),
        }
    }

    pub(crate) fn events(relay: Box<Relay>, tab: Tab) -> Self {
        Self(Content::Events(relay, Box::new(tab)))
    }

    pub(crate) fn file(download: Box<Download>, tab: Tab) -> Self {
        Self(Content::File(download, Box::new(tab)))
    }
}

impl From<Vec<u8>> for GatewayBody {
    fn from(json: Vec<u8>) -> Self {
        Self(Content::Json(Some(json.into())))
    }
}

impl From<serde_json::Value> for GatewayBody {
    fn from(json: serde_json::Value) -> Self {
        json.to_string().into_bytes().into()
    }
}

impl Body for GatewayBody {
    type Data = Bytes;
    /// Only of a file. A stream that fails says so in an event, which is what SDKs raise on.
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let next = match &mut self.0 {
            Content::Json(json) => Poll::Ready(json.take().map(Ok)),
            Content::Events(relay, tab) => relay.poll_next(cx, tab).map(|bytes| bytes.map(Ok)),
            Content::File(download, tab) => {
                download.poll_next(cx, tab).map_err(|_| io::ErrorKind::ConnectionAborted.into())
            }
        };
        next.map_ok(Frame::data)
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Content::Json(json) => json.is_none(),
            Content::Events(relay, _) => relay.has_ended(),
            Content::File(..) => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Content::Json(json) => SizeHint::with_exact(json.as_ref().map_or(0, Bytes::len) as u64),
            Content::Events(..) | Content::File(..) => SizeHint::default(),
        }
    }
}
