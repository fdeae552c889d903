//! The state machine of one operation. It does no I/O.

use std::time::Duration;

use pult_api::operation::{Failure, OperationState, Step, StepState};
use pult_api::secret::random_id;
use pult_api::time::Time;
use pult_store::Address;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Program;

/// What a command asks to be done.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    /// What users see, such as `key.revoke`.
    pub type_name: String,
    pub resource: Address,
    /// The namespace that the resource is for, where it lives in the installation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<String>,
    pub requester: String,
    /// Names and numbers only: never a secret or an address.
    pub input: Value,
    /// It cancels the earlier operations on the resource, does not wait for them, and is irrevocable.
    pub is_withdrawal: bool,
}

impl Request {
    /// Empty for the installation.
    pub fn namespace(&self) -> &str {
        self.home.as_deref().unwrap_or(&self.resource.namespace)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    pub id: String,
    pub request: Request,
    pub program: String,
    pub version: u32,
    pub state: OperationState,
    pub steps: Vec<Step>,
    pub error: Option<Failure>,
    pub created_at: Time,
    /// Rises with every transition, so that it can stand for the journal's version.
    pub updated_at: Time,
    /// The step being run or undone.
    cursor: usize,
    /// Failed tries at the cursor.
    failures: u32,
    /// The first step from which there is no way back.
    irrevocable_from: Option<usize>,
    cancelled: bool,
}

/// What a worker should be doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Task {
    Run(usize),
    Undo(usize),
}

impl Journal {
    pub fn new<App>(program: &Program<App>, request: Request) -> Self {
        let step = |name: &str| Step {
            name: name.into(),
            state: StepState::Pending,
            attempts: 0,
            detail: None,
            error: None,
            undo_error: None,
            started_at: None,
            ended_at: None,
        };
        let last_revocable = program.steps.iter().position(|step| step.is_point_of_no_return);
        let now = Time::now();
        Self {
            id: random_id("op"),
            program: program.name.into(),
            version: program.version,
            state: OperationState::Queued,
            steps: program.steps.iter().map(|definition| step(definition.name)).collect(),
            error: None,
            created_at: now,
            updated_at: now,
            cursor: 0,
            failures: 0,
            irrevocable_from: if request.is_withdrawal {
                Some(0)
            } else {
                last_revocable.map(|index| index + 1)
            },
            cancelled: false,
            request,
        }
    }

    /// The name of the step that is running or being undone, or that ran last.
    pub fn phase(&self) -> &str {
        &self.steps[self.cursor].name
    }

    pub fn is_running(&self, step: &str) -> bool {
        self.state == OperationState::Running && self.phase() == step
    }

    pub fn is_irrevocable(&self) -> bool {
        self.irrevocable_from.is_some_and(|first| self.cursor >= first)
    }

    pub fn is_cancellable(&self) -> bool {
        matches!(self.task(), Some(Task::Run(_))) && !self.is_irrevocable()
    }

    /// Turns the operation back, to end as `cancelled`. Says whether that was possible.
    pub fn cancel(&mut self, reason: impl Into<String>) -> bool {
        let possible = self.abort(Failure::new("cancelled", reason));
        if possible {
            self.cancelled = true;
            // The step was interrupted. It did not fail.
            let step = self.edit().0;
            (step.state, step.error) = (StepState::Undoing, None);
        }
        possible
    }

    /// Turns the operation back, to end as `failed`. Says whether that was possible.
    pub fn abort(&mut self, failure: Failure) -> bool {
        let possible = self.is_cancellable();
        if possible {
            self.fail(failure);
        }
        possible
    }

    /// Ends the named step from outside, if it is the one running: for a step that waits for
    /// something that only the command's own handler can do.
    pub fn complete(&mut self, step: &str) -> bool {
        let possible = self.is_running(step);
        if possible {
            self.succeed();
        }
        possible
    }

    pub(crate) fn task(&self) -> Option<Task> {
        match self.state {
            OperationState::Queued | OperationState::Running | OperationState::RetryWait => {
                Some(Task::Run(self.cursor))
            }
            OperationState::Compensating => Some(Task::Undo(self.cursor)),
            OperationState::Succeeded | OperationState::Failed | OperationState::Cancelled => None,
        }
    }

    /// What followed `task`, however far the operation has got since. If it never got to `task`, as
    /// after a restore, this is its current one.
    #[cfg(any(test, feature = "temporal"))]
    pub(crate) fn task_after(&self, task: Task) -> Option<Task> {
        let furthest = self.steps.iter().rposition(|step| step.state != StepState::Pending).unwrap_or(0);
        let last_undo = match self.state {
            OperationState::Compensating => self.cursor,
            OperationState::Failed | OperationState::Cancelled if !self.is_irrevocable() => 0,
            _ => furthest + 1,
        };
        let mut path = (0..=furthest).map(Task::Run).chain((last_undo..=furthest).rev().map(Task::Undo));
        if path.any(|passed| passed == task) { path.next() } else { self.task() }
    }

    pub(crate) fn failures(&self) -> u32 {
        self.failures
    }

    /// Notes that a try at the current task starts.
    pub(crate) fn begin(&mut self) {
        let Some(task) = self.task() else { return };
        let (step, now) = self.edit();
        if let Task::Run(_) = task {
            step.state = StepState::Running;
            step.attempts += 1;
            step.started_at.get_or_insert(now);
            self.state = OperationState::Running;
        } else if step.state != StepState::Failed {
            step.state = StepState::Undoing;
        }
    }

    pub(crate) fn report(&mut self, detail: String) {
        self.edit().0.detail = Some(detail);
    }

    pub(crate) fn succeed(&mut self) {
        let Some(task) = self.task() else { return };
        let (step, now) = self.edit();
        step.detail = None;
        if let Task::Undo(_) = task {
            step.undo_error = None;
            // The step that caused the failure keeps saying so.
            if step.state != StepState::Failed {
                step.state = StepState::Undone;
            }
            return self.retreat();
        }
        (step.state, step.error, step.ended_at) = (StepState::Succeeded, None, Some(now));
        if self.cursor + 1 == self.steps.len() {
            self.state = OperationState::Succeeded;
        } else {
            self.move_to(self.cursor + 1);
        }
    }

    /// Notes a failed try, after which there will be another.
    pub(crate) fn retry(&mut self, failure: Failure) {
        let Some(task) = self.task() else { return };
        self.failures += 1;
        if let Task::Run(_) = task {
            self.edit().0.error = Some(failure);
            self.state = OperationState::RetryWait;
        } else {
            self.edit().0.undo_error = Some(failure);
        }
    }

    /// Gives up on the current task.
    pub(crate) fn fail(&mut self, failure: Failure) {
        let Some(task) = self.task() else { return };
        let (step, now) = self.edit();
        step.detail = None;
        if let Task::Undo(_) = task {
            (step.state, step.undo_error) = (StepState::UndoFailed, Some(failure));
            return self.retreat();
        }
        (step.state, step.error, step.ended_at) = (StepState::Failed, Some(failure.clone()), Some(now));
        self.error = Some(failure);
        if self.is_irrevocable() {
            self.state = OperationState::Failed;
        } else {
            self.state = OperationState::Compensating;
            self.move_to(self.cursor);
        }
    }

    fn retreat(&mut self) {
        if let Some(earlier) = self.cursor.checked_sub(1) {
            return self.move_to(earlier);
        }
        let left_behind: Vec<_> = self
            .steps
            .iter()
            .filter(|step| step.state == StepState::UndoFailed)
            .map(|step| step.name.as_str())
            .collect();
        if let (Some(error), false) = (&mut self.error, left_behind.is_empty()) {
            error.message += &format!("; and these steps could not be undone: {}", left_behind.join(", "));
        }
        let clean_cancel = self.cancelled && left_behind.is_empty();
        self.state = if clean_cancel { OperationState::Cancelled } else { OperationState::Failed };
        // An ended operation's phase is where it stopped going forward.
        self.cursor = self.steps.iter().rposition(|step| step.state != StepState::Pending).unwrap_or(0);
    }

    fn move_to(&mut self, cursor: usize) {
        (self.cursor, self.failures) = (cursor, 0);
        self.begin();
    }

    fn edit(&mut self) -> (&mut Step, Time) {
        self.updated_at = Time::now().max(self.updated_at + Duration::from_millis(1));
        (&mut self.steps[self.cursor], Time::now())
    }
}
