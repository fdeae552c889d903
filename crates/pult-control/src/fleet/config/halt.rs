//! The undo of a configure.

use std::time::Duration;

use pult_api::fleet::files::{MachineResult, ResultStatus};
use pult_api::operation::StepState;
use pult_engine::{StepError, StepResult};
use pult_store::Wake;
use tokio::time::Instant;

use super::results::result_of;
use super::some_of;
use super::state::{note_error, note_outcome};
use crate::fleet::machines::{self, Machine};
use crate::fleet::tasks;
use crate::fleet::units::{self, Unit};
use crate::model::find;
use crate::model::programs::Attempt;

/// How long an undo waits for nodes to restore their files.
const STOP_WAIT: Duration = Duration::from_secs(120);
/// And for one that is away, or that has not come back yet after a restart.
const ABSENCE_WAIT: Duration = Duration::from_secs(5);

/// Stops the machines that are in the middle of it. Those that have confirmed keep their files.
pub async fn halt(attempt: Attempt) -> StepResult {
    let (plane, operation) = (&attempt.app, attempt.operation_id());
    let mut tx = attempt.write().await?;
    let journal = pult_engine::load(&mut tx, operation).await?;
    let has_failed = journal.is_some_and(|journal| journal.steps[0].state == StepState::Failed);
    for unit in units::of_holder(plane, &mut tx, operation).await?.iter().filter(|it| it.outcome.is_none()) {
        units::stop(&mut tx, &unit.id).await?;
    }
    tx.commit().await?;

    let units = await_stops(&attempt).await?;
    let mut tx = attempt.write().await?;
    for unit in &units {
        match unit.outcome {
            Some(_) => note_outcome(&mut tx, operation, unit).await?,
            None => {
                note_error(&mut tx, operation, &unit.machine, "its node has not confirmed that it stopped")
                    .await?
            }
        }
    }
    tasks::release(&mut tx, operation).await?;
    tx.commit().await?;

    let results: Vec<_> = units.iter().map(|unit| result_of(&unit.machine, Some(unit))).collect();
    let named = |what: &str, is_meant: &dyn Fn(&MachineResult) -> bool| {
        let names: Vec<_> =
            results.iter().filter(|it| is_meant(it)).map(|it| it.machine_id.as_str()).collect();
        (!names.is_empty()).then(|| format!("{what} {}", some_of(&names)))
    };
    let left = [
        named("the restore is not confirmed on", &|it| {
            matches!(it.status, ResultStatus::NotRestored | ResultStatus::Running)
        }),
        // A step that failed says so, and has counted these. One that was cancelled would say `undone`.
        named("the new files stay on", &|it| !has_failed && !it.changed.is_empty()),
    ];
    let left: Vec<_> = left.into_iter().flatten().collect();
    if left.is_empty() { Ok(()) } else { Err(StepError::fail("not_undone", left.join("; "))) }
}

async fn await_stops(attempt: &Attempt) -> StepResult<Vec<Unit>> {
    let (plane, began) = (&attempt.app, Instant::now());
    let mut wakes = plane.store.subscribe();
    loop {
        let mut reader = plane.store.read().await?;
        let units = units::of_holder(plane, &mut reader, attempt.operation_id()).await?;
        let mut patience = Duration::ZERO;
        for unit in units.iter().filter(|unit| unit.outcome.is_none()) {
            let machine = find::<Machine>(&mut reader, &Machine::address(&unit.machine)).await?;
            let is_there = machine.as_ref().is_some_and(machines::is_connected);
            patience = patience.max(if is_there { STOP_WAIT } else { ABSENCE_WAIT });
        }
        drop(reader);
        if began.elapsed() >= patience {
            return Ok(units);
        }
        wakes.wait(|wake| matches!(wake, Wake::Units(holder) if holder == attempt.operation_id())).await;
    }
}
