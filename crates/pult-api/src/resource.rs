//! The shape that every managed resource shares.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::time::Time;

pub type Labels = BTreeMap<String, String>;

pub const DEFAULT_NAMESPACE: &str = "default";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    pub kind: String,
    pub id: String,
    /// Absent on kinds that belong to the installation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Counts the changes that clients made. The ETag is `"r<revision>"`.
    pub revision: i64,
    pub labels: Labels,
    /// `<collection>/<id>` of the resource that this one is deleted with.
    pub parent: Option<String>,
    /// The spec, and the fields that the kind derives from it.
    #[serde(flatten)]
    #[schemars(skip)]
    pub fields: Map<String, Value>,
    pub phase: Phase,
    /// What the data planes have confirmed. Absent on kinds that they do not enforce.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verified_state: Option<VerifiedState>,
    /// What was observed.
    pub state: Value,
    /// When its TTL ends, and the server deletes it with its subtree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delete_at: Option<Time>,
    /// Why the phase is `delete_failed`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delete_error: Option<String>,
    pub created_at: Time,
    pub updated_at: Time,
}

impl Resource {
    /// The one word that says most about how it stands.
    pub fn status(&self) -> String {
        status(self.phase, self.verified_state, own_status(&self.state))
    }
}

/// The word that a kind has of its own, such as a machine's `offline` or a run's `failed`.
pub fn own_status(state: &Value) -> Option<&str> {
    state["status"].as_str().or(state["publicationState"].as_str())
}

pub(crate) fn status(phase: Phase, verified: Option<VerifiedState>, own: Option<&str>) -> String {
    match (phase, verified, own) {
        (Phase::Creating | Phase::Ready | Phase::CreateFailed, _, Some(own)) => own.into(),
        // What the data planes have confirmed says more than that the resource exists.
        (Phase::Ready, Some(verified), _) => wire_name(&verified),
        _ => wire_name(&phase),
    }
}

pub fn etag(revision: i64) -> String {
    format!("\"r{revision}\"")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Creating,
    Ready,
    Deleting,
    Deleted,
    CreateFailed,
    DeleteFailed,
}

impl Phase {
    /// Its deletion has begun, and there is no way back.
    pub const fn is_leaving(self) -> bool {
        matches!(self, Self::Deleting | Self::DeleteFailed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum VerifiedState {
    Pending,
    Enabled,
    Disabled,
    Degraded,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `cursor` for the next page. Null on the last one.
    pub next_cursor: Option<String>,
}

/// One server-sent event of a watch. Its `id:` line can come back as `Last-Event-ID` to resume.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WatchEvent {
    #[serde(rename = "type")]
    pub change: Change,
    pub resource: Resource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Added,
    Modified,
    /// Gone, or no longer matched by the watch's filters.
    Deleted,
}

/// The answer to a command that runs on as an operation.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Accepted {
    pub operation_id: String,
    pub operation_link: String,
    pub resource_id: String,
    pub resource_link: String,
}

/// The answer to a command that waits for the data planes.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Confirmed {
    #[serde(flatten)]
    #[schemars(skip)]
    pub resource: Resource,
    pub operation_link: String,
    /// Shown in the first answer only. pult keeps just its hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub one_time_secret: Option<String>,
    /// After a rotation, the replicas that may still accept the old secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unconfirmed_replicas: Option<Vec<String>>,
}

/// What a deletion would take with it, and what stands in its way.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Dependents {
    /// Its children, and theirs.
    pub subtree: Related,
    /// What uses it or its subtree from outside. Not looked for when `subtree.more` is true.
    pub users: Related,
    /// Why it cannot be deleted even without users.
    pub refusal: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Related {
    /// The `resourceLink`s of those that the caller may see, of the first 100.
    pub links: Vec<String>,
    /// There are some that the caller may not see.
    pub hidden: bool,
    /// There are more than 100.
    pub more: bool,
}

/// The name of an enum variant on the wire, such as `create_failed`.
pub fn wire_name(variant: &impl Serialize) -> String {
    match serde_json::to_value(variant) {
        Ok(Value::String(name)) => name,
        _ => String::new(),
    }
}

/// `keys/search`, for the link to it.
pub fn resource_name(link: &str) -> &str {
    let path = link.split('?').next().unwrap_or(link);
    path.trim_start_matches(crate::API_ROOT).trim_start_matches('/')
}
