//! A time limit for a body that others will read.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use http_body::{Body, Frame, SizeHint};
use tokio::time::{Sleep, sleep};

type AnyError = Box<dyn Error + Send + Sync>;

/// A body that fails unless it has arrived in time.
pub struct Due<B> {
    body: B,
    deadline: Pin<Box<Sleep>>,
}

impl<B> Due<B> {
    pub fn within(limit: Duration, body: B) -> Self {
        Self { body, deadline: Box::pin(sleep(limit)) }
    }
}

impl<B: Body<Error: Into<AnyError>> + Unpin> Body for Due<B> {
    type Data = B::Data;
    type Error = AnyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, AnyError>>> {
        match Pin::new(&mut self.body).poll_frame(cx) {
            Poll::Pending => self.deadline.as_mut().poll(cx).map(|()| Some(Err("it came too slowly".into()))),
            ready => ready.map_err(Into::into),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
