//! The publish job. The candidate is built beside the active version, which is not touched until
//! callers are seen to reach the candidate.

use std::time::Duration;

use pult_api::resource::wire_name;
use pult_api::secret::Sha256;
use pult_api::snapshot::{EntryId, Table};
use pult_engine::{Program, Step, StepError, StepResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::Version;
use super::deployment::{Deployment, Identity, Stage};
use super::gates::{Gates, Observation, Verdict};
use super::runtime::{EXIT_TIME, Progress, START_POLL, UNAVAILABLE};
use super::workload::{self, Workload, edit};
use crate::model::fetch;
use crate::model::programs::{Attempt, verify};
use crate::plane::Plane;
use crate::replicas::{Demand, confirm};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Publish {
    pub version: String,
}

pub fn program() -> Program<Plane> {
    let steps = vec![
        Step::new("accepted", add_candidate).undone_by(forget_candidate),
        Step::new("validating_source", validate_source),
        Step::new("allocating_identity", allocate_identity),
        Step::new("freezing_version", freeze_version),
        Step::new("provisioning_candidate_credential", provision_key).undone_by(withdraw_key),
        Step::new("rendering_candidate", render).undone_by(remove_workload),
        Step::new("applying_candidate", apply).undone_by(unroute),
        Step::new("verifying_workload", verify_workload),
        Step::new("verifying_route", verify_route),
        Step::new("selecting_candidate", select).undone_by(unselect).point_of_no_return(),
        Step::new("completed", retire_replaced),
    ];
    Program { name: "publish", version: 1, steps }
}

fn name(attempt: &Attempt) -> String {
    Deployment::name_for(&attempt.resource().id, attempt.operation_id())
}

async fn candidate(attempt: &Attempt) -> StepResult<Workload<'_>> {
    super::home::require_reach(&attempt.app)?;
    Ok(Workload::load(&attempt.app, attempt.resource(), &name(attempt)).await?)
}

async fn edit_candidate(attempt: &Attempt, change: impl FnOnce(&mut Deployment)) -> StepResult {
    edit(attempt, |publication| publication.named_mut(&name(attempt)).into_iter().next().map_or((), change))
        .await
}

async fn record(attempt: &Attempt, workload: &Workload<'_>, observations: &[Observation]) -> StepResult {
    edit(attempt, |publication| {
        if let Some(deployment) = publication.named_mut(&workload.deployment.name) {
            deployment.url.clone_from(&workload.deployment.url);
            deployment.observe(observations);
        }
    })
    .await
}

/// Records what was seen, and lets the job go on only if all of it passed.
pub async fn pass(attempt: &Attempt, workload: &Workload<'_>, observations: &[Observation]) -> StepResult {
    record(attempt, workload, observations).await?;
    let is_final = |seen: &&Observation| seen.verdict == Verdict::Failed && seen.gate.is_on_trust();
    let message = |seen: &Observation| format!("{}: {}", wire_name(&seen.gate), seen.detail);
    match (
        observations.iter().find(is_final),
        observations.iter().find(|seen| seen.verdict != Verdict::Passed),
    ) {
        (Some(seen), _) => Err(StepError::fail("gate_failed", message(seen))),
        (None, Some(seen)) => Err(StepError::retry("gate_failed", message(seen))),
        (None, None) => Ok(()),
    }
}

/// The workload, running and known to the registries. A crash may have come between any two steps.
pub async fn running<'a>(attempt: &'a Attempt, name: &str) -> StepResult<Workload<'a>> {
    let mut workload = Workload::load(&attempt.app, attempt.resource(), name).await?;
    let (began, timeout, mut reported) = (Instant::now(), attempt.app.runtime.start_timeout(), String::new());
    let observations = loop {
        let Progress { observations, awaited } = workload.apply().await?;
        let Some(awaited) = awaited else { break observations };
        if began.elapsed() >= timeout {
            let message = format!("workload_ready: not after {timeout:?}; {awaited}");
            return Err(StepError::fail("gate_failed", message));
        }
        if awaited != reported {
            record(attempt, &workload, &observations).await?;
            attempt.report(&awaited).await?;
            reported = awaited;
        }
        sleep(START_POLL).await;
    };
    pass(attempt, &workload, &observations).await?;
    confirm(attempt, attempt.resource(), Demand::grant()).await?;
    Ok(workload)
}

async fn add_candidate(attempt: Attempt) -> StepResult {
    let Publish { version } = attempt.input()?;
    let stored = fetch::<Version>(
        &mut attempt.app.store.read().await?,
        &Version::address(attempt.resource(), &version),
    )
    .await?;
    let deployment = Deployment {
        name: name(&attempt),
        version,
        source_id: stored.spec.source_id,
        secret_ids: stored.private.secret_ids,
        digest: None,
        stage: Stage::Candidate,
        replaces: None,
        url: None,
        suspended: false,
        withheld: false,
        gates: Gates::new(stored.private.llm_required),
    };
    edit(&attempt, |publication| {
        if publication.named(&deployment.name).is_none() {
            publication.deployments.push(deployment);
        }
    })
    .await
}

async fn forget_candidate(attempt: Attempt) -> StepResult {
    workload::forget(&attempt, &name(&attempt)).await
}

async fn validate_source(attempt: Attempt) -> StepResult {
    let candidate = candidate(&attempt).await?;
    pass(&attempt, &candidate, &candidate.observe_source().await?).await
}

async fn allocate_identity(attempt: Attempt) -> StepResult {
    let (plane, id) = (&attempt.app, &attempt.resource().id);
    let identity = Identity {
        encrypted_route_secret: plane
            .vault
            .encrypt(&EntryId { table: Table::Agent, id: id.clone() }, &workload::route_secret(plane, id))?,
        probe: Sha256::of_secret(&workload::probe_secret(plane, id)),
    };
    edit(&attempt, |publication| publication.identity = publication.identity.take().or(Some(identity)))
        .await?;
    let candidate = candidate(&attempt).await?;
    pass(&attempt, &candidate, &[candidate.observe_identity().await?]).await
}

async fn freeze_version(attempt: Attempt) -> StepResult {
    let digest = candidate(&attempt).await?.version.private.digest;
    edit_candidate(&attempt, |candidate| candidate.digest = Some(digest)).await?;
    let candidate = candidate(&attempt).await?;
    pass(&attempt, &candidate, &[candidate.observe_version()]).await
}

async fn provision_key(attempt: Attempt) -> StepResult {
    let candidate = candidate(&attempt).await?;
    if candidate.key().is_none() {
        return Ok(());
    }
    let mut tx = attempt.write().await?;
    candidate.create_key(&mut tx).await?;
    tx.commit().await?;
    verify(&attempt, &workload::key_address(attempt.resource(), &name(&attempt)), Demand::grant()).await?;
    pass(&attempt, &candidate, &candidate.observe_gateway().await?).await
}

async fn withdraw_key(attempt: Attempt) -> StepResult {
    workload::withdraw_key(&attempt, &name(&attempt)).await
}

async fn render(attempt: Attempt) -> StepResult {
    let candidate = candidate(&attempt).await?;
    let (launch, _turn) = (candidate.launch().await?, candidate.turn().await?);
    Ok(attempt.app.runtime.render(&launch).await?)
}

/// It has had callers if the undo began at its selection.
async fn remove_workload(attempt: Attempt) -> StepResult {
    let (plane, name) = (&attempt.app, name(&attempt));
    workload::drain(plane, &name).await?;
    let (began, timeout) = (Instant::now(), plane.runtime.start_timeout());
    // The next undos forget the candidate, so a cluster that is away gets as long as it does for a start.
    loop {
        let detail = match workload::remove(plane, &name, EXIT_TIME).await {
            Err(error) if error.0.code == UNAVAILABLE && !timeout.is_zero() => error.0.detail,
            outcome => return Ok(outcome?),
        };
        workload::withdraw_key(&attempt, &name).await?;
        if began.elapsed() >= timeout {
            return Err(StepError::fail(UNAVAILABLE, format!("{detail}; `pult recover` lists what is left")));
        }
        attempt.report(detail).await?;
        sleep(Duration::from_secs(1)).await;
    }
}

async fn apply(attempt: Attempt) -> StepResult {
    running(&attempt, &name(&attempt)).await.map(drop)
}

async fn unroute(attempt: Attempt) -> StepResult {
    edit_candidate(&attempt, |candidate| candidate.stage = Stage::Retiring).await
}

async fn verify_workload(attempt: Attempt) -> StepResult {
    let candidate = running(&attempt, &name(&attempt)).await?;
    pass(&attempt, &candidate, &candidate.observe_runtime().await).await
}

async fn verify_route(attempt: Attempt) -> StepResult {
    let candidate = running(&attempt, &name(&attempt)).await?;
    pass(&attempt, &candidate, &candidate.observe_route().await).await
}

async fn select(attempt: Attempt) -> StepResult {
    let name = name(&attempt);
    let candidate = running(&attempt, &name).await?;
    edit(&attempt, |publication| publication.select(&name)).await?;
    confirm(&attempt, attempt.resource(), Demand::grant()).await?;
    pass(&attempt, &candidate, &[candidate.observe_selection().await]).await
}

async fn unselect(attempt: Attempt) -> StepResult {
    edit(&attempt, |publication| publication.unselect(&name(&attempt))).await?;
    // Nobody has looked after the old workload since it was replaced.
    attempt.app.runtime.attention.notify_one();
    confirm(&attempt, attempt.resource(), Demand::Withdrawal).await.map(drop)
}

async fn retire_replaced(attempt: Attempt) -> StepResult {
    let (name, mut replaced) = (name(&attempt), None);
    edit(&attempt, |publication| {
        // An unpublish may have overtaken the job, and then removes both deployments itself.
        let Some(selected) =
            publication.named_mut(&name).filter(|selected| selected.stage != Stage::Retiring)
        else {
            return;
        };
        selected.stage = Stage::Serving;
        replaced = selected.replaces.clone();
        let version = selected.version.clone();
        publication.remember_active(&version);
    })
    .await?;
    let Some(replaced) = replaced else { return Ok(()) };
    confirm(&attempt, attempt.resource(), Demand::Withdrawal).await?;
    workload::drain(&attempt.app, &replaced).await?;
    // First, since a pod on a node that is out of touch cannot be removed.
    workload::withdraw_key(&attempt, &replaced).await?;
    workload::remove(&attempt.app, &replaced, EXIT_TIME).await?;
    workload::forget(&attempt, &replaced).await
}
