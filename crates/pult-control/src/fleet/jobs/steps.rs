//! A job's task: one step that sends units and gathers their outcomes, and its undo, which stops them.

use pult_api::fleet::run::{JobResult, JobState, JobStatus, ResultStatus};
use pult_engine::{Program, Step, StepError, StepResult};
use pult_store::{Transaction, Wake};

use super::Job;
use super::driver::Driver;
use crate::error::Result;
use crate::fleet::{tasks, units};
use crate::model::programs::Attempt;
use crate::model::{Typed, find, save};
use crate::plane::Plane;

pub fn program() -> Program<Plane> {
    Program { name: "job", version: 1, steps: vec![Step::new("running", run).undone_by(stop)] }
}

async fn run(attempt: Attempt) -> StepResult {
    let job = Driver::new(&attempt).drive().await?;
    match job.state.status {
        JobStatus::Succeeded => Ok(()),
        _ => {
            Err(StepError::fail("job_failed", blame(&job.state, |status| status != ResultStatus::Succeeded)))
        }
    }
}

async fn stop(attempt: Attempt) -> StepResult {
    let mut tx = attempt.write().await?;
    let Some(job) = find::<Job>(&mut tx, attempt.resource()).await? else { return Ok(()) };
    begin_to_stop(&mut tx, job).await?;
    tx.commit().await?;
    let job = Driver::new(&attempt).drive().await?;
    if job.private.is_cancelled && job.state.status == JobStatus::Failed {
        return Err(StepError::fail(
            "stop_unconfirmed",
            blame(&job.state, |status| status == ResultStatus::Lost),
        ));
    }
    Ok(())
}

pub async fn begin_to_stop(tx: &mut Transaction, mut job: Typed<Job>) -> Result<()> {
    if job.state.status != JobStatus::Running {
        return Ok(());
    }
    tasks::stop_work(tx, &job.state.operation_id).await?;
    (job.state.status, job.private.is_cancelled) = (JobStatus::Cancelling, true);
    save::<Job>(tx, &job).await
}

/// For a deletion, which has cancelled the job's task.
pub async fn clear(attempt: &Attempt, job: &Typed<Job>) -> StepResult {
    let (store, task) = (&attempt.app.store, &job.state.operation_id);
    let mut wakes = store.subscribe();
    loop {
        let journal = pult_engine::load(&mut store.read().await?, task).await?;
        if journal.is_none_or(|journal| journal.state.has_ended()) {
            break;
        }
        wakes.wait(|wake| matches!(wake, Wake::Operation(id) if id == task)).await;
    }
    let mut tx = attempt.write().await?;
    units::forget(&mut tx, task).await?;
    Ok(tx.commit().await?)
}

/// The summary, and the first few machines that went wrong.
fn blame(state: &JobState, is_wrong: fn(ResultStatus) -> bool) -> String {
    let name = |result: &JobResult| match (result.exit_code, result.status, &result.detail) {
        (Some(code), ..) => format!("{} exited with {code}", result.machine_id),
        (_, ResultStatus::Refused, Some(detail)) => detail.clone(),
        (_, status, _) => format!("{}: {}", result.machine_id, status.name().replace('_', " ")),
    };
    let named: Vec<_> = state.results.iter().filter(|it| is_wrong(it.status)).take(3).map(name).collect();
    format!("{} ({})", state.summary, named.join("; "))
}
