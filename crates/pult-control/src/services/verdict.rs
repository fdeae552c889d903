//! Holding a command's operation until the cluster has confirmed the service, or has failed to.

use std::time::{Duration, Instant};

use pult_api::resource::{DEFAULT_NAMESPACE, Phase, wire_name};
use pult_engine::{StepError, StepResult};
use pult_store::{Reader, Record, Wake};

use super::catalog::Catalog;

use super::state::Status;
use super::{ServiceConfig, ServicePatch};
use crate::agents::Secret;
use crate::error::Result;
use crate::model::programs::{Attempt, Change};
use crate::model::{Kind as _, Typed, put};
use crate::plane::Plane;

pub enum Verdict {
    /// It is as its mode asks.
    Done,
    Underway(String),
    Failed {
        code: String,
        message: String,
    },
}

const DELETED: &str = "deleted";
/// A deletion has no way back, so at first trouble only holds it up.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(120);

/// How the service stands with its present config, patches and secrets.
pub async fn verdict(plane: &Plane, reader: &mut Reader, id: &str) -> Result<Verdict> {
    let catalog = Catalog::read(plane, reader).await?;
    let Some(service) = catalog.get(id).filter(|service| !service.is_deleting()) else {
        return Ok(Verdict::Failed {
            code: DELETED.into(),
            message: format!("the service {id} was deleted"),
        });
    };
    let (state, status) = (&service.config.state, service.status());
    let said = state.message.clone().filter(|_| status != Status::Pending);
    let message = format!("{id}: {}", said.unwrap_or_else(|| wire_name(&status)));
    Ok(match status {
        _ if status.is_trouble() => {
            Verdict::Failed { code: state.reason.clone().unwrap_or_default(), message }
        }
        _ if status.is_underway() => Verdict::Underway(message),
        _ => Verdict::Done,
    })
}

async fn verdict_on_removal(plane: &Plane, reader: &mut Reader, id: &str) -> Result<Verdict> {
    let catalog = Catalog::read(plane, reader).await?;
    Ok(match catalog.get(id).filter(|service| service.is_deleting()) {
        Some(service) if !matches!(service.status(), Status::Absent | Status::NoCluster) => {
            let said = service.config.state.message.clone();
            let message = format!("{id}: {}", said.unwrap_or_else(|| wire_name(&service.status())));
            if service.status().is_trouble() {
                Verdict::Failed { code: service.config.state.reason.clone().unwrap_or_default(), message }
            } else {
                Verdict::Underway(message)
            }
        }
        _ => Verdict::Done,
    })
}

/// helm's timeouts bound this wait. The step's tries are left for faults of the store.
async fn wait(attempt: &Attempt, id: &str, is_removal: bool) -> StepResult {
    let (plane, mut reported) = (&attempt.app, String::new());
    let (mut wakes, began) = (plane.store.subscribe(), Instant::now());
    loop {
        let mut reader = plane.store.read().await?;
        let verdict = if is_removal {
            match verdict_on_removal(plane, &mut reader, id).await? {
                Verdict::Failed { message, .. } if began.elapsed() < REMOVAL_PATIENCE => {
                    Verdict::Underway(message)
                }
                verdict => verdict,
            }
        } else {
            verdict(plane, &mut reader, id).await?
        };
        // The verdict is on the resource as it is now, and the cluster may never have seen this revision.
        let current = reader.get(attempt.resource()).await?.filter(|record| !record.phase.is_leaving());
        if let (Ok(Change { revision }), Some(current), Some(_)) =
            (attempt.input(), current, &plane.settings.services.helm)
            && current.revision != revision
            && current.address.collection != Secret::ABOUT.collection
        {
            let message = format!("revision {} came before this one was confirmed", current.revision);
            return Err(StepError::fail("superseded", message));
        }
        drop(reader);
        match verdict {
            Verdict::Done => return Ok(()),
            Verdict::Failed { code, message } => return Err(StepError::fail(&code, message)),
            Verdict::Underway(detail) if detail != reported => {
                attempt.report(&detail).await?;
                reported = detail;
            }
            Verdict::Underway(_) => {}
        }
        wakes
            .wait(|wake| matches!(wake, Wake::Collection(name) if name == ServiceConfig::ABOUT.collection))
            .await;
    }
}

/// Whether the operation is the record's deletion, which alone has no input. An earlier one may still be open.
pub fn is_deletion(attempt: &Attempt, phase: Phase) -> bool {
    phase.is_leaving() && attempt.input::<()>().is_ok()
}

pub async fn await_config(attempt: &Attempt, config: &Typed<ServiceConfig>) -> StepResult {
    wait(attempt, &config.address.id, is_deletion(attempt, config.phase)).await
}

pub async fn await_patch(attempt: &Attempt, patch: &Typed<ServicePatch>) -> StepResult {
    match wait(attempt, &patch.spec.service_config_id, false).await {
        Err(StepError::Fail(failure)) if is_deletion(attempt, patch.phase) => {
            if failure.code == DELETED {
                return Ok(());
            }
            // It counts no longer, and no later step would remove it.
            let mut tx = attempt.write().await?;
            let is_deleting = tx.get(&patch.address).await?.is_some_and(|it| it.phase == Phase::Deleting);
            if is_deleting && tx.children(&patch.address).await?.is_empty() {
                tx.remove(&patch.address).await?;
            }
            tx.commit().await?;
            Err(StepError::fail(&failure.code, format!("the patch is gone, but {}", failure.message)))
        }
        outcome => outcome,
    }
}

/// A secret's new value is confirmed once each service that uses it has taken it. If one cannot, the
/// value still stands: others have it by then, and the old one may have leaked.
pub async fn await_users_of(attempt: &Attempt, secret: &Typed<Secret>) -> StepResult {
    let (plane, address, mut failures) = (&attempt.app, &secret.address, Vec::new());
    if address.namespace != DEFAULT_NAMESPACE {
        return Ok(());
    }
    let catalog = Catalog::read(plane, &mut plane.store.read().await?).await?;
    for service in catalog.services() {
        if service.uses_secret(&address.id) && !service.is_leaving() {
            match wait(attempt, service.id(), false).await {
                Err(StepError::Fail(failure)) => failures.push(failure.message),
                outcome => outcome?,
            }
        }
    }
    match super::await_profiles_using(attempt, address).await {
        Err(StepError::Fail(failure)) => failures.push(failure.message),
        outcome => outcome?,
    }
    if failures.is_empty() {
        return Ok(());
    }
    let mut tx = attempt.write().await?;
    if let Some(record) = tx.get(address).await?.filter(|record| record.revision == secret.revision) {
        put(&mut tx, Record { previous: None, ..record }).await?;
    }
    tx.commit().await?;
    Err(StepError::fail("service_not_updated", format!("the value is stored, but {}", failures.join("; "))))
}
