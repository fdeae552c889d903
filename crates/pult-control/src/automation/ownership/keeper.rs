//! The deletions that the server makes by itself: at the end of a TTL or of a run, and again after a failure.

use std::sync::Arc;
use std::time::Duration;

use pult_api::resource::Phase;
use pult_api::time::Time;
use pult_engine::{StepError, StepResult};
use pult_store::{Address, OperationFilter, Record};

use super::{cascade, steps};
use crate::error::{Error, Result};
use crate::model::programs::Attempt;
use crate::model::{Writer, put};
use crate::plane::Plane;

/// Those that are due together go as one, since they may use each other. More would keep revocations
/// waiting for the write transaction.
const MOST_AT_ONCE: usize = 256;

pub async fn keep(plane: &Arc<Plane>) {
    loop {
        // An error has been logged where it arose, and the next round tries again.
        let has_more = Box::pin(delete_due(plane)).await.is_ok_and(|roots| roots == MOST_AT_ONCE);
        let _ = note_abandoned(plane).await;
        if !has_more {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

/// Deletes all that `owner` owns, and waits until it has gone. What cannot go fails the step with the
/// reason, and the server goes on trying.
pub async fn clear(attempt: &Attempt, owner: &Address) -> StepResult {
    let plane = &attempt.app;
    loop {
        let (mut tx, now) = (attempt.write().await?, Time::now());
        let mut children = tx.children(owner).await?;
        for child in &mut children {
            if child.deletion.at.is_none_or(|at| at > now) {
                (child.deletion.at, child.deletion.retry_at) = (Some(now), None);
                put(&mut tx, child.clone()).await?;
            }
        }
        tx.commit().await?;
        children.retain(is_due);
        Box::pin(delete_roots(plane, &children)).await?;
        if !steps::settle(plane, owner).await? {
            return Ok(());
        }
        if let Some(failed) = plane.store.read().await?.predecessor(owner, Some(Phase::DeleteFailed)).await? {
            return Err(StepError::fail(
                "delete_failed",
                format!("{owner} still owns {}", steps::cause(&failed)),
            ));
        }
    }
}

async fn delete_due(plane: &Arc<Plane>) -> Result<usize> {
    let due = plane.store.read().await?.due_for_deletion(Time::now(), MOST_AT_ONCE).await?;
    delete_roots(plane, &due).await.map(|()| due.len())
}

async fn delete_roots(plane: &Arc<Plane>, roots: &[Record]) -> Result<()> {
    if roots.is_empty() || delete_together(plane, roots).await?.is_none() {
        return Ok(());
    }
    // One of them has failed part of the way, which must not keep the others.
    let mut outcome = Ok(());
    for root in roots {
        outcome = outcome.and(delete_alone(plane, root).await);
    }
    outcome
}

async fn delete_alone(plane: &Arc<Plane>, root: &Record) -> Result<()> {
    let Some(failure) = delete_together(plane, std::slice::from_ref(root)).await? else { return Ok(()) };
    let mut tx = plane.store.write().await?;
    if let Some(record) = tx.get(&root.address).await?.filter(is_due) {
        steps::note_failure(&mut tx, record, failure).await?;
    }
    Ok(tx.commit().await?)
}

fn is_due(record: &Record) -> bool {
    record.next_deletion().is_some_and(|at| at <= Time::now())
}

/// Gives the failure that made it take everything back. Only trouble with the store is an error.
async fn delete_together(plane: &Arc<Plane>, seen: &[Record]) -> Result<Option<String>> {
    let (mut writer, mut roots) = (Writer::for_system(plane).await?, Vec::new());
    for Record { address, .. } in seen {
        match writer.tx.get(address).await? {
            Some(record) if is_due(&record) => roots.push(record),
            // An earlier release has rewritten it without its TTL, and has left the index as it was.
            Some(record) if record.deletion.at.is_none() => put(&mut writer.tx, record).await?,
            _ => {}
        }
    }
    match cascade::delete_what_can_go(&mut writer, roots).await {
        Err(Error(problem)) if problem.status != 503 => return Ok(Some(problem.detail)),
        outcome => outcome?,
    }
    writer.tx.commit().await?;
    Ok(None)
}

/// For an operation that failed outside its steps' own code, or under an earlier release.
async fn note_abandoned(plane: &Plane) -> Result<()> {
    if plane.store.read().await?.abandoned_deletions(1).await?.is_empty() {
        return Ok(());
    }
    let mut tx = plane.store.write().await?;
    for record in tx.abandoned_deletions(256).await? {
        let filter = OperationFilter { resource: Some(record.address.clone()), ..OperationFilter::default() };
        let last = tx.operations(&filter, i64::MAX, 1).await?.pop();
        let failure = last.as_ref().map(pult_engine::parse).transpose()?.and_then(|journal| journal.error);
        let error = failure.map_or_else(|| "its operation ended early".into(), |failure| failure.message);
        steps::note_failure(&mut tx, record, error).await?;
    }
    Ok(tx.commit().await?)
}
