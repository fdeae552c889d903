//! Single requests to models and agents, without their content.

mod chunk;
mod id;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::chunk::{Call, Caller, Chunk, Entry, Summary, Unreadable};
pub use self::id::{InvalidRequestId, RequestId};
use crate::money::Amount;
use crate::resource::wire_name;
use crate::time::Time;

/// Stored by position, as is [`Outcome`]: add variants at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CallType {
    Llm,
    Agent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ActivityOutcome")]
pub enum Outcome {
    Served,
    /// The caller hung up.
    Cancelled,
    /// The request was at fault, not granted, or over a limit.
    Refused,
    /// The provider or the agent failed, or the answer was cut short.
    Failed,
}

/// One request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ActivityItem {
    /// When it arrived.
    pub at: Time,
    /// The `x-request-id` of its answer.
    pub request_id: String,
    pub namespace: String,
    #[serde(rename = "type")]
    pub call_type: CallType,
    /// A key's id, or `token:ID`.
    pub key: String,
    pub owner: Option<String>,
    /// The model that served it, or else the model or route that it asked for.
    pub model: Option<String>,
    /// The route that chose `model`.
    pub route: Option<String>,
    /// The agent that was called, or whose key called the model.
    pub agent: Option<String>,
    /// The path below `/v1`, or the A2A method.
    pub operation: String,
    pub outcome: Outcome,
    /// The HTTP status that the caller got, if it waited for one. A stream can fail after its 200.
    pub status: Option<u16>,
    pub error_code: Option<String>,
    pub duration_ms: u32,
    /// Until a stream's first event, or the first bytes of a file or of an agent's answer.
    pub first_byte_ms: Option<u32>,
    pub input_tokens: u64,
    pub cached_input_tokens: u64,
    pub output_tokens: u64,
    pub reasoning_tokens: u64,
    pub cost: Amount,
    /// The provider did not report its tokens, so pult estimated them.
    pub estimated: bool,
}

type Column = (&'static str, fn(&ActivityItem) -> String);

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

const COLUMNS: [Column; 21] = [
    ("at", |it| it.at.to_string()),
    ("requestId", |it| it.request_id.clone()),
    ("namespace", |it| it.namespace.clone()),
    ("type", |it| wire_name(&it.call_type)),
    ("key", |it| it.key.clone()),
    ("owner", |it| or_empty(it.owner.as_ref())),
    ("model", |it| or_empty(it.model.as_ref())),
    ("route", |it| or_empty(it.route.as_ref())),
    ("agent", |it| or_empty(it.agent.as_ref())),
    ("operation", |it| it.operation.clone()),
    ("outcome", |it| wire_name(&it.outcome)),
    ("status", |it| or_empty(it.status)),
    ("errorCode", |it| or_empty(it.error_code.as_ref())),
    ("durationMs", |it| it.duration_ms.to_string()),
    ("firstByteMs", |it| or_empty(it.first_byte_ms)),
    ("inputTokens", |it| it.input_tokens.to_string()),
    ("cachedInputTokens", |it| it.cached_input_tokens.to_string()),
    ("outputTokens", |it| it.output_tokens.to_string()),
    ("reasoningTokens", |it| it.reasoning_tokens.to_string()),
    ("cost", |it| it.cost.to_string()),
    ("estimated", |it| it.estimated.to_string()),
];

impl ActivityItem {
    pub fn csv_header() -> Vec<u8> {
        crate::csv::row(COLUMNS.map(|(name, _)| name))
    }

    pub fn csv_row(&self) -> Vec<u8> {
        crate::csv::row(COLUMNS.map(|(_, cell)| cell(self)))
    }
}
