//! The status of a published agent.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::Time;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentStatus {
    pub agent_id: String,
    pub publication_state: PublicationState,
    pub active_version: Option<String>,
    pub environment: String,
    /// The latest publish job.
    pub operation_link: Option<String>,
    /// Those of the active version, or else of the candidate.
    pub gates: Vec<Gate>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PublicationState {
    #[default]
    Unpublished,
    Publishing,
    Active,
    Degraded,
    Suspended,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gate {
    pub name: String,
    pub status: GateStatus,
    /// `validator`, `authorizer`, `gateway`, `runtime` or `registry`.
    pub observed_by: String,
    pub observed_at: Option<Time>,
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GateStatus {
    Pending,
    Passed,
    Failed,
    NotApplicable,
}
