//! Asking a model, through pult's gateway and nothing else.

use reqwest::StatusCode;
use secrecy::{ExposeSecret as _, SecretString};
use serde::Serialize;
use serde_json::Value;

/// Leaves room for the longest text allowed, with every byte escaped.
const MAX_ANSWER_BYTES: usize = 8 << 20;

/// A model, and how to ask it.
#[derive(Clone, Debug)]
pub(crate) struct ModelSettings {
    pub model: Model,
    pub temperature: Option<f64>,
    pub max_tokens: Option<u32>,
}

#[derive(Clone, Debug)]
pub(crate) enum Model {
    Default,
    Named(String),
}

impl Model {
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Default => None,
            Self::Named(name) => Some(name),
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Chat<'a> {
    pub messages: Vec<Turn<'a>>,
    pub temperature: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_completion_tokens: Option<u32>,
}

#[derive(Serialize)]
#[serde(tag = "role", content = "content", rename_all = "lowercase")]
pub(crate) enum Turn<'a> {
    System(&'a str),
    User(&'a str),
    Assistant(&'a str),
}

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    stream: bool,
    #[serde(flatten)]
    chat: &'a Chat<'a>,
}

/// None of these repeats the words of the gateway or a provider, which may name an address.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ModelError {
    #[error("the agent was given no key or no default model")]
    NotProvisioned,
    #[error("the gateway cannot be reached, or broke off its answer")]
    Unreachable,
    #[error("{} (HTTP {}{})", explain(*status), status.as_u16(), after_comma(code.as_deref()))]
    Refused { status: StatusCode, code: Option<String> },
    #[error("the model's answer is over the limit of {} MiB", MAX_ANSWER_BYTES >> 20)]
    TooLong,
    #[error("the model's answer holds no text")]
    NoText,
}

fn explain(status: StatusCode) -> &'static str {
    match status.as_u16() {
        401 | 403 => "the gateway refused the agent's key",
        404 => "the model is disabled, or not granted to the agent",
        429 => "the agent or its model is over a limit; try again later",
        400..500 => "the model refused the request",
        504 => "the model did not answer in time",
        _ => "the model is not available",
    }
}

fn after_comma(text: Option<&str>) -> String {
    text.map(|text| format!(", {text}")).unwrap_or_default()
}

pub(crate) struct Gateway {
    http: reqwest::Client,
    chat_url: String,
    key: Option<SecretString>,
    default_model: Option<String>,
}

impl Gateway {
    pub fn new(
        url: &str,
        key: Option<SecretString>,
        default_model: Option<String>,
    ) -> Result<Self, pult_net::TlsError> {
        let chat_url = format!("{}/v1/chat/completions", url.trim_end_matches('/'));
        Ok(Self { http: pult_net::local_http_client()?, chat_url, key, default_model })
    }

    /// Makes one attempt: failing over is the gateway's job, and a repeat would be paid for twice.
    pub async fn complete(&self, model: &Model, chat: &Chat<'_>) -> Result<String, ModelError> {
        let model = model.name().or(self.default_model.as_deref());
        let (model, key) = model.zip(self.key.as_ref()).ok_or(ModelError::NotProvisioned)?;
        let request = self.http.post(&self.chat_url).bearer_auth(key.expose_secret());
        let sent = request.json(&Request { model, stream: false, chat }).send().await;
        let mut response = sent.map_err(|_| ModelError::Unreachable)?;

        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|_| ModelError::Unreachable)? {
            if body.len() + chunk.len() > MAX_ANSWER_BYTES {
                return Err(ModelError::TooLong);
            }
            body.extend_from_slice(&chunk);
        }
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if !response.status().is_success() {
            let code = answer["error"]["code"].as_str().filter(|code| is_error_code(code));
            return Err(ModelError::Refused { status: response.status(), code: code.map(str::to_owned) });
        }
        answer["choices"][0]["message"]["content"].as_str().map(str::to_owned).ok_or(ModelError::NoText)
    }
}

/// Such as `context_length_exceeded`.
fn is_error_code(code: &str) -> bool {
    (1..=40).contains(&code.len()) && code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
}
