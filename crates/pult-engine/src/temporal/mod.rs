//! Temporal as the scheduler of steps.
//!
//! Each operation has a workflow, and each step or undo is an activity of it. The journal stays the
//! only record of progress: an activity takes the operation's lease as any worker does, and tells
//! the workflow what the journal says is next. So a workflow may be started twice, lost or out of
//! date, and the two engines may share a store.

mod activity;
mod connection;
mod outbox;
mod session;
mod workflow;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use connection::{TemporalProbe, TemporalTrouble};
use pult_api::operation::OperationState;
use pult_api::secret::random_id;
use pult_store::{Reader, Result, Store};

use crate::worker::{LEASE, Scope};
use crate::{Journal, TemporalSettings, Worker};

/// The lease's holder from the start of a workflow until its first activity.
const OFFERED: &str = "temporal";
/// How long a withdrawal or an undo waits for Temporal before a worker runs it unasked.
const URGENT_PATIENCE: Duration = Duration::from_secs(1);
const TASK_QUEUE_SETTING: &str = "temporal_task_queue";

pub(crate) async fn work<App: Send + Sync + 'static>(worker: &Arc<Worker<App>>, settings: TemporalSettings) {
    let is_connected = Arc::new(AtomicBool::new(false));
    let overdue =
        || Scope::Urgent(if is_connected.load(Ordering::Relaxed) { URGENT_PATIENCE } else { Duration::ZERO });
    tokio::join!(worker.dispatch(overdue), session::keep_connected(worker, &settings, &is_connected));
}

fn is_urgent(journal: &Journal) -> bool {
    journal.request.is_withdrawal || journal.state == OperationState::Compensating
}

/// How long the operation is left to Temporal, before a worker looks at it again.
fn patience(journal: &Journal) -> Duration {
    if is_urgent(journal) { URGENT_PATIENCE } else { LEASE }
}

/// The installation's own task queue, once a worker has named it.
pub async fn task_queue(reader: &mut Reader) -> Result<Option<String>> {
    Ok(reader.setting(TASK_QUEUE_SETTING).await?.map(|name| String::from_utf8_lossy(&name).into()))
}

/// The name is random, so that installations can share a namespace.
async fn name_task_queue(store: &Store) -> Result<String> {
    let mut tx = store.write().await?;
    if let Some(name) = task_queue(&mut tx).await? {
        return Ok(name);
    }
    let name = random_id("pult");
    tx.put_setting(TASK_QUEUE_SETTING, name.as_bytes()).await?;
    tx.commit().await?;
    Ok(name)
}
