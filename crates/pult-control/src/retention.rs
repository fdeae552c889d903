//! Removing old activity, usage, operations and snapshot entries.
//!
//! Each transaction removes little, and writers take turns in order, so a revocation waits for one at most.

use std::time::Duration;

use pult_api::time::Time;
use pult_store::{Address, Reader, Span};
use tokio::time::{Instant, sleep};

use crate::access::Tier;
use crate::agents::Agent;
use crate::error::Result;
use crate::model::{Kind as _, all, find};
use crate::plane::Plane;
use crate::schedules::RETENTION;

const CHUNKS_A_TRANSACTION: usize = 32;
const ROWS_A_TRANSACTION: usize = 256;
/// How long replaced entries are kept, for a replica whose history has parted from ours before a backup.
const SNAPSHOT_PAST: Duration = Duration::from_secs(90 * 24 * 3600);

/// How long each is kept. `None` is for ever.
#[derive(Clone, Copy, Default)]
pub struct Retention {
    pub activity: Option<Duration>,
    /// Usage by the minute.
    pub usage: Option<Duration>,
    /// Usage by the hour and by the day.
    pub rollups: Option<Duration>,
    pub operations: Option<Duration>,
}

pub async fn keep_pruning(plane: &Plane) {
    let round = || async move {
        prune_activity(plane).await.and(prune_usage(plane).await).and(prune_operations(plane).await)
    };
    // Seldom, since each round passes over all that a restore still needs.
    let pruning_past = async {
        loop {
            // An error has been logged where it arose.
            let _ = prune_snapshot_past(plane).await;
            sleep(Duration::from_secs(3600)).await;
        }
    };
    tokio::join!(Box::pin(RETENTION.repeat(plane, round)), Box::pin(pruning_past));
}

async fn prune_snapshot_past(plane: &Plane) -> Result<()> {
    let (before, mut after) = (crate::clock::settled() - SNAPSHOT_PAST, 0);
    loop {
        let (mut tx, began) = (plane.store.write().await?, Instant::now());
        let Some(reached) = tx.forget_past_before(before, after, ROWS_A_TRANSACTION / 8).await? else {
            return Ok(());
        };
        tx.commit().await?;
        after = reached;
        rest_after(began).await;
    }
}

fn horizon(kept: Option<Duration>) -> Option<Time> {
    kept.map(|kept| crate::clock::settled() - kept)
}

/// Leaves the store to others for as long as a transaction had it.
async fn rest_after(began: Instant) {
    sleep(began.elapsed()).await;
}

async fn prune_activity(plane: &Plane) -> Result<()> {
    let Some(before) = horizon(plane.settings.retention.activity) else { return Ok(()) };
    loop {
        let (mut tx, began) = (plane.store.write().await?, Instant::now());
        if !tx.forget_activity_before(before, CHUNKS_A_TRANSACTION).await? {
            return Ok(());
        }
        tx.commit().await?;
        rest_after(began).await;
    }
}

async fn prune_usage(plane: &Plane) -> Result<()> {
    let Retention { usage, rollups, .. } = plane.settings.retention;
    let (minutes, rollups) = (horizon(usage), horizon(rollups));
    for (span, before) in [(Span::Minute, minutes.max(rollups)), (Span::Hour, rollups), (Span::Day, rollups)]
    {
        let Some(before) = before else { continue };
        loop {
            // Asked within each transaction, so that a budget that is set meanwhile counts too.
            let (mut tx, began) = (plane.store.write().await?, Instant::now());
            let before = before.min(needed_by_budgets(&mut tx, span).await?);
            if !tx.forget_usage_before(span, before, ROWS_A_TRANSACTION).await? {
                break;
            }
            tx.commit().await?;
            rest_after(began).await;
        }
    }
    Ok(())
}

/// The start of the oldest running window that is summed from rows of this span.
async fn needed_by_budgets(reader: &mut Reader, span: Span) -> Result<Time> {
    let mut oldest = Time::NEVER;
    for tier in all::<Tier>(reader).await? {
        let start = tier.spec.budget.map(|budget| budget.period.window(Time::now()).start);
        let needed = start.filter(|&start| span > Span::Minute || Span::Hour.floor(start) != start);
        oldest = oldest.min(needed.unwrap_or(Time::NEVER));
    }
    Ok(oldest)
}

async fn prune_operations(plane: &Plane) -> Result<()> {
    let Some(before) = horizon(plane.settings.retention.operations) else { return Ok(()) };
    let mut after = 0;
    loop {
        let (mut tx, began) = (plane.store.write().await?, Instant::now());
        let old = tx.operations_ended_before(before, after, ROWS_A_TRANSACTION / 4).await?;
        let Some(&(last, ..)) = old.last() else { return Ok(()) };
        for (_, id, resource) in old {
            if !is_in_a_status(&mut tx, &id, &resource).await? {
                tx.forget_operation(&id).await?;
            }
        }
        tx.commit().await?;
        after = last;
        rest_after(began).await;
    }
}

/// An agent's status links to its last job.
async fn is_in_a_status(reader: &mut Reader, operation: &str, resource: &Address) -> Result<bool> {
    if resource.collection != Agent::ABOUT.collection {
        return Ok(false);
    }
    let agent = find::<Agent>(reader, resource).await?;
    Ok(agent.is_some_and(|agent| agent.state.operation_id.as_deref() == Some(operation)))
}
