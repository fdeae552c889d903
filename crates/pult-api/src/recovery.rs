//! What a recovery preview reports.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RecoveryReport {
    pub id: String,
    pub items: Vec<RecoveryItem>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecoveryItem {
    /// What an execution confirms. It is the same in every preview.
    pub id: String,
    #[serde(rename = "type")]
    pub part: Part,
    pub name: String,
    /// Of something of unknown origin, it is only what that thing says of itself.
    pub agent_id: Option<String>,
    pub classification: Classification,
    pub detail: String,
    /// What confirming it would do.
    pub repair: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Route,
    Key,
    Workload,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Classification {
    Consistent,
    Missing,
    Drifted,
    UnknownOrigin,
}
