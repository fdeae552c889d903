//! The one workflow, and everything that its history holds: ids, names, states and error codes.

use std::time::Duration;

use pult_api::operation::{OperationState, StepState};
use serde::{Deserialize, Serialize};
use temporalio_common::{ActivityDefinition, RetryPolicy};
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{ActivityOptions, ApplicationFailure, WorkflowContext, WorkflowResult};

use crate::Journal;
use crate::journal::Task;

pub(super) const WORKFLOW_TASK_TIMEOUT: Duration = Duration::from_secs(2);
/// It can be short, because a false alarm interrupts nothing: the step's lease decides who runs it.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(3);
const ACTIVITY_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Serialize, Deserialize)]
pub struct Start {
    pub operation: String,
    pub summary: String,
    first: Turn,
}

impl Start {
    pub fn of(journal: &Journal) -> Option<Self> {
        Some(Self {
            operation: journal.id.clone(),
            summary: format!("{} of {}", journal.request.type_name, journal.request.resource),
            first: Turn::at(journal, journal.task()?)?,
        })
    }
}

/// One step or undo of one operation. Its name is the activity's type.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Turn {
    pub name: String,
    pub operation: String,
    pub task: Task,
}

impl Turn {
    fn at(journal: &Journal, task: Task) -> Option<Self> {
        let name = match task {
            Task::Run(index) => journal.steps.get(index)?.name.clone(),
            Task::Undo(index) => undo_name(&journal.steps.get(index)?.name),
        };
        Some(Self { name, operation: journal.id.clone(), task })
    }
}

pub(super) fn undo_name(step: &str) -> String {
    format!("undo_{step}")
}

impl ActivityDefinition for Turn {
    type Input = Self;
    type Output = Option<Outcome>;

    fn name(&self) -> &str {
        &self.name
    }
}

/// What the journal says once it has moved past a turn.
#[derive(Serialize, Deserialize)]
pub(super) struct Outcome {
    step: Option<StepState>,
    operation: OperationState,
    /// Only the code. A message may quote what a user or an outside system said.
    error: Option<String>,
    next: Option<Turn>,
}

impl Outcome {
    pub fn after(journal: &Journal, task: Task) -> Self {
        let (Task::Run(index) | Task::Undo(index)) = task;
        Self {
            step: journal.steps.get(index).map(|step| step.state),
            operation: journal.state,
            error: journal.error.as_ref().map(|error| error.code.clone()),
            next: journal.task_after(task).and_then(|next| Turn::at(journal, next)),
        }
    }
}

#[workflow]
#[derive(Default)]
pub struct OperationWorkflow;

#[workflow_methods]
impl OperationWorkflow {
    #[run(name = "pult.operation")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, start: Start) -> WorkflowResult<OperationState> {
        let mut turn = start.first;
        loop {
            let outcome = ctx.execute_activity(turn.clone(), turn, activity_options()).await?;
            match outcome {
                Some(Outcome { next: Some(next), .. }) => turn = next,
                Some(Outcome { error: None, operation, .. }) => return Ok(operation),
                Some(Outcome { error: Some(code), .. }) => return Err(ApplicationFailure::new(code).into()),
                None => return Err(ApplicationFailure::new("the store has no such operation").into()),
            }
        }
    }
}

/// A step's own retries happen within its activity. Temporal retries only for a worker that went away.
fn activity_options() -> ActivityOptions {
    let retries = RetryPolicy::builder()
        .initial_interval(Duration::from_millis(100))
        .maximum_interval(Duration::from_secs(1))
        .build();
    ActivityOptions::with_start_to_close_timeout(ACTIVITY_TIMEOUT)
        .heartbeat_timeout(HEARTBEAT_TIMEOUT)
        .retry_policy(retries)
        .build()
}
