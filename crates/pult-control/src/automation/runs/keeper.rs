//! Ending the runs that nobody else will, and removing old ones.

use std::sync::Arc;
use std::time::Duration;

use pult_api::automation::run::{RunMode, RunStatus};
use pult_api::time::Time;
use pult_store::{Address, Filter, Reader};
use tokio::time::sleep;

use super::lease::LEASE;
use super::run::unended_runs;
use super::{Run, end, ending};
use crate::clock;
use crate::error::Result;
use crate::model::{Kind as _, Typed, Writer, find, typed};
use crate::plane::Plane;

const ROUND: Duration = Duration::from_secs(1);
const PRUNING_ROUND: Duration = Duration::from_secs(3600);

pub async fn keep(plane: &Arc<Plane>) {
    // Errors have been logged where they arose.
    let watching = async {
        let mut since = Time::now();
        loop {
            if end_overdue(plane, since).await.is_err() {
                since = Time::now();
            }
            sleep(ROUND).await;
        }
    };
    let pruning = async {
        loop {
            let _ = prune(plane).await;
            sleep(PRUNING_ROUND).await;
        }
    };
    tokio::join!(Box::pin(watching), Box::pin(pruning));
}

/// Why a run's history cannot be trusted, if that is so.
pub async fn loss(reader: &mut Reader, run: &Typed<Run>) -> Result<Option<&'static str>> {
    let is_restored = reader.snapshot_head().await?.epoch != run.private.epoch;
    Ok(is_restored
        .then_some("the store was restored from a backup, whose history may lack steps that were taken"))
}

/// No leader could be heard before `since`, so that time does not count against it.
async fn fate(reader: &mut Reader, run: &Typed<Run>, since: Time) -> Result<Option<(RunStatus, String)>> {
    let (now, seconds) = (Time::now(), |count: u32| Duration::from_secs(count.into()));
    if !run.state.status.is_open() {
        return Ok(None);
    }
    if let Some(reason) = loss(reader, run).await? {
        return Ok(Some((RunStatus::Failed, reason.into())));
    }
    let began = clock::adjusted(run.created_at);
    if let Some(limit) = run.spec.timeout_seconds.filter(|&limit| began + seconds(limit) <= now) {
        return Ok(Some((RunStatus::TimedOut, format!("it took more than {limit} s"))));
    }
    let heard_at = clock::adjusted(run.private.heard_at.unwrap_or(run.created_at).max(since));
    let lapsed_at = if run.private.token.is_some() { heard_at + LEASE } else { heard_at };
    if let Some(limit) = run.spec.leader_timeout_seconds.filter(|&limit| lapsed_at + seconds(limit) <= now) {
        return Ok(Some((RunStatus::Abandoned, format!("it had no leader for {limit} s"))));
    }
    if run.spec.mode == RunMode::Managed && !Run::is_sponsored(reader, run).await? {
        return Ok(Some((
            RunStatus::Cancelled,
            format!("{} no longer has the right to run it", run.state.started_by),
        )));
    }
    Ok(None)
}

/// It fails only if the runs cannot be read, so that one run's trouble keeps no other from its end.
async fn end_overdue(plane: &Arc<Plane>, since: Time) -> Result<()> {
    let runs = unended_runs(&mut plane.store.read().await?).await?;
    for run in runs {
        let _ = Box::pin(end_if_overdue(plane, &run, since)).await;
    }
    Ok(())
}

async fn end_if_overdue(plane: &Arc<Plane>, seen: &Typed<Run>, since: Time) -> Result<()> {
    let mut reader = plane.store.read().await?;
    if fate(&mut reader, seen, since).await?.is_none() && !ending::is_stalled(&mut reader, seen).await? {
        return Ok(());
    }
    drop(reader);
    // Its leader may have come back meanwhile.
    let mut writer = Writer::for_system(plane).await?;
    let Some(run) = find::<Run>(&mut writer.tx, &seen.address).await? else { return Ok(()) };
    if let Some((outcome, reason)) = fate(&mut writer.tx, &run, since).await? {
        end(&mut writer, &run.address, outcome, Some(reason)).await?;
    } else if ending::is_stalled(&mut writer.tx, &run).await? {
        ending::start_again(&mut writer, run).await?;
    }
    Ok(writer.tx.commit().await?)
}

/// A run is kept for as long as operations are.
async fn prune(plane: &Plane) -> Result<()> {
    let Some(kept) = plane.settings.retention.operations else { return Ok(()) };
    let (all, horizon) = (Filter::collection(Run::ABOUT.collection), clock::settled() - kept);
    let is_old = |run: &Typed<Run>| run.state.ended_at.is_some_and(|at| at < horizon);
    let mut after: Option<Address> = None;
    loop {
        let page = plane.store.read().await?.list(&all, after.as_ref(), 100).await?;
        let Some(last) = page.last() else { return Ok(()) };
        after = Some(last.address.clone());
        for record in &page {
            if !is_old(&typed::<Run>(record)?) {
                continue;
            }
            let mut tx = plane.store.write_after_others().await?;
            if let Some(run) = find::<Run>(&mut tx, &record.address).await?.filter(is_old)
                && tx.open_operations(&run.address).await?.is_empty()
            {
                tx.forget_history(&run.private.uid).await?;
                tx.remove(&run.address).await?;
                tx.commit().await?;
            }
        }
    }
}
