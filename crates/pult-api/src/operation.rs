//! Operations, as clients see them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::Time;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    pub id: String,
    /// Such as `key.revoke`.
    #[serde(rename = "type")]
    pub type_name: String,
    pub state: OperationState,
    /// The name of the step that is running or being undone, or that ran last.
    pub phase: String,
    pub steps: Vec<Step>,
    pub error: Option<Failure>,
    pub requester: String,
    pub resource_id: String,
    pub resource_link: String,
    /// False for a withdrawal, past the point of no return, and after the end.
    pub cancellable: bool,
    pub created_at: Time,
    pub updated_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OperationState {
    Queued,
    Running,
    RetryWait,
    Compensating,
    Succeeded,
    Failed,
    Cancelled,
}

impl OperationState {
    pub const fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub name: String,
    pub state: StepState,
    /// How often the step was started.
    pub attempts: u32,
    /// What the step is waiting for.
    pub detail: Option<String>,
    /// Why its last attempt failed.
    pub error: Option<Failure>,
    /// Why its undo failed.
    pub undo_error: Option<Failure>,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    Pending,
    Running,
    Succeeded,
    Failed,
    Undoing,
    Undone,
    UndoFailed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub code: String,
    pub message: String,
}

impl Failure {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }
}
