//! Sending a command, and seeing its operation through without holding up other resources.

use pult_api::operation::{Operation, OperationState, StepState};
use pult_api::resource::Accepted;
use pult_client::{Command, Link};

use super::Target;
use crate::frame::NotReady;

/// Most operations end within this many seconds. A later pass finds the others.
const WAIT: &str = "2";

/// Succeeds only if the operation has.
pub async fn run(target: &Target, command: &Command) -> Result<(), NotReady> {
    let accepted: Accepted = target.api.command(command).await.map_err(|error| match error.problem() {
        Some(problem) if problem.code == "in_use" => NotReady::waiting("InUse", &problem.detail),
        Some(problem) if problem.status == 412 || problem.code == "already_exists" => {
            NotReady::waiting("Changing", format!("{} keeps changing", target.address()))
        }
        _ => error.into(),
    })?;
    let link = Link::given(&accepted.operation_link).with("wait", WAIT);
    let operation: Operation = target.api.get(&link).await?;
    match operation.state {
        OperationState::Succeeded => Ok(()),
        state if state.has_ended() => {
            let cause = operation.error.map_or_else(|| "it was cancelled".into(), |error| error.message);
            Err(NotReady::failed("OperationFailed", format!("{} failed: {cause}", operation.type_name)))
        }
        _ => Err(underway(&operation)),
    }
}

/// Asks the Platform, so that it also holds for a command whose answer was lost.
pub async fn require_ended(target: &Target) -> Result<(), NotReady> {
    let link = Link::to("operations").with("resource", target.address().as_str());
    // A withdrawal can outlast the operations that follow it.
    let latest = target.api.list_at_most::<Operation>(&link, 20).await?.items;
    latest.iter().find(|operation| !operation.state.has_ended()).map_or(Ok(()), |open| Err(underway(open)))
}

fn underway(operation: &Operation) -> NotReady {
    let running = operation.steps.iter().find(|step| step.state == StepState::Running);
    let detail = running.and_then(|step| step.detail.as_deref()).unwrap_or(&operation.phase);
    NotReady::waiting("Confirming", format!("{} ({}): {detail}", operation.type_name, operation.id))
}
