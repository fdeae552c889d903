//! The replica's side of the conversation with the control plane.

use std::sync::Arc;
use std::time::Duration;

use pult_api::replica::{LeaveRequest, SyncRequest};
use pult_api::restore::REPORT_FIRST;
use pult_client::{Client, Error};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::Replica;
use crate::keeper::Position;
use crate::lease::Moment;
use crate::retry::Retry;

const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// For each of the two last words at shutdown: the remaining usage, and leaving.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);
/// A pod has no second chance: it never returns, and may end before the control plane has seen it run.
const POD_LEAVE_TIMEOUT: Duration = Duration::from_secs(8);
const SWEEP_EVERY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Contact {
    #[default]
    Opening,
    /// The last sync was answered, so no report is owed.
    InStep,
    Lost,
}

impl Replica {
    /// Follows snapshots and delivers usage until `stop`; then gives up the lease and leaves.
    ///
    /// It outlasts any outage. It fails only when the control plane refuses its token while it has no
    /// lease to serve under, since waiting cannot mend that.
    pub async fn follow(self: Arc<Self>, client: Client, stop: CancellationToken) -> Result<(), Error> {
        let stop = stop.child_token();
        let syncing = async {
            let _ends_the_others = stop.drop_guard_ref();
            self.sync_until(&client, &stop).await
        };
        // Secrets expire and leases run out without a sync.
        let sweeping = async {
            while stop.run_until_cancelled(sleep(SWEEP_EVERY)).await.is_some() {
                self.streams.sweep(&self.served.load());
            }
        };
        let reporting = self.report_usage_until(&client, &stop, FAREWELL_TIMEOUT);
        let (synced, (), (), ()) = tokio::join!(syncing, sweeping, reporting, self.share_limits_until(&stop));
        synced?;
        self.leave(&client).await;
        Ok(())
    }

    /// `stop` interrupts waits but never disk work, which could otherwise finish after `leave`.
    async fn sync_until(self: &Arc<Self>, client: &Client, stop: &CancellationToken) -> Result<(), Error> {
        let (mut network, mut disk) =
            (Retry::new("sync with the control plane"), Retry::new("store the snapshot"));
        let mut report_cursor = None;
        loop {
            let (forgotten, position) = self
                .blocking(|replica| {
                    let mut keeper = replica.keeper.lock();
                    (keeper.forget_lapsed_lease(), keeper.position())
                })
                .await;
            if let Some((shared, applied)) = self.shared.as_ref().zip(position.applied) {
                shared.note_epoch(applied.epoch);
            }
            if let Err(error) = forgotten {
                disk.failed(&error);
            }
            let (request, asked) = (self.sync_request(&position), Moment::now());
            let Some(answer) = stop.run_until_cancelled(client.sync(&request)).await else { return Ok(()) };
            let answer = match (answer, &position.lineage) {
                (Err(Error::Problem(problem)), Some(lineage)) if problem.code == REPORT_FIRST => {
                    if *self.contact.borrow() == Contact::InStep {
                        self.contact.send_replace(Contact::Lost);
                    }
                    match stop.run_until_cancelled(self.report(client, lineage, &mut report_cursor)).await {
                        None => return Ok(()),
                        Some(Ok(())) => continue,
                        Some(Err(error)) => Err(error),
                    }
                }
                (answer, _) => answer,
            };
            let now = if answer.is_ok() { Contact::InStep } else { Contact::Lost };
            self.contact.send_if_modified(|contact| std::mem::replace(contact, now) != now);
            let pause = match answer {
                Ok(page) => {
                    network.succeeded();
                    report_cursor = None;
                    let (whole, was_serving) = (!page.more, self.is_serving());
                    let stored = self
                        .blocking(move |replica| {
                            let stored = replica.keeper.lock().accept(page, asked);
                            replica.streams.sweep(&replica.served.load());
                            stored
                        })
                        .await;
                    if !was_serving && self.is_serving() {
                        tracing::info!(
                            "the {} has a current snapshot, and takes calls",
                            crate::role_name(self.settings.role)
                        );
                    }
                    self.synced.notify_waiters();
                    let Err(error) = stored else {
                        if whole {
                            disk.succeeded();
                        }
                        continue;
                    };
                    disk.failed(&error)
                }
                Err(error) if is_refusal(&error) && !self.is_serving() => return Err(error),
                Err(error) => network.failed(&error),
            };
            stop.run_until_cancelled(sleep(pause)).await;
        }
    }

    fn sync_request(&self, position: &Position) -> SyncRequest {
        let millis = |duration: Duration| u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
        let staleness = self.settings.max_staleness;
        // A lease must outlast two waits: the one that granted it, and the one that renews it.
        let wait = staleness.map_or(LONGEST_WAIT, |staleness| LONGEST_WAIT.min(staleness / 4));
        SyncRequest {
            recipient: self.recipient,
            incarnation: self.incarnation.clone(),
            troubles: self.troubles.get().map(|troubles| troubles()).unwrap_or_default(),
            name: self.settings.name.clone(),
            role: self.settings.role,
            version: env!("CARGO_PKG_VERSION").into(),
            pod: self.settings.pod.clone(),
            max_staleness_ms: staleness.map(millis),
            applied: position.applied,
            lineage: position.lineage.clone(),
            cursor: position.cursor,
            wait_ms: if self.is_serving() && *self.contact.borrow() == Contact::InStep {
                millis(wait)
            } else {
                0
            },
        }
    }

    async fn leave(self: &Arc<Self>, client: &Client) {
        const CONSEQUENCE: &str = "withdrawals wait for this replica until it returns, lapses or is deleted";
        // One that has never had a snapshot has never had a lease either.
        if self.blocking(|replica| replica.keeper.lock().position().applied.is_none()).await {
            return;
        }
        if let Err(error) = self.blocking(|replica| replica.keeper.lock().give_up_lease()).await {
            return tracing::warn!("cannot erase the lease: {error}; {CONSEQUENCE}");
        }
        let request = LeaveRequest { recipient: self.recipient, incarnation: self.incarnation.clone() };
        let is_in_pod = self.settings.pod.is_some();
        let leaving = async {
            let mut retry = Retry::new("leave");
            loop {
                match client.leave(&request).await {
                    Err(error) if is_in_pod && !is_refusal(&error) => sleep(retry.failed(&error)).await,
                    outcome => return outcome,
                }
            }
        };
        match timeout(if is_in_pod { POD_LEAVE_TIMEOUT } else { FAREWELL_TIMEOUT }, leaving).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::warn!("cannot leave: {error}; {CONSEQUENCE}"),
            Err(_) => tracing::warn!("cannot leave: the control plane does not answer; {CONSEQUENCE}"),
        }
    }
}

fn is_refusal(error: &Error) -> bool {
    error.problem().is_some_and(|problem| matches!(problem.status, 401 | 403))
}
