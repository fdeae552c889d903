//! Following the changes of a collection.

use std::num::NonZeroUsize;
use std::time::Duration;

use bytes::Bytes;
use pult_api::resource::WatchEvent;
use reqwest::{Method, Response};
use sse_core::{SseDecoder, SseEvent};

use crate::query::patiently;
use crate::{Client, Error, Link};

/// An `added` event for each resource that matches, then every change.
pub struct Watch {
    client: Client,
    link: Link,
    response: Response,
    events: SseDecoder,
    unread: Bytes,
}

impl Client {
    pub async fn watch(&self, collection: &Link) -> Result<Watch, Error> {
        let link = collection.with("watch", "true");
        let response = self.open_watch(&link, None).await?;
        // An event is as large as its resource, which the server has bounded.
        let events = SseDecoder::with_limit(NonZeroUsize::MAX);
        Ok(Watch { client: self.clone(), link, response, events, unread: Bytes::new() })
    }

    async fn open_watch(&self, link: &Link, after: Option<&str>) -> Result<Response, Error> {
        let mut request = self.request(Method::GET, &link.to_string());
        if let Some(id) = after {
            request = request.header("last-event-id", id);
        }
        self.send(request).await
    }
}

impl Watch {
    /// Waits for the next event. A broken connection is resumed where it stopped.
    pub async fn next(&mut self) -> Result<WatchEvent, Error> {
        loop {
            if let Some(data) = next_data(&mut self.events, &mut self.unread) {
                return pult_api::json::read(&data)
                    .map_err(|_| Error::Foreign { server: self.client.server().into(), status: 200 });
            }
            if let Ok(Some(bytes)) = self.response.chunk().await {
                self.unread = bytes;
            } else {
                self.events.reconnect();
                tokio::time::sleep(Duration::from_millis(250)).await;
                let last_id = self.events.last_event_id().map(|id| &**id);
                self.response = patiently(|| self.client.open_watch(&self.link, last_id)).await?;
            }
        }
    }
}

/// None once all of `unread` is taken in.
fn next_data(events: &mut SseDecoder, unread: &mut Bytes) -> Option<String> {
    let data = |event| if let Ok(SseEvent::Message(message)) = event { Some(message.data) } else { None };
    std::iter::from_fn(|| events.next(unread)).find_map(data)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn events_are_the_same_however_the_stream_is_cut(
            sent in prop::collection::vec("[a-zя:{}]{1,20}", 1..8),
            chunk_size in 1..40_usize,
        ) {
            let events = sent.iter().enumerate().map(|(id, data)| format!(":\n\nid: {id}\ndata: {data}\n\n"));
            let stream = events.collect::<String>() + "id: cut short\ndata: x\n";
            let (mut reader, mut received) = (SseDecoder::new(), Vec::new());
            for chunk in stream.as_bytes().chunks(chunk_size) {
                let mut unread = Bytes::copy_from_slice(chunk);
                received.extend(std::iter::from_fn(|| next_data(&mut reader, &mut unread)));
            }
            reader.reconnect();
            prop_assert_eq!(reader.last_event_id().map(ToString::to_string), Some((sent.len() - 1).to_string()));
            prop_assert_eq!(received, sent);
        }
    }
}
