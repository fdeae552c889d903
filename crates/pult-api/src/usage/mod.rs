//! Usage, on its way from a replica and as `GET /usage` reports it.

mod latency;
mod report;

use schemars::JsonSchema;
use serde::ser::SerializeMap as _;
use serde::{Deserialize, Serialize, Serializer};

pub use self::latency::{Durations, Latency};
pub use self::report::{Group, InvalidGroups, UsageItem, UsageReport};
use crate::activity::Chunk;
use crate::money::Amount;
use crate::time::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Counts {
    pub requests: u64,
    /// Requests that were refused for a limit, or that failed.
    pub errors: u64,
    /// Requests whose tokens pult had to estimate, because the provider reported none.
    pub estimated_requests: u64,
    pub input_tokens: u64,
    /// The part of `inputTokens` that the provider read from its cache.
    pub cached_input_tokens: u64,
    pub output_tokens: u64,
    /// The part of `outputTokens` that the model spent on reasoning.
    pub reasoning_tokens: u64,
    pub cost: Amount,
}

impl Counts {
    pub fn add(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.errors = self.errors.saturating_add(other.errors);
        self.estimated_requests = self.estimated_requests.saturating_add(other.estimated_requests);
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.cached_input_tokens = self.cached_input_tokens.saturating_add(other.cached_input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.reasoning_tokens = self.reasoning_tokens.saturating_add(other.reasoning_tokens);
        self.cost = self.cost.saturating_add(other.cost);
    }
}

/// `POST /replication/usage`. A batch is counted once, however often it arrives: the control plane
/// remembers the highest `number` of each `queue`, so a queue's batches must be sent in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UsageBatch {
    /// A random id. A replica takes a new one whenever it cannot be sure of its last number.
    pub queue: String,
    /// Rises from 1, and may skip.
    pub number: u64,
    pub rows: Vec<UsageRow>,
    /// Single requests. They need not be those of `rows`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub activity: Vec<Chunk>,
}

/// What one caller did with one model or agent within one minute.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageRow {
    /// When the last of these requests ended.
    pub at: Time,
    /// The id of the caller's [`crate::snapshot::Entry::Key`].
    pub caller: String,
    /// The model's id, on a gateway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The agent's id, on a registry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(serialize_with = "without_zeros")]
    pub counts: Counts,
    #[serde(default, skip_serializing_if = "Durations::is_empty")]
    pub durations: Durations,
}

/// With many keys in use nearly every request is a row, and most of a row's counts are zero.
fn without_zeros<S: Serializer>(counts: &Counts, serializer: S) -> Result<S::Ok, S::Error> {
    let Counts {
        requests,
        errors,
        estimated_requests,
        input_tokens,
        cached_input_tokens,
        output_tokens,
        reasoning_tokens,
        cost,
    } = counts;
    let numbers = [
        ("requests", requests),
        ("errors", errors),
        ("estimatedRequests", estimated_requests),
        ("inputTokens", input_tokens),
        ("cachedInputTokens", cached_input_tokens),
        ("outputTokens", output_tokens),
        ("reasoningTokens", reasoning_tokens),
    ];
    let mut map = serializer.serialize_map(None)?;
    for (name, number) in numbers.into_iter().filter(|(_, number)| **number > 0) {
        map.serialize_entry(name, number)?;
    }
    // As text, since a reader may take a number for a float and lose digits.
    map.serialize_entry("cost", &format_args!("{cost}"))?;
    map.end()
}
