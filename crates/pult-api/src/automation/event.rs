//! Events, and what rules make of them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::time::Time;

/// A stored event. A rule reads its body as `event`, and the rest as `meta`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    #[serde(flatten)]
    pub meta: EventMeta,
    /// Keys and tokens in it are replaced by `[hidden]`.
    pub body: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventMeta {
    /// The sender's id of the delivery, or else pult's own.
    pub id: String,
    pub source_id: String,
    pub received_at: Time,
    pub headers: BTreeMap<String, String>,
    /// The ids of the namespace's keys whose secrets it held.
    pub key_ids: Vec<String>,
    /// Marks of the rules whose actions led to it.
    pub trail: Vec<String>,
}

/// The answer to a sender.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventReceipt {
    pub event_id: String,
    /// An event with this id was stored before, and this one was dropped.
    pub duplicate: bool,
}

/// What a rule made of one event, or of one item of its `forEach`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Firing {
    pub at: Time,
    pub event_id: String,
    pub outcome: FiringOutcome,
    /// The values that the condition read.
    pub because: String,
    /// Such as `POST /keys/search:revoke`, or `webhook`.
    pub action: Option<String>,
    /// What kept the action from running or from succeeding.
    pub reason: Option<String>,
    pub operation_id: Option<String>,
    /// Of a webhook.
    pub attempts: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FiringOutcome {
    Unmatched,
    Throttled,
    /// The rule's own action had led to the event.
    Looped,
    /// The action could not be made from the event, or was not accepted. Nothing changed.
    Refused,
    Waiting,
    Running,
    Succeeded,
    Failed,
    /// Its operation was cancelled, or the rule was switched off while it waited.
    Cancelled,
    /// Its operation is no longer kept.
    Unknown,
}

/// A rule and an event to try it on.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuleTrial {
    /// A sample's body. Give this or `eventId`.
    pub event: Option<Value>,
    /// The sample's headers.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// A stored event of the rule's source.
    pub event_id: Option<String>,
    /// The fields of a rule, to try in place of the stored ones. With them, the rule need not exist.
    pub rule: Option<Map<String, Value>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RuleVerdict {
    pub matches: bool,
    /// The values that the condition read.
    pub because: String,
    pub actions: Vec<TriedAction>,
    /// What else would keep the rule from firing now.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TriedAction {
    /// Absent where it could not be made from the event.
    pub action: Option<String>,
    pub body: Option<Value>,
    /// Why it would be refused.
    pub refusal: Option<String>,
}
