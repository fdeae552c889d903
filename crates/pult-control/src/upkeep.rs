//! Work that the clock asks for.

use std::sync::Arc;
use std::time::Duration;

use pult_api::time::Time;
use tokio::time::{MissedTickBehavior, interval};

use crate::access::health;
use crate::error::Result;
use crate::model::{Writer, kind_of};
use crate::plane::Plane;

const HOUR: Duration = Duration::from_secs(3600);
/// The contract promises a day. The rest allows for clocks.
const ANSWERS_KEPT: Duration = HOUR.saturating_mul(48);
/// How far back a watch can resume.
const CHANGES_KEPT: Duration = HOUR;
const BATCH: usize = 256;

pub async fn run(plane: &Arc<Plane>) {
    tokio::join!(keep_up(plane), crate::schedules::FORGETTING.repeat(plane, || forget(plane)));
}

async fn keep_up(plane: &Arc<Plane>) {
    let [mut second, mut minute] = [1, 60].map(|seconds| interval(Duration::from_secs(seconds)));
    second.set_missed_tick_behavior(MissedTickBehavior::Delay);
    minute.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut troubles = None;
    loop {
        // An error has been logged where it arose, and the next tick tries again.
        let _ = tokio::select! {
            _ = second.tick() => expire(plane).await.and(health::reflect(plane, &mut troubles).await),
            _ = minute.tick() => {
                // A provider or a model may have been added to what was failing already.
                troubles = None;
                Ok(())
            }
        };
    }
}

/// Replicas refuse what has expired by their own clocks. This makes the records say so.
async fn expire(plane: &Arc<Plane>) -> Result<()> {
    while !plane.store.read().await?.due(Time::now(), 1).await?.is_empty() {
        let mut writer = Writer::for_system(plane).await?;
        for record in writer.tx.due(Time::now(), BATCH).await? {
            let expired = kind_of(&record.address)?.expire(record.clone())?;
            writer.withdraw("expire", &record, &expired).await?;
        }
        writer.tx.commit().await?;
    }
    Ok(())
}

async fn forget(plane: &Plane) -> Result<()> {
    const ROWS: usize = 2_000;
    loop {
        let (mut tx, now) = (plane.store.write().await?, crate::clock::settled());
        let has_more = tx.forget_answers_before(now - ANSWERS_KEPT, ROWS).await?
            | tx.forget_changes_before(now - CHANGES_KEPT, ROWS).await?;
        if !has_more {
            crate::replicas::Replica::forget_gone_internal(&mut tx).await?;
            return Ok(tx.commit().await?);
        }
        tx.commit().await?;
    }
}
