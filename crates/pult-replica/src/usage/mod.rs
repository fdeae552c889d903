//! Usage on its way out: from the ledger in memory, through the queue on disk, to the control plane.

mod activity;
mod ledger;
mod queue;

use std::sync::Arc;
use std::time::Duration;

use pult_api::usage::UsageBatch;
use pult_client::{Client, Error};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use self::activity::{Ending, Ticket};
pub use self::ledger::{Ended, Ledger};
use self::queue::Parcel;
pub use self::queue::Queue;
use crate::Replica;
use crate::follow::Contact;
use crate::retry::Retry;

/// Also the most usage that a crash can lose.
const FLUSH_EVERY: Duration = Duration::from_millis(250);

impl Replica {
    /// After `stop`, everything goes to disk, and delivery gets one more try of at most `farewell`.
    pub(crate) async fn report_usage_until(
        self: &Arc<Self>,
        client: &Client,
        stop: &CancellationToken,
        farewell: Duration,
    ) {
        let queued = Notify::new();
        let flushing = async {
            while stop.run_until_cancelled(sleep(FLUSH_EVERY)).await.is_some() {
                if self.flush_usage().await {
                    queued.notify_one();
                }
            }
        };
        let mut parcel = None;
        let delivering = stop.run_until_cancelled(async {
            let mut retry = Retry::new("deliver usage");
            let mut contact = self.contact.subscribe();
            loop {
                // A restored control plane must learn the totals that it lost before it adds to them.
                let _ = contact.wait_for(|contact| *contact == Contact::InStep).await;
                match self.deliver_usage(client, &mut parcel).await {
                    Ok(()) => {
                        retry.succeeded();
                        queued.notified().await;
                    }
                    Err(error) => sleep(retry.failed(&error)).await,
                }
            }
        });
        tokio::join!(flushing, delivering);

        self.flush_usage().await;
        if !matches!(timeout(farewell, self.deliver_usage(client, &mut parcel)).await, Ok(Ok(()))) {
            tracing::warn!("some usage stays on disk, and is delivered after the next start");
        }
    }

    /// Whether there was any.
    async fn flush_usage(self: &Arc<Self>) -> bool {
        if self.ledger.is_empty() && !self.queue.try_lock().is_some_and(|queue| queue.has_unwritten()) {
            return false;
        }
        self.blocking(|replica| replica.queue.lock().push(replica.ledger.take())).await;
        true
    }

    /// Empties the queue, oldest first. `parcel` keeps the place for the next try.
    async fn deliver_usage(
        self: &Arc<Self>,
        client: &Client,
        parcel: &mut Option<Parcel>,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        loop {
            while let Some(parcel) = parcel
                && let Some(batch) = parcel.batches.front()
            {
                match client.report_usage(batch.clone()).await {
                    Ok(()) => {}
                    // Sending it again cannot help, and would hold up all that follows.
                    Err(Error::Problem(problem)) if matches!(problem.status, 400 | 413) => {
                        let mut lost: UsageBatch = serde_json::from_slice(batch).unwrap_or_default();
                        // Budgets rest on the sums, which are small, and are tried again alone.
                        let sums = (!lost.activity.is_empty()).then(|| UsageBatch {
                            queue: lost.queue.clone(),
                            number: lost.number,
                            rows: std::mem::take(&mut lost.rows),
                            activity: Vec::new(),
                        });
                        self.blocking(move |replica| replica.queue.lock().lose(&lost, &problem.detail)).await;
                        if let Some(sums) = sums {
                            parcel.batches[0] = serde_json::to_vec(&sums)?;
                            continue;
                        }
                    }
                    Err(error) => return Err(error.into()),
                }
                parcel.batches.pop_front();
            }
            let delivered = parcel.as_ref().map(|parcel| parcel.segment);
            *parcel = self.blocking(move |replica| replica.queue.lock().next_after(delivered)).await?;
            if parcel.is_none() {
                return Ok(());
            }
        }
    }
}
