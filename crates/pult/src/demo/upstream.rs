//! Finding the model of an OpenAI-compatible server.

use std::time::Duration;

use anyhow::{anyhow, bail};
use reqwest::{StatusCode, Url};
use secrecy::{ExposeSecret as _, SecretString};
use serde::Deserialize;

use crate::failure::Failure;

/// Parts of the names of models that hold no chat. A model list says nothing else about them.
const NOT_FOR_CHAT: [&str; 7] = ["embed", "rerank", "whisper", "tts", "dall-e", "moderation", "image"];

pub struct Upstream {
    /// What `/chat/completions` is appended to.
    pub endpoint: String,
    pub key: Option<SecretString>,
    pub model: String,
}

#[derive(Deserialize)]
struct ModelList {
    data: Vec<Model>,
}

#[derive(Deserialize)]
struct Model {
    id: String,
}

impl Upstream {
    pub async fn discover(
        url: &str,
        key: Option<SecretString>,
        wanted: Option<String>,
    ) -> anyhow::Result<Self> {
        let endpoint = endpoint(url)?;
        let offered = models(&endpoint, key.as_ref()).await?;
        let is_fit = |name: &&String| match &wanted {
            Some(wanted) => *name == wanted,
            None => !NOT_FOR_CHAT.iter().any(|part| name.to_lowercase().contains(part)),
        };
        match offered.iter().find(is_fit) {
            Some(model) => Ok(Self { endpoint, key, model: model.clone() }),
            None if offered.is_empty() => {
                bail!("the upstream lists no model; load one, and run the demo again")
            }
            None => {
                let what = wanted.map_or_else(|| "chat model".into(), |name| format!("model {name}"));
                let hint = format!("choose with --upstream-model from {}", offered.join(", "));
                Err(Failure::new(format!("the upstream lists no {what}")).hint(hint).into())
            }
        }
    }
}

/// A bare address gets the usual `/v1`. Any other path is taken as OpenAI's clients take a base URL.
fn endpoint(url: &str) -> anyhow::Result<String> {
    let url = Url::parse(url)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| anyhow!("--upstream must be a URL such as http://127.0.0.1:8080"))?;
    if !url.username().is_empty() || url.password().is_some() || url.query().or(url.fragment()).is_some() {
        bail!("--upstream must have no user, query or fragment; give an API key in PULT_UPSTREAM_KEY");
    }
    let version = if url.path() == "/" { "/v1" } else { "" };
    Ok(format!("{}{version}", url.as_str().trim_end_matches('/')))
}

async fn models(endpoint: &str, key: Option<&SecretString>) -> anyhow::Result<Vec<String>> {
    let http = pult_net::http_client(pult_net::client_tls(None)?)?;
    let mut request = http.get(format!("{endpoint}/models")).timeout(Duration::from_secs(15));
    if let Some(key) = key {
        request = request.bearer_auth(key.expose_secret());
    }
    let response = request.send().await.map_err(|error| {
        let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
        Failure::new(format!("cannot reach the upstream: {cause}"))
            .hint("start it first, or leave out --upstream to run the demo without a model")
    })?;
    let status = response.status();
    let hint = match (status, response.json::<ModelList>().await) {
        (StatusCode::OK, Ok(list)) => return Ok(list.data.into_iter().map(|model| model.id).collect()),
        (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
            "set PULT_UPSTREAM_KEY to an API key that it accepts"
        }
        (StatusCode::SERVICE_UNAVAILABLE, _) => "it may still be loading its model; try again in a moment",
        _ => "give --upstream the base URL that an OpenAI client would use; it usually ends in /v1",
    };
    Err(Failure::new(format!("the upstream gave no list of models (HTTP {status})")).hint(hint).into())
}
