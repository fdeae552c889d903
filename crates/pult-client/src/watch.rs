//! Following the changes of a collection.

use std::time::Duration;

use pult_api::resource::WatchEvent;
use reqwest::{Method, Response};

use crate::query::patiently;
use crate::{Client, Error, Link};

/// An `added` event for each resource that matches, then every change.
pub struct Watch {
    client: Client,
    link: Link,
    response: Response,
    events: EventReader,
}

impl Client {
    pub async fn watch(&self, collection: &Link) -> Result<Watch, Error> {
        let link = collection.with("watch", "true");
        let response = self.open_watch(&link, None).await?;
        Ok(Watch { client: self.clone(), link, response, events: EventReader::default() })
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
            if let Some(data) = self.events.next() {
                return pult_api::json::read(&data)
                    .map_err(|_| Error::Foreign { server: self.client.server().into(), status: 200 });
            }
            if let Ok(Some(bytes)) = self.response.chunk().await {
                self.events.unread.extend_from_slice(&bytes);
            } else {
                self.events.unread.clear();
                tokio::time::sleep(Duration::from_millis(250)).await;
                let last_id = self.events.last_id.as_deref();
                self.response = patiently(|| self.client.open_watch(&self.link, last_id)).await?;
            }
        }
    }
}

/// Reads server-sent events as pult writes them: one `data` line each, and LF line ends.
#[derive(Default)]
struct EventReader {
    unread: Vec<u8>,
    last_id: Option<String>,
}

impl Iterator for EventReader {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        loop {
            let end = self.unread.windows(2).position(|pair| pair == b"\n\n")? + 2;
            let event = String::from_utf8_lossy(self.unread.drain(..end).as_slice()).into_owned();
            let field =
                |name| event.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()));
            self.last_id = field("id:").or(self.last_id.take());
            if let Some(data) = field("data:") {
                return Some(data);
            }
        }
    }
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
            let (mut reader, mut received) = (EventReader::default(), Vec::new());
            for chunk in stream.as_bytes().chunks(chunk_size) {
                reader.unread.extend_from_slice(chunk);
                received.extend(&mut reader);
            }
            prop_assert_eq!(reader.last_id, Some((sent.len() - 1).to_string()));
            prop_assert_eq!(received, sent);
        }
    }
}
