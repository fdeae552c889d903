//! Asking a provider which models it has.

use std::collections::BTreeSet;
use std::time::Duration;

use pult_api::snapshot::{Adapter, ProviderEntry};
use secrecy::SecretString;
use serde::Deserialize;

use crate::adapter::escape;
use crate::client::{AnswerBody, Endpoint};
use crate::target::connect_timeout;
use crate::{Failure, Network};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PAGES: usize = 50;
const MAX_PAGE_BYTES: usize = 16 << 20;
const MAX_MODELS: usize = 10_000;
const MAX_ID_BYTES: usize = 1024;

#[derive(Deserialize)]
struct Page {
    /// Ollama sends `null` while it has no model.
    #[serde(deserialize_with = "Option::deserialize")]
    data: Option<Vec<Listed>>,
    has_more: Option<bool>,
    last_id: Option<String>,
}

#[derive(Deserialize)]
struct Listed {
    id: String,
}

/// The ids, sorted. They are the provider's own text.
pub async fn list_models(
    provider: &ProviderEntry,
    credential: Option<&SecretString>,
    network: &Network,
) -> Result<Vec<String>, Failure> {
    if provider.adapter == Adapter::Echo {
        return Ok(vec!["echo".into()]);
    }
    let endpoint = Endpoint::new(provider, credential, network).ok_or(Failure::Misconfigured)?;
    tokio::time::timeout(TIMEOUT, read_pages(provider, &endpoint)).await.unwrap_or(Err(Failure::TimedOut))
}

async fn read_pages(provider: &ProviderEntry, endpoint: &Endpoint) -> Result<Vec<String>, Failure> {
    let is_paged = provider.adapter == Adapter::Anthropic;
    let first = if is_paged { "/models?limit=1000" } else { "/models" };
    let (mut path, mut ids) = (first.to_owned(), BTreeSet::new());
    for _ in 0..MAX_PAGES {
        let body = ask(endpoint, &path, connect_timeout(provider.timeouts)).await?;
        let page: Page = serde_json::from_slice(&body.read_to_end(MAX_PAGE_BYTES, TIMEOUT).await?)
            .map_err(|_| Failure::Malformed)?;
        for Listed { id } in page.data.unwrap_or_default() {
            if id.len() > MAX_ID_BYTES || (ids.insert(id) && ids.len() > MAX_MODELS) {
                return Err(Failure::TooLarge);
            }
        }
        match page.last_id.filter(|_| is_paged && page.has_more == Some(true)) {
            Some(last) => path = format!("{first}&after_id={}", escape(&last)),
            None => return Ok(ids.into_iter().collect()),
        }
    }
    Err(Failure::TooLarge)
}

pub(crate) async fn ask(endpoint: &Endpoint, path: &str, connect: Duration) -> Result<AnswerBody, Failure> {
    let answer = endpoint.get(path, connect).await?;
    if answer.status.is_success() {
        return Ok(answer.body);
    }
    Err(answer.failure().unwrap_or(Failure::Status(answer.status.as_u16())))
}
