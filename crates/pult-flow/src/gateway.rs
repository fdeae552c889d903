//! Asking a model, through pult's gateway and nothing else.

mod reply;

use reqwest::StatusCode;
use reqwest::header::CONTENT_TYPE;
use secrecy::{ExposeSecret as _, SecretString};
use serde::Serialize;
use serde_json::{Value, json};

use self::reply::Reader;
pub(crate) use self::reply::{Reply, ToolCall};
use crate::call::OnText;
use crate::run::MAX_TEXT_BYTES;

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

#[derive(Default, Serialize)]
pub(crate) struct Chat {
    pub stream: bool,
    pub messages: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_choice: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_format: Option<Value>,
}

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    #[serde(flatten)]
    chat: &'a Chat,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream_options: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_completion_tokens: Option<u32>,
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
    #[error("the model's answer is over the limit of {} MiB", MAX_TEXT_BYTES >> 20)]
    TooLong,
    #[error("the model broke off its answer")]
    BrokenOff,
    #[error("the model called over {0} tools at once")]
    TooManyCalls(usize),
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

    pub fn name_of<'a>(&'a self, model: &'a Model) -> Option<&'a str> {
        model.name().or(self.default_model.as_deref())
    }

    /// Makes one attempt: failing over is the gateway's job, and a repeat would be paid for twice.
    pub async fn complete(
        &self,
        settings: &ModelSettings,
        chat: &Chat,
        on_text: Option<OnText<'_>>,
    ) -> Result<Reply, ModelError> {
        let (model, key) =
            self.name_of(&settings.model).zip(self.key.as_ref()).ok_or(ModelError::NotProvisioned)?;
        let request = self.http.post(&self.chat_url).bearer_auth(key.expose_secret()).json(&Request {
            model,
            chat,
            stream_options: chat.stream.then(|| json!({"include_usage": true})),
            temperature: settings.temperature,
            max_completion_tokens: settings.max_tokens,
        });
        let mut response = request.send().await.map_err(|_| ModelError::Unreachable)?;

        let content_type = response.headers().get(CONTENT_TYPE);
        let is_stream = content_type.is_some_and(|name| name.as_bytes().starts_with(b"text/event-stream"));
        if is_stream && response.status().is_success() {
            let mut reader = Reader::new(on_text);
            while let Some(chunk) = response.chunk().await.map_err(|_| ModelError::Unreachable)? {
                reader.feed(&chunk)?;
            }
            return reader.finish();
        }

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
        Reader::new(None).whole(&answer)
    }
}

/// Such as `context_length_exceeded`.
fn is_error_code(code: &str) -> bool {
    (1..=40).contains(&code.len()) && code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
}
