//! Keeping published agents running, and their gates true.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt as _, stream};
use pult_api::time::Time;
use pult_flow::Engine;
use pult_store::{Address, Wake};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};

use super::Agent;
use super::deployment::{Deployment, Stage};
use super::gates::{Gate, Observation, Verdict};
use super::runtime::{Progress, START_POLL};
use super::workload::Workload;
use crate::error::Result;
use crate::model::{Typed, all, fetch, untyped};
use crate::plane::Plane;
use crate::replicas::{Demand, is_withdrawn, unconfirmed};

const ROUND: Duration = Duration::from_secs(5);
const SUSPENSION_ROUND: Duration = Duration::from_secs(2);
const AFTER_A_FAILED_START: Duration = Duration::from_secs(2);
/// Keeps a workload that dies at once from being started in a tight loop.
const REST: Duration = Duration::from_millis(200);
/// Reading a flow again is the one costly observation, and its answer changes only with a release.
const SOURCE_ROUND: Duration = Duration::from_secs(300);
const AT_ONCE: usize = 16;

/// Restarts and observes the workloads that take calls, each by itself, so that a slow start holds up
/// no other. One that is suspended is left as it is until somebody asks for a revalidation, and one that
/// no agent names until a recovery.
pub async fn watch_over(plane: &Plane) {
    let (busy, (due, mut queue)) = (parking_lot::Mutex::new(HashSet::new()), mpsc::unbounded_channel());
    let rounds = async {
        loop {
            for (agent, name) in selected(plane).await {
                if busy.lock().insert(name.clone()) {
                    let _ = due.send((agent, name));
                }
            }
            sleep(REST).await;
            let _ = tokio::time::timeout(ROUND, plane.runtime.attention.notified()).await;
        }
    };
    let tending = async {
        let mut open = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some((agent, name)) = queue.recv(), if open.len() < AT_ONCE => open.push(take_turn(plane, agent, name)),
                Some(name) = open.next() => drop(busy.lock().take(&name)),
            }
        }
    };
    let suspending = async {
        loop {
            // An error has been logged where it arose, and the next round tries again.
            let _ = confirm_suspensions(plane).await;
            sleep(SUSPENSION_ROUND).await;
        }
    };
    tokio::join!(rounds, tending, suspending, plane.runtime.follow());
}

async fn take_turn(plane: &Plane, agent: Address, name: String) -> String {
    look_after(plane, &agent, &name).await;
    // One that has just failed to start would fail again.
    if plane.runtime.address(&name).unwrap_or_default().is_none() {
        sleep(AFTER_A_FAILED_START).await;
    }
    name
}

/// Brings back the native workloads, which start at once. Those on lfx are left to the watch.
pub async fn restore(plane: &Plane) {
    // Pods have gone on without the server.
    if plane.runtime.processes().is_none() {
        return;
    }
    let restore_one = |(agent, name): (Address, String)| async move {
        if Workload::load(plane, &agent, &name)
            .await
            .is_ok_and(|it| it.version.private.engine == Engine::Native)
        {
            look_after(plane, &agent, &name).await;
        }
    };
    stream::iter(selected(plane).await).for_each_concurrent(AT_ONCE, restore_one).await;
}

async fn selected(plane: &Plane) -> Vec<(Address, String)> {
    let agents = all_agents(plane).await.unwrap_or_default();
    agents
        .iter()
        .filter_map(|agent| Some((agent.address.clone(), agent.private.selected()?.name.clone())))
        .collect()
}

async fn look_after(plane: &Plane, agent: &Address, name: &str) {
    log_failure(agent, tend(plane, agent, name).await.map(drop));
}

pub(super) fn log_failure(agent: &Address, outcome: Result<()>) {
    // A conflict means that a job has taken the deployment over.
    if let Err(error) = outcome
        && error.0.status != 409
    {
        tracing::warn!("cannot observe {agent}: {}", error.0.detail);
    }
}

/// An agent is `degraded` until no registry can route to it any more, and only then `suspended`.
pub(super) async fn confirm_suspensions(plane: &Plane) -> Result<()> {
    let is_unconfirmed = |deployment: &Deployment| deployment.suspended && !deployment.withheld;
    for agent in
        all_agents(plane).await?.iter().filter(|agent| agent.private.serving().is_some_and(is_unconfirmed))
    {
        await_registries(plane, &agent.address).await?;
        let mut tx = plane.store.write().await?;
        if is_withdrawn(&mut tx, &agent.address).await? {
            let mut agent = fetch::<Agent>(&mut tx, &agent.address).await?;
            for deployment in &mut agent.private.deployments {
                deployment.withheld = deployment.suspended;
            }
            Agent::save_publication(&mut tx, &mut agent).await?;
            tx.commit().await?;
        }
    }
    Ok(())
}

pub async fn all_agents(plane: &Plane) -> Result<Vec<Typed<Agent>>> {
    all::<Agent>(&mut plane.store.read().await?).await
}

/// Tends a workload until it has started or failed to. Gives what it still waits for when the time is up.
pub async fn restart(plane: &Plane, agent: &Address, name: &str) -> Result<Option<String>> {
    let deadline = Instant::now() + plane.runtime.start_timeout();
    loop {
        let awaited = tend(plane, agent, name).await?;
        if awaited.is_none() || Instant::now() >= deadline {
            return Ok(awaited);
        }
        sleep(START_POLL).await;
    }
}

/// Gives what the workload's start waits for, if that is still under way.
async fn tend(plane: &Plane, agent: &Address, name: &str) -> Result<Option<String>> {
    let mut workload = Workload::load(plane, agent, name).await?;
    let known_url = workload.deployment.url.clone();
    if workload.deployment.stage == Stage::Serving && workload.has_ended().await? {
        note(&workload, &[Gate::WorkloadReady.failed("the process has ended, and is being started again")])
            .await?;
    }
    let Progress { observations: applied, awaited } = workload.apply().await?;
    if workload.deployment.url != known_url {
        note(&workload, &applied).await?;
        await_registries(plane, agent).await?;
    }
    // Until its job has ended, the gates are the job's to observe.
    if workload.deployment.stage != Stage::Serving {
        return Ok(awaited);
    }
    let mut observations = Vec::new();
    let checked = workload.deployment.gates.observed_at(Gate::SourceIntact).unwrap_or_default();
    if Time::now().since(checked) >= SOURCE_ROUND {
        observations.extend(workload.observe_source().await?);
    }
    observations.extend(observe_the_rest(&workload).await?);
    observations.push(workload.observe_selection().await);
    // The runtime knows more than a probe, so its word is the last. A gate on trust keeps its reading
    // when its observer is away, and the reason goes to one on health.
    observations.extend(applied.into_iter().map(|seen| match seen.verdict {
        Verdict::Unknown => Gate::WorkloadReady.failed(seen.detail),
        Verdict::Passed | Verdict::Failed => seen,
    }));
    note(&workload, &observations).await.map(|()| awaited)
}

pub(super) async fn observe_the_rest(workload: &Workload<'_>) -> Result<Vec<Observation>> {
    let mut observations = vec![workload.observe_version(), workload.observe_identity().await?];
    observations.extend(workload.observe_gateway().await?);
    observations.extend(workload.observe_runtime().await);
    observations.extend(workload.observe_route().await);
    Ok(observations)
}

/// Gives the registries a moment to learn the route as it is now.
async fn await_registries(plane: &Plane, agent: &Address) -> Result<()> {
    let (mut wakes, deadline) = (plane.store.subscribe(), Instant::now() + Duration::from_secs(2));
    while Instant::now() < deadline
        && !unconfirmed(&mut plane.store.read().await?, agent, Demand::grant()).await?.is_empty()
    {
        let _ = timeout_at(deadline, wakes.wait(|wake| matches!(wake, Wake::Collection(_)))).await;
    }
    Ok(())
}

/// Stores observations, unless a job or another process has taken over since they were made.
async fn note(workload: &Workload<'_>, observations: &[Observation]) -> Result<()> {
    let mut tx = workload.plane.store.write().await?;
    let address = workload.plane.runtime.address(&workload.deployment.name).unwrap_or_default();
    if address.is_some() && address != workload.deployment.url {
        return Ok(());
    }
    let mut agent = fetch::<Agent>(&mut tx, &workload.agent).await?;
    let Some(deployment) = agent
        .private
        .named_mut(&workload.deployment.name)
        .filter(|it| matches!(it.stage, Stage::Selecting | Stage::Serving))
    else {
        return Ok(());
    };
    let news =
        |it: &Deployment| (it.url.clone(), it.gates.all_passed(), it.gates.failed().collect::<Vec<_>>());
    let before = news(deployment);
    deployment.url.clone_from(&workload.deployment.url);
    deployment.observe(observations);
    if before == news(deployment) {
        tx.touch(&untyped::<Agent>(&agent)?).await?;
    } else {
        Agent::save_publication(&mut tx, &mut agent).await?;
    }
    Ok(tx.commit().await?)
}
