//! The bodies that go to callers.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderValue;
use http_body::{Body, Frame, SizeHint};

use crate::answer::Download;
use crate::stream::Relay;
use crate::tab::Tab;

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

impl Drop for GatewayBody {
    fn drop(&mut self) {
        if let Content::Events(relay, tab) = std::mem::replace(&mut self.0, Content::Json(None)) {
            relay.abandon(tab);
        }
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
