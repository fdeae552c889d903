//! A session with an MCP server, over Streamable HTTP.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use reqwest::Method;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderValue};
use serde_json::{Value, json};
use sse_core::{SseDecoder, SseEvent};

use crate::outside::{Answer, Outside, OutsideError, Request};

/// The first is offered.
const VERSIONS: &[&str] = &["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const SESSION_HEADER: &str = "mcp-session-id";
const MAX_TOOLS: usize = 128;
const MAX_TOOL_PAGES: usize = 32;
const MAX_ERROR_CHARACTERS: usize = 500;
const CLOSING_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum McpError {
    #[error(transparent)]
    Outside(#[from] OutsideError),
    #[error("the server does not answer as MCP over Streamable HTTP")]
    NotMcp,
    #[error("the server speaks no version of MCP from {} to {}", VERSIONS[VERSIONS.len() - 1], VERSIONS[0])]
    Version,
    #[error("the server lists over {MAX_TOOLS} tools, or over {MAX_TOOL_PAGES} pages of them")]
    TooManyTools,
    #[error("the server refused: {0}")]
    Refused(String),
}

/// Dropping it ends the session on the server too.
pub(super) struct Session {
    outside: Arc<Outside>,
    /// What every message is sent as.
    request: Request,
    next_id: AtomicU64,
}

impl Session {
    pub async fn open(outside: &Arc<Outside>, mut request: Request) -> Result<Self, McpError> {
        request.method = Method::POST;
        request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        request.headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        let mut session = Self { outside: outside.clone(), request, next_id: AtomicU64::new(1) };

        let client = json!({"name": "pult", "version": env!("CARGO_PKG_VERSION")});
        let params = json!({"protocolVersion": VERSIONS[0], "capabilities": {}, "clientInfo": client});
        let answer =
            post(outside, &session.request, json!({"id": 0, "method": "initialize", "params": params}))
                .await?;
        if let Some(id) = answer.header(SESSION_HEADER).and_then(|id| id.parse().ok()) {
            session.request.headers.insert(SESSION_HEADER, id);
        }
        let agreed = session.result(answer, 0).await?;
        let version = VERSIONS.iter().find(|&&version| agreed["protocolVersion"] == version);
        let version = HeaderValue::from_static(version.ok_or(McpError::Version)?);
        session.request.headers.insert("mcp-protocol-version", version);
        post(outside, &session.request, json!({"method": "notifications/initialized"})).await?;
        Ok(session)
    }

    pub async fn tools(&self) -> Result<Vec<Value>, McpError> {
        let (mut tools, mut params) = (Vec::new(), json!({}));
        for _ in 0..MAX_TOOL_PAGES {
            let mut page = self.ask("tools/list", params).await?;
            tools.append(page.get_mut("tools").and_then(Value::as_array_mut).ok_or(McpError::NotMcp)?);
            match page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()) {
                _ if tools.len() > MAX_TOOLS => break,
                Some(cursor) => params = json!({"cursor": cursor}),
                None => return Ok(tools),
            }
        }
        Err(McpError::TooManyTools)
    }

    pub async fn call(&self, tool: &str, arguments: &Value) -> Result<Value, McpError> {
        self.ask("tools/call", json!({"name": tool, "arguments": arguments})).await
    }

    async fn ask(&self, method: &str, params: Value) -> Result<Value, McpError> {
        let id = self.next_id.fetch_add(1, Relaxed);
        let answer =
            post(&self.outside, &self.request, json!({"id": id, "method": method, "params": params})).await?;
        self.result(answer, id).await
    }

    async fn result(&self, mut answer: Answer<'_>, id: u64) -> Result<Value, McpError> {
        if !answer.header("content-type").is_some_and(|kind| kind.starts_with("text/event-stream")) {
            let message = serde_json::from_str(&answer.read().await?.text).unwrap_or_default();
            return self.reply(&message, id).unwrap_or(Err(McpError::NotMcp));
        }
        // A server may keep the stream open after its reply.
        let (mut events, mut chunk) = (decoder(), Vec::new());
        while answer.read_more(&mut chunk).await? {
            for data in data_of(&mut events, &std::mem::take(&mut chunk)) {
                let message: Value = serde_json::from_str(&data).unwrap_or_default();
                if message["method"].is_string() && !message["id"].is_null() {
                    let sent = post(&self.outside, &self.request, answer_to(&message));
                    tokio::time::timeout_at(answer.deadline(), sent)
                        .await
                        .map_err(|_| OutsideError::TimedOut)??;
                } else if let Some(reply) = self.reply(&message, id) {
                    return reply;
                }
            }
        }
        Err(OutsideError::BrokenOff.into())
    }

    fn reply(&self, message: &Value, id: u64) -> Option<Result<Value, McpError>> {
        // Scrubbed once parsed, which undoes any escapes.
        let mut message: Value = serde_json::from_str(&self.outside.scrub(message.to_string())).ok()?;
        if let Some(words) = message["error"]["message"].as_str() {
            return Some(Err(McpError::Refused(words.chars().take(MAX_ERROR_CHARACTERS).collect())));
        }
        (message["id"] == id).then(|| message.get_mut("result").map(Value::take).ok_or(McpError::NotMcp))
    }
}

/// It needs no limit of its own, since the answer as a whole has one.
pub(super) fn decoder() -> SseDecoder {
    SseDecoder::with_limit(NonZeroUsize::MAX)
}

/// Of the events that end in these bytes. One at a time, since each reserves as much as the largest so far.
pub(super) fn data_of(events: &mut SseDecoder, mut bytes: &[u8]) -> impl Iterator<Item = String> {
    let data = |event| if let Ok(SseEvent::Message(message)) = event { Some(message.data) } else { None };
    std::iter::from_fn(move || events.next(&mut bytes)).filter_map(data)
}

/// To a request of the server's own. This client declares no capability, so it owes only `ping`.
fn answer_to(request: &Value) -> Value {
    if request["method"] == "ping" {
        json!({"id": request["id"], "result": {}})
    } else {
        json!({"id": request["id"], "error": {"code": -32601, "message": "Method not found"}})
    }
}

async fn post<'a>(
    outside: &'a Outside,
    request: &Request,
    mut message: Value,
) -> Result<Answer<'a>, OutsideError> {
    message["jsonrpc"] = "2.0".into();
    let answer = outside.open(Request { body: Some(message.to_string().into()), ..request.clone() }).await?;
    if answer.status().is_success() {
        Ok(answer)
    } else {
        Err(OutsideError::Status(answer.status().as_u16()))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        if self.request.headers.contains_key(SESSION_HEADER) {
            let request = Request { method: Method::DELETE, timeout: CLOSING_TIME, ..self.request.clone() };
            let outside = self.outside.clone();
            runtime.spawn(async move { outside.open(request).await.map(drop) });
        }
    }
}
