//! Observing an agent's gates anew, and giving a suspended one its route back.

use pult_engine::{Program, Step, StepError, StepResult};

use super::Agent;
use super::gates::Gate;
use super::publish::{pass, running};
use super::watch::observe_the_rest;
use super::workload::{Workload, edit};
use crate::model::fetch;
use crate::model::programs::Attempt;
use crate::plane::Plane;
use crate::replicas::{Demand, confirm};

pub fn program() -> Program<Plane> {
    let steps =
        vec![Step::new("observing_gates", observe_again), Step::new("restoring_route", restore_route)];
    Program { name: "revalidate", version: 1, steps }
}

async fn serving(attempt: &Attempt) -> StepResult<Workload<'_>> {
    let agent = fetch::<Agent>(&mut attempt.app.store.read().await?, attempt.resource()).await?;
    let serving = agent
        .private
        .serving()
        .ok_or_else(|| StepError::fail("not_published", "the agent is no longer published"))?;
    running(attempt, &serving.name).await
}

async fn observe_again(attempt: Attempt) -> StepResult {
    let workload = serving(&attempt).await?;
    let mut observations = workload.observe_source().await?;
    observations.extend(observe_the_rest(&workload).await?);
    // Trust decides. Bad health is recorded, and leaves the agent degraded.
    let (trust, health): (Vec<_>, Vec<_>) =
        observations.into_iter().partition(|seen| seen.gate.is_on_trust());
    let name = &workload.deployment.name;
    edit(&attempt, |publication| {
        publication.named_mut(name).into_iter().for_each(|serving| serving.observe(&health))
    })
    .await?;
    pass(&attempt, &workload, &trust).await
}

async fn restore_route(attempt: Attempt) -> StepResult {
    let mut workload = serving(&attempt).await?;
    let unseen = Gate::VersionSelected.unknown("the route is being restored");
    edit(&attempt, |publication| {
        if let Some(serving) =
            publication.named_mut(&workload.deployment.name).filter(|serving| serving.suspended)
        {
            (serving.suspended, serving.withheld) = (false, false);
            serving.observe(&[unseen]);
        }
    })
    .await?;
    workload.deployment.suspended = false;
    confirm(&attempt, attempt.resource(), Demand::grant()).await?;
    pass(&attempt, &workload, &[workload.observe_selection().await]).await
}
