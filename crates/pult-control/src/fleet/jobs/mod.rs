//! Jobs: a command or a playbook on many machines. A job's creation is its task, and ends when it does.

mod content;
mod cursor;
mod driver;
mod logs;
mod progress;
mod spec;
mod steps;
#[cfg(test)]
mod tests;

use futures_util::future::BoxFuture;
use pult_api::fleet::run::{HubContent, JobResult, JobState};
use pult_api::resource::Phase;
use pult_engine::{Program, StepResult};
use pult_store::{Address, Transaction};
use serde::{Deserialize, Serialize};

pub use self::logs::{PIECE_BYTES, Piece};
use self::spec::{JobSpec, MOST_MACHINES};
use super::machines::{self, Machine};
use super::units;
use crate::auth::Right;
use crate::automation::hub::Artifact;
use crate::error::{Error, Findings, Result};
use crate::http::{Command, Endpoint};
use crate::model::programs::Attempt;
use crate::model::{About, Kind, Nothing, Reference, Scope, Started, Typed, Writer, fetch, find, save};
use crate::plane::Plane;

pub struct Job;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct JobPrivate {
    /// The store's, when the job was made. After a restore, what waits here may have run already.
    epoch: u64,
    is_cancelled: bool,
    content: HubContent,
}

impl Kind for Job {
    const ABOUT: About = About {
        changeable: false,
        confidential: &["environment", "variables"],
        refers: &[
            ("machineIds", &["machines"]),
            ("playbookArtifactId", &["artifacts"]),
            ("collectionArtifactIds", &["artifacts"]),
        ],
        columns: &[("MACHINES", "/state/summary"), ("COMMAND", "/command")],
        ..About::new("Job", "jobs", "job", Scope::Installation)
    };
    const BRIEFS_WHILE_DISABLED: bool = true;

    type Spec = JobSpec;
    type State = JobState;
    type Private = JobPrivate;
    type Derived = Nothing;

    fn validate(job: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        job.spec.validate(findings);
    }

    fn references(job: &Typed<Self>) -> Vec<Reference> {
        // They are checked once, and not gathered again at each step of the job's progress.
        let unchecked = job.spec.machine_ids.as_deref().filter(|_| job.state.results.is_empty());
        let playbook = job
            .spec
            .playbook_artifact_id
            .iter()
            .map(|id| Reference::to::<Artifact>("playbookArtifactId", id));
        Reference::to_each::<Machine>("machineIds", unchecked.unwrap_or_default())
            .chain(playbook)
            .chain(Reference::to_each::<Artifact>("collectionArtifactIds", &job.spec.collection_artifact_ids))
            .collect()
    }

    fn is_user(_: &Typed<Self>) -> bool {
        false
    }

    fn creation_program() -> Option<Program<Plane>> {
        Some(steps::program())
    }

    fn accompany<'a>(
        writer: &'a mut Writer,
        job: &'a Typed<Self>,
        is_new: bool,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(
            async move { if is_new { choose_machines(&mut writer.tx, &job.address).await } else { Ok(()) } },
        )
    }

    fn brief<'a>(attempt: &'a Attempt, job: &'a Typed<Self>) -> BoxFuture<'a, StepResult> {
        Box::pin(async move {
            if job.phase == Phase::Deleting { steps::clear(attempt, job).await } else { Ok(()) }
        })
    }

    fn endpoints() -> Vec<Endpoint> {
        let cancel = Endpoint::command("POST /jobs/{id}:cancel", Right::ChangeInstallation, |command| {
            Box::pin(cancel(command))
        });
        vec![
            logs::endpoint(),
            cancel.summary("Stop a job on all of its machines. The operation is the job's own"),
        ]
    }
}

/// The unit of the machine at this place among the job's results.
fn unit_id(state: &JobState, index: usize) -> String {
    format!("{}-{index}", state.operation_id)
}

/// A job runs on the machines that match when it is accepted.
async fn choose_machines(tx: &mut Transaction, address: &Address) -> Result<()> {
    let mut job = fetch::<Job>(tx, address).await?;
    let (selector, ids) = (job.spec.selector.as_ref(), job.spec.machine_ids.as_deref().unwrap_or_default());
    let chosen: Vec<_> =
        machines::choose(tx, selector, ids).await?.into_iter().map(|it| it.address.id).collect();
    if chosen.is_empty() {
        return Err(Error::invalid("selector", machines::NO_MATCH));
    }
    if chosen.len() > MOST_MACHINES {
        return Err(Error::invalid("selector", format!("a job runs on at most {MOST_MACHINES} machines")));
    }
    let task = tx
        .open_operations(address)
        .await?
        .pop()
        .ok_or_else(|| Error::internal("a new job has no operation"))?;
    job.state.operation_id = pult_engine::parse(&task)?.id;
    tx.mark_as_task(&job.state.operation_id).await?;
    job.state.results =
        chosen.into_iter().map(|machine_id| JobResult { machine_id, ..JobResult::default() }).collect();
    job.state.summary = progress::summary(&job.state.results);
    job.private.content = content::take(tx, address, &job.spec).await?;
    job.private.epoch = tx.snapshot_head().await?.epoch;
    save::<Job>(tx, &job).await
}

async fn cancel(Command { request, writer }: &mut Command) -> Result<Started> {
    request.body_as::<Nothing>()?;
    let job = fetch::<Job>(&mut writer.tx, &request.address()?).await?;
    let (address, state) = (job.address.clone(), &job.state);
    let task = pult_engine::load(&mut writer.tx, &state.operation_id).await?;
    let Some(mut task) = task.filter(|task| !task.state.has_ended() && !state.status.has_ended()) else {
        return Err(Error::conflict("not_cancellable", format!("{address} has ended")));
    };
    // To ask again is to wait for the first cancel.
    if task.cancel(format!("cancelled by {}", request.caller.subject)) {
        pult_engine::save(&mut writer.tx, &task).await?;
        writer.audit("job.cancel", &task, None, None).await?;
        steps::begin_to_stop(&mut writer.tx, job).await?;
    }
    Ok(Started { address, operation_id: task.id, secret: None })
}

/// Removes a job that has ended, with its output. One that has children, or an open operation, stays.
pub async fn discard(tx: &mut Transaction, address: &Address) -> Result<()> {
    let Some(job) = find::<Job>(tx, address).await? else { return Ok(()) };
    if tx.open_operations(address).await?.is_empty() && tx.first_children(address, 1).await?.is_empty() {
        units::forget(tx, &job.state.operation_id).await?;
        tx.remove(address).await?;
    }
    Ok(())
}
