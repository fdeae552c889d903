//! Removing the tasks that are past the environment's `retention_config`, with their output and their jobs.

use std::sync::Arc;
use std::time::Duration;

use pult_engine::Journal;
use pult_store::{Transaction, Wake};
use tokio::time::{Instant, sleep};

use crate::error::Result;
use crate::fleet::jobs::{self, Job};
use crate::fleet::machines::Environment;
use crate::fleet::units;
use crate::model::{Kind as _, find};
use crate::plane::Plane;
use crate::schedules::TASK_RETENTION;

const TASKS_A_TRANSACTION: usize = 64;
/// A task may have units for thousands of machines, and every other writer waits meanwhile.
const LONGEST_TURN: Duration = Duration::from_millis(50);

pub async fn keep(plane: &Arc<Plane>) {
    tokio::join!(
        Box::pin(TASK_RETENTION.repeat(plane, || prune(plane))),
        Box::pin(prune_when_shortened(plane))
    );
}

/// Whoever shortens the retention wants the room now.
async fn prune_when_shortened(plane: &Plane) {
    let (mut wakes, mut known) = (plane.store.subscribe(), None);
    let change = Wake::Collection(Environment::ABOUT.collection.into());
    loop {
        // An error has been logged where it arose, and the next minute's round tries again.
        if let Ok(kept) = async { Environment::retention(&mut plane.store.read().await?).await }.await
            && known.replace(kept).is_some_and(|before| kept < before)
        {
            let _ = prune(plane).await;
        }
        wakes.wait(|wake| *wake == change).await;
    }
}

async fn prune(plane: &Plane) -> Result<()> {
    let (mut after, now) = (0, crate::clock::settled());
    loop {
        let (mut tx, began) = (plane.store.write().await?, Instant::now());
        // Asked each time, so that a mistaken retention can be taken back while this runs.
        let horizon = now - Environment::retention(&mut tx).await?;
        let mut has_more = false;
        for row in tx.tasks_after(after, TASKS_A_TRANSACTION).await? {
            let task = pult_engine::parse(&row)?;
            // They come in the order in which they began.
            (after, has_more) = (row.sequence, task.created_at < horizon);
            if task.state.has_ended() && task.updated_at < horizon {
                forget(&mut tx, &task).await?;
            }
            if began.elapsed() > LONGEST_TURN {
                break;
            }
        }
        tx.commit().await?;
        if !has_more {
            return Ok(());
        }
        sleep(began.elapsed()).await;
    }
}

async fn forget(tx: &mut Transaction, task: &Journal) -> Result<()> {
    let resource = &task.request.resource;
    if is_of_a_job(tx, task).await? {
        jobs::discard(tx, resource).await?;
        // A job that has children stays, and so does its task.
        if tx.get(resource).await?.is_some() {
            return Ok(());
        }
    }
    units::forget(tx, &task.id).await?;
    super::release(tx, &task.id).await?;
    Ok(tx.forget_operation(&task.id).await?)
}

/// A later job may have the same id by now.
async fn is_of_a_job(tx: &mut Transaction, task: &Journal) -> Result<bool> {
    let resource = &task.request.resource;
    Ok(resource.collection == Job::ABOUT.collection
        && find::<Job>(tx, resource).await?.is_some_and(|job| job.state.operation_id == task.id))
}
