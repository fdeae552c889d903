//! The operation that deletes one member of a subtree.

use std::sync::Arc;
use std::time::Duration;

use pult_api::operation::Failure;
use pult_api::resource::Phase;
use pult_api::time::Time;
use pult_engine::{Program, Step, StepError, StepResult};
use pult_store::{Address, Reader, Record, Transaction, Wake};
use tokio::time::{Instant, sleep};

use super::cascade;
use crate::error::Result;
use crate::model::programs::{Attempt, verify};
use crate::model::{Writer, kind_of, put};
use crate::plane::Plane;
use crate::replicas::Demand;

const DELETE_FAILED: &str = "delete_failed";
const KEPT_FOR: &str = "it is kept for ";
/// How long a release may fail for a passing reason.
const PATIENCE: Duration = Duration::from_secs(30);
const SOONEST_RETRY: Duration = Duration::from_secs(2);
const LATEST_RETRY: Duration = Duration::from_secs(15 * 60);

pub fn program() -> Program<Plane> {
    let steps = vec![Step::new("confirming_withdrawal", withdraw), Step::new("removing", remove)];
    Program { name: "delete", version: 1, steps }
}

async fn withdraw(attempt: Attempt) -> StepResult {
    let outcome = Box::pin(verify(&attempt, attempt.resource(), Demand::Withdrawal)).await;
    show_failure(&attempt, outcome).await
}

async fn remove(attempt: Attempt) -> StepResult {
    let address = attempt.resource();
    if still_deleting(&mut attempt.app.store.read().await?, address).await?.is_none() {
        return Ok(());
    }
    Box::pin(await_turn(&attempt)).await?;
    show_failure(&attempt, release(&attempt).await).await?;
    let mut tx = attempt.write().await?;
    if still_deleting(&mut tx, address).await?.is_some() {
        if tx.predecessor(address, None).await?.is_some() {
            return Err(StepError::retry("new_child", "a child has come since the others went"));
        }
        tx.remove(address).await?;
    }
    Ok(tx.commit().await?)
}

/// An earlier try may have removed it, and a new resource may have its id by now.
async fn still_deleting(reader: &mut Reader, address: &Address) -> StepResult<Option<Record>> {
    match reader.get(address).await? {
        Some(record) if record.phase == Phase::DeleteFailed => {
            Err(StepError::fail(DELETE_FAILED, record.deletion.error.unwrap_or_default()))
        }
        record => Ok(record.filter(|record| record.phase == Phase::Deleting)),
    }
}

/// Waits until nothing that must go before `address` is still on its way. Says whether any is left.
pub(super) async fn settle(plane: &Plane, address: &Address) -> StepResult<bool> {
    let mut wakes = plane.store.subscribe();
    loop {
        let mut reader = plane.store.read().await?;
        let Some(busy) = reader.predecessor(address, Some(Phase::Deleting)).await? else {
            return Ok(reader.predecessor(address, None).await?.is_some());
        };
        drop(reader);
        wakes.wait(|wake| matches!(wake, Wake::Collection(name) if *name == busy.address.collection)).await;
    }
}

async fn await_turn(attempt: &Attempt) -> StepResult {
    let address = attempt.resource();
    while settle(&attempt.app, address).await? {
        // Decided in a transaction, so that it cannot cross a command that tries the failed ones again.
        let mut writer = Writer { plane: Arc::clone(&attempt.app), tx: attempt.write().await?, caller: None };
        let Some(record) = still_deleting(&mut writer.tx, address).await? else { return Ok(()) };
        if writer.tx.predecessor(address, Some(Phase::Deleting)).await?.is_some() {
            continue;
        }
        if let Some(failed) = writer.tx.predecessor(address, Some(Phase::DeleteFailed)).await? {
            let message = kept_for(&failed);
            note_failure(&mut writer.tx, record, message.clone()).await?;
            writer.tx.commit().await?;
            return Err(StepError::fail(DELETE_FAILED, message));
        }
        // These were needed until now, or have come since.
        let children = writer.tx.children(address).await?;
        cascade::delete_what_can_go(&mut writer, children).await?;
        writer.tx.commit().await?;
    }
    Ok(())
}

/// Every ancestor names the first cause, and not the chain that leads to it.
fn kept_for(failed: &Record) -> String {
    match failed.deletion.error.as_deref().unwrap_or_default() {
        passed_on if passed_on.starts_with(KEPT_FOR) => passed_on.into(),
        _ => format!("{KEPT_FOR}{}", cause(failed)),
    }
}

pub(super) fn cause(failed: &Record) -> String {
    let error = failed.deletion.error.as_deref().unwrap_or_default();
    let own = || format!("{}, which could not be deleted: {error}", failed.address);
    error.strip_prefix(KEPT_FOR).map_or_else(own, String::from)
}

async fn release(attempt: &Attempt) -> StepResult {
    let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(100));
    loop {
        let record = still_deleting(&mut attempt.app.store.read().await?, attempt.resource()).await?;
        let Some(record) = record else { return Ok(()) };
        match kind_of(&record.address)?.release(attempt, &record).await {
            // Trouble with the store says nothing about the resource, and the engine waits it out.
            Err(StepError::Retry(failure)) if failure.code != "store_unavailable" => {
                if Instant::now() >= deadline {
                    return Err(StepError::Fail(failure));
                }
                attempt.report(failure.message).await?;
            }
            outcome => return outcome,
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(3));
    }
}

/// So that the record says `delete_failed` by the time that its operation has failed.
async fn show_failure(attempt: &Attempt, outcome: StepResult) -> StepResult {
    if let Err(StepError::Fail(Failure { message, .. })) = &outcome {
        let mut tx = attempt.write().await?;
        if let Some(record) = still_deleting(&mut tx, attempt.resource()).await? {
            note_failure(&mut tx, record, message.clone()).await?;
        }
        tx.commit().await?;
    }
    outcome
}

/// Where the server is the one that deletes, it waits as long again as it has tried so far.
pub(super) async fn note_failure(tx: &mut Transaction, mut record: Record, error: String) -> Result<()> {
    let (now, deletion) = (Time::now(), &mut record.deletion);
    deletion.error = Some(error);
    deletion.retry_at =
        deletion.at.filter(|at| *at <= now).map(|at| now + now.since(at).clamp(SOONEST_RETRY, LATEST_RETRY));
    if record.phase == Phase::Deleting {
        record.phase = Phase::DeleteFailed;
    }
    put(tx, record).await
}
