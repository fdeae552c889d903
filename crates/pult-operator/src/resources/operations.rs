//! Sending a command, and seeing its operation through without holding up other resources.

use std::time::Duration;

use pult_api::operation::{Operation, OperationState, StepState};
use pult_api::resource::Accepted;
use pult_api::time::Time;
use pult_client::{Command, Link};

use super::Target;
use crate::frame::NotReady;

/// Most operations end within this many seconds. A later pass finds the others.
const WAIT: &str = "2";

/// Succeeds only if the operation has.
pub async fn run(target: &Target, command: &Command) -> Result<(), NotReady> {
    let accepted: Accepted = target.api.command(command).await.map_err(|error| match error.problem() {
        Some(problem) if problem.code == "in_use" => NotReady::waiting("InUse", &problem.detail),
        Some(problem) if problem.status == 412 || problem.code == "already_exists" => target.changing(),
        _ => error.into(),
    })?;
    let link = Link::given(&accepted.operation_link).with("wait", WAIT);
    let operation: Operation = target.api.get(&link).await?;
    match operation.state {
        OperationState::Succeeded => Ok(()),
        state if state.has_ended() => Err(failure(&operation)),
        _ => Err(underway(&operation)),
    }
}

/// Asks the Platform, so that it also holds for a command whose answer was lost.
pub async fn require_ended(target: &Target) -> Result<(), NotReady> {
    // A withdrawal can outlast the operations that follow it.
    let latest = latest(target, 20).await?;
    latest.iter().find(|operation| !operation.state.has_ended()).map_or(Ok(()), |open| Err(underway(open)))
}

/// Fails with the latest operation's cause until `pause` after its failure, so that people get to see it.
pub async fn require_rested(target: &Target, pause: Duration) -> Result<(), NotReady> {
    let Some(last) = latest(target, 1).await?.pop() else { return Ok(()) };
    match last.state {
        OperationState::Compensating => Err(failure(&last)),
        OperationState::Failed | OperationState::Cancelled if last.updated_at + pause > Time::now() => {
            Err(failure(&last))
        }
        _ => Ok(()),
    }
}

async fn latest(target: &Target, count: usize) -> Result<Vec<Operation>, NotReady> {
    let link = Link::to("operations").with("resource", target.address().as_str());
    Ok(target.api.list_at_most(&link, count).await?.items)
}

fn failure(operation: &Operation) -> NotReady {
    let cause = operation.error.as_ref().map_or("it was cancelled", |error| &error.message);
    NotReady::failed("OperationFailed", format!("{} failed: {cause}", operation.type_name))
}

fn underway(operation: &Operation) -> NotReady {
    let running = operation.steps.iter().find(|step| step.state == StepState::Running);
    let detail = running.and_then(|step| step.detail.as_deref()).unwrap_or(&operation.phase);
    NotReady::waiting("Confirming", format!("{} ({}): {detail}", operation.type_name, operation.id))
}
