//! The recovery job. Each item is observed again before its repair, and once more after it.

use pult_api::recovery::{Classification, Part, RecoveryItem};
use pult_api::resource::wire_name;
use pult_engine::{Program, Step, StepError, StepResult};
use serde::{Deserialize, Serialize};

use super::{agent_named, inspect};
use crate::access::Key;
use crate::agents::deployment::Stage;
use crate::agents::runtime::EXIT_TIME;
use crate::agents::workload::{self, Workload};
use crate::agents::{Agent, watch};
use crate::model::programs::{Attempt, verify};
use crate::model::{fetch, find, save};
use crate::plane::Plane;
use crate::replicas::{Demand, confirm};

#[derive(Serialize, Deserialize)]
pub struct Confirmed {
    pub items: Vec<RecoveryItem>,
}

pub fn program() -> Program<Plane> {
    let steps = vec![
        Step::new("repairing_keys", |attempt| repair_all(attempt, Part::Key)),
        Step::new("repairing_routes", |attempt| repair_all(attempt, Part::Route)),
        Step::new("repairing_workloads", |attempt| repair_all(attempt, Part::Workload)),
    ];
    Program { name: "recover", version: 1, steps }
}

async fn repair_all(attempt: Attempt, part: Part) -> StepResult {
    crate::agents::home::require_leader(&attempt.app)?;
    for item in attempt.input::<Confirmed>()?.items.iter().filter(|item| item.part == part) {
        match fault_now(&attempt.app, item).await? {
            None => {}
            Some(now) if now.classification == item.classification => repair(&attempt, item).await?,
            Some(now) => {
                let message =
                    format!("{} is now {}; make a new preview", item.id, wire_name(&now.classification));
                return Err(StepError::fail("preview_stale", message));
            }
        }
        // Also where an earlier try made the change, and died before the replicas had it.
        await_replicas(&attempt, item).await?;
        if let Some(left) = fault_now(&attempt.app, item).await? {
            return Err(StepError::retry("not_repaired", format!("{}: {}", item.id, left.detail)));
        }
    }
    Ok(())
}

async fn fault_now(plane: &Plane, item: &RecoveryItem) -> StepResult<Option<RecoveryItem>> {
    let agent = agent_named(plane, item.agent_id.as_deref().unwrap_or_default()).await?;
    let items =
        inspect::inventory(plane, agent.as_slice(), item.classification == Classification::UnknownOrigin)
            .await?;
    Ok(items.into_iter().find(|now| now.id == item.id && now.classification != Classification::Consistent))
}

async fn repair(attempt: &Attempt, item: &RecoveryItem) -> StepResult {
    let (plane, is_unknown) = (&attempt.app, item.classification == Classification::UnknownOrigin);
    match (item.part, item.name.split_once('/')) {
        (Part::Workload, _) if is_unknown => {
            return Ok(workload::remove(plane, &item.name, EXIT_TIME).await?);
        }
        (Part::Key, Some((namespace, id))) => {
            let mut tx = attempt.write().await?;
            workload::revoke_key(&mut tx, &Key::address(namespace, id), id).await?;
            return Ok(tx.commit().await?);
        }
        _ => {}
    }
    let Some(agent) = agent_named(plane, item.agent_id.as_deref().unwrap_or_default()).await? else {
        return Ok(());
    };
    if item.part == Part::Route {
        let mut tx = attempt.write().await?;
        let current = fetch::<Agent>(&mut tx, &agent.address).await?;
        save::<Agent>(&mut tx, &current).await?;
        return Ok(tx.commit().await?);
    }
    let workload = Workload::load(plane, &agent.address, &item.name).await?;
    if item.part == Part::Workload {
        return repair_workload(&workload, item).await;
    }
    let mut tx = attempt.write().await?;
    // An unpublish may have revoked the key on purpose since it was observed.
    let publication = fetch::<Agent>(&mut tx, &agent.address).await?.private;
    let is_serving = publication.named(&item.name).is_some_and(|it| it.stage == Stage::Serving);
    if let Some(mut key) = workload.wanted_key().filter(|_| is_serving) {
        if let Some(stored) = find::<Key>(&mut tx, &key.address).await? {
            (key.revision, key.created_at) = (stored.revision + 1, stored.created_at);
        }
        save::<Key>(&mut tx, &key).await?;
    }
    Ok(tx.commit().await?)
}

async fn repair_workload(workload: &Workload<'_>, item: &RecoveryItem) -> StepResult {
    let (plane, is_suspended) = (workload.plane, workload.deployment.suspended);
    let (launch, turn) = (workload.launch().await?, workload.turn().await?);
    if is_suspended || plane.runtime.examine(&launch).await?.needs_reset {
        plane.runtime.reset(&item.name).await?;
    }
    drop(turn);
    // Only a revalidation starts what is suspended.
    if !is_suspended && let Some(awaited) = watch::restart(plane, &workload.agent, &item.name).await? {
        return Err(StepError::fail("not_repaired", format!("{}: {awaited}", item.id)));
    }
    Ok(())
}

/// What was wrong may have granted too much, so every replica must have the repair.
async fn await_replicas(attempt: &Attempt, item: &RecoveryItem) -> StepResult {
    let agent = agent_named(&attempt.app, item.agent_id.as_deref().unwrap_or_default()).await?;
    match (item.part, item.name.split_once('/'), agent) {
        (Part::Key, Some((namespace, id)), _) => {
            verify(attempt, &Key::address(namespace, id), Demand::Withdrawal).await
        }
        (Part::Key, None, Some(agent)) => {
            verify(attempt, &workload::key_address(&agent.address, &item.name), Demand::Withdrawal).await
        }
        (Part::Route, _, Some(agent)) => confirm(attempt, &agent.address, Demand::Withdrawal).await.map(drop),
        _ => Ok(()),
    }
}
