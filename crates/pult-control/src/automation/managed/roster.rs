//! The runs of which a process or a pod may exist. A run's end waits until it is struck off.

use std::collections::BTreeSet;
use std::time::Duration;

use pult_engine::StepResult;
use pult_store::{Address, Reader, Transaction};
use tokio::time::{Instant, sleep};

use crate::error::Result;
use crate::leader;
use crate::model::programs::Attempt;
use crate::plane::Plane;

const SETTING: &str = "managed_runs";
const POLL: Duration = Duration::from_millis(50);
const USUAL_WAIT: Duration = Duration::from_secs(2);

pub async fn read(reader: &mut Reader) -> Result<BTreeSet<Address>> {
    Ok(reader.setting(SETTING).await?.as_deref().map(serde_json::from_slice).transpose()?.unwrap_or_default())
}

/// Before anything is started.
pub async fn enter(tx: &mut Transaction, run: &Address) -> Result<()> {
    let mut roster = read(tx).await?;
    roster.insert(run.clone());
    Ok(tx.put_setting(SETTING, &serde_json::to_vec(&roster)?).await?)
}

/// Once nothing of the run is left.
pub async fn strike(plane: &Plane, run: &Address) -> Result<()> {
    let mut tx = plane.store.write().await?;
    let mut roster = read(&mut tx).await?;
    if roster.remove(run) && leader::is_still_leading(plane, &mut tx).await? {
        tx.put_setting(SETTING, &serde_json::to_vec(&roster)?).await?;
    }
    Ok(tx.commit().await?)
}

/// For a run that is no longer open: returns once its process or pod has been seen gone.
pub async fn await_gone(attempt: &Attempt, run: &Address) -> StepResult {
    let mut report_at = Some(Instant::now() + USUAL_WAIT);
    while read(&mut attempt.app.store.read().await?).await?.contains(run) {
        if report_at.take_if(|at| Instant::now() > *at).is_some() {
            attempt.report("the run's process or pod has yet to end").await?;
        }
        sleep(if report_at.is_some() { POLL } else { POLL * 10 }).await;
    }
    Ok(())
}
