//! Commands, each of which takes effect once however often it has to be sent.

use std::time::Duration;

use bytes::Bytes;
use pult_api::plan::PlannedCommand;
use pult_api::resource::{Accepted, Confirmed, etag};
use pult_api::secret::random_id;
use reqwest::header::{CONTENT_TYPE, IF_MATCH};
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Client, Error, Link};

const TIMEOUT: Duration = Duration::from_secs(60);
/// The pauses between attempts: in all, enough for a server to restart.
const PAUSES_MS: [u64; 6] = [100, 400, 1000, 2000, 3000, 4000];

pub struct Command {
    method: Method,
    link: Link,
    if_match: Option<String>,
    body: Option<Bytes>,
}

/// The answer to a command that may be of either sort.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Answer {
    Confirmed(Box<Confirmed>),
    Accepted(Accepted),
}

impl Command {
    pub fn post(link: Link, body: &Value) -> Self {
        Self::post_raw(link, body.to_string())
    }

    /// Sends JSON text as it stands, so that the server's errors name its real lines.
    pub fn post_raw(link: Link, json: String) -> Self {
        Self { method: Method::POST, link, if_match: None, body: Some(json.into()) }
    }

    pub fn put(link: Link, body: &Value) -> Self {
        Self { method: Method::PUT, ..Self::post(link, body) }
    }

    pub fn patch(link: Link, revision: i64, body: &Value) -> Self {
        Self { method: Method::PATCH, if_match: Some(etag(revision)), ..Self::post(link, body) }
    }

    pub fn delete(link: Link, revision: i64) -> Self {
        Self { method: Method::DELETE, link, if_match: Some(etag(revision)), body: None }
    }

    /// None if the plan names no HTTP method.
    pub fn planned(command: &PlannedCommand) -> Option<Self> {
        Some(Self {
            method: command.method.parse().ok()?,
            if_match: command.if_match.clone(),
            ..Self::post(Link::given(&command.path), &command.body)
        })
    }

    fn request(&self, client: &Client, idempotency_key: &str) -> RequestBuilder {
        let mut request = client
            .request(self.method.clone(), &self.link.to_string())
            .header("idempotency-key", idempotency_key)
            .timeout(TIMEOUT);
        if let Some(etag) = &self.if_match {
            request = request.header(IF_MATCH, etag);
        }
        if let Some(body) = &self.body {
            request = request.header(CONTENT_TYPE, "application/json").body(body.clone());
        }
        request
    }
}

impl Client {
    /// Sends the command, and again under the same idempotency key for as long as its answer is lost.
    pub async fn command<T: DeserializeOwned>(&self, command: &Command) -> Result<T, Error> {
        let idempotency_key = random_id("client");
        let mut pauses = PAUSES_MS.into_iter();
        let mut may_have_arrived = false;
        loop {
            let error = match self.exchange(command.request(self, &idempotency_key)).await? {
                Err(error) if error.is_connect() && !may_have_arrived => return Err(self.unreachable(&error)),
                Err(error) => self.unreachable(&error),
                Ok(response) if response.status().is_success() => match self.read(response).await {
                    Ok(answer) => return Ok(answer),
                    Err(error) => error,
                },
                Ok(response) => self.read(response).await.map_or_else(|error| error, Error::Problem),
            };
            if !error.is_transient() {
                return Err(error);
            }
            may_have_arrived = true;
            match pauses.next() {
                Some(pause) => tokio::time::sleep(Duration::from_millis(pause)).await,
                None if error.problem().is_some() => return Err(error),
                None => return Err(Error::Unanswered(Box::new(error))),
            }
        }
    }
}
