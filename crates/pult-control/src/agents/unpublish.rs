//! The unpublish job. Its command has already taken the route out of the snapshot.

use std::time::Duration;

use futures_util::future::join_all;
use pult_engine::{Program, Step, StepResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::runtime::EXIT_TIME;
use super::workload;
use crate::model::programs::Attempt;
use crate::plane::Plane;
use crate::replicas::{Demand, confirm};

const CUT_OFF_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    UserRequested,
    SecurityResponse,
    SourceRetired,
    Operational,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Unpublish {
    pub reason_code: Reason,
    pub deployments: Vec<String>,
}

pub fn program() -> Program<Plane> {
    let steps = vec![
        Step::new("withdrawing_route", cut_off),
        Step::new("awaiting_registry_withheld", await_registries),
        Step::new("revoking_credential", revoke_keys),
        Step::new("deleting_workload", delete_workloads),
    ];
    Program { name: "unpublish", version: 1, steps }
}

/// In an emergency the workloads end now, since a registry that is out of touch still routes to them.
async fn cut_off(attempt: Attempt) -> StepResult {
    let (plane, Unpublish { reason_code, deployments }) = (&attempt.app, attempt.input()?);
    if reason_code != Reason::SecurityResponse || deployments.is_empty() {
        return Ok(());
    }
    super::home::require_leader(plane)?;
    if let Some(processes) = plane.runtime.processes() {
        for name in &deployments {
            processes.folder(name).kill();
            workload::remove(plane, name, Duration::ZERO).await?;
        }
    } else {
        // A cluster that is away must not hold up the confirmations. The last step insists.
        let removals = deployments.iter().map(|name| workload::remove(plane, name, Duration::ZERO));
        let _ = tokio::time::timeout(CUT_OFF_TIME, join_all(removals)).await;
    }
    Ok(())
}

async fn await_registries(attempt: Attempt) -> StepResult {
    confirm(&attempt, attempt.resource(), Demand::Withdrawal).await?;
    let Unpublish { reason_code, deployments } = attempt.input()?;
    if reason_code != Reason::SecurityResponse {
        for name in deployments {
            workload::drain(&attempt.app, &name).await?;
        }
    }
    Ok(())
}

async fn revoke_keys(attempt: Attempt) -> StepResult {
    for name in attempt.input::<Unpublish>()?.deployments {
        workload::withdraw_key(&attempt, &name).await?;
    }
    Ok(())
}

async fn delete_workloads(attempt: Attempt) -> StepResult {
    for name in attempt.input::<Unpublish>()?.deployments {
        workload::remove(&attempt.app, &name, EXIT_TIME).await?;
        workload::forget(&attempt, &name).await?;
    }
    Ok(())
}
