//! What both data planes share: following snapshots, checking keys, keeping limits, reporting usage.
//!
//! A request takes a [`View`], finds its caller's [`Credential`] there, and asks for a [`Permit`].
//! None of that waits for a disk, a network or a lock that all callers share. Whatever does wait
//! happens in [`Replica::follow`]. With shared limits, a call that the leased allowance does not cover
//! waits for that: see [`Admitted`].

mod folder;
mod follow;
mod journal;
mod keeper;
mod lease;
#[cfg(test)]
mod limit_tests;
mod limits;
mod meters;
mod permit;
mod record;
mod report;
mod retry;
mod shared;
mod snapshot;
mod streams;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod usage;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use pult_api::replica::{Pod, Trouble};
use pult_api::secret::{Recipient, Sha256, random_id};
use pult_api::snapshot::ReplicaRole;
use pult_api::time::Time;
use tokio::sync::{Notify, watch};

use crate::folder::Folder;
pub use crate::folder::OpenError;
use crate::follow::Contact;
pub use crate::journal::lineage_in;
use crate::keeper::{Keeper, Served};
use crate::lease::Moment;
pub use crate::limits::{Gauge, Limit, Refusal, Standing, UNLIMITED};
use crate::meters::Meters;
pub use crate::permit::{Admitted, Permit, Subject};
use crate::shared::SharedLimits;
pub use crate::shared::{Sharing, Valkey, ValkeyError, ValkeyFacts, ValkeySettingError};
use crate::snapshot::Editor;
pub use crate::snapshot::{Catalog, Credential, Grant, KeyGrant, WithSecret, presented_secret};
use crate::streams::Streams;
pub use crate::streams::Withdrawal;
pub use crate::usage::{Ending, Ticket};
use crate::usage::{Ledger, Queue};

#[derive(Clone, Debug)]
pub struct ReplicaSettings {
    /// The replica's own folder, which holds its identity.
    pub data: PathBuf,
    pub name: String,
    pub role: ReplicaRole,
    /// How long it serves without hearing from the control plane. `None` is for ever.
    pub max_staleness: Option<Duration>,
    /// Without it, the replica counts limits by itself.
    pub sharing: Option<Sharing>,
    /// The pod that it runs in.
    pub pod: Option<Pod>,
}

pub struct Replica {
    settings: ReplicaSettings,
    recipient: Recipient,
    incarnation: String,
    served: Arc<ArcSwap<Served>>,
    synced: Notify,
    contact: watch::Sender<Contact>,
    /// The zero of the clock that limits run on.
    opened: Moment,
    ledger: Ledger,
    meters: Arc<Meters>,
    shared: Option<Arc<SharedLimits>>,
    streams: Streams,
    troubles: OnceLock<Box<dyn Fn() -> Vec<Trouble> + Send + Sync>>,
    // These two do disk I/O, and are locked on blocking threads only.
    keeper: Mutex<Keeper>,
    queue: Mutex<Queue>,
    _folder: Folder,
}

impl Replica {
    /// Takes the folder and loads what it holds, so that the replica can serve before it has synced.
    pub fn open(settings: ReplicaSettings) -> Result<Arc<Self>, OpenError> {
        let unusable = |cause| OpenError::Unusable { path: settings.data.clone(), cause };
        let (folder, key) = Folder::take(&settings.data, settings.role)?;
        let recipient = key.recipient();
        let meters = Arc::default();
        let mut keeper = Keeper::open(&settings, Editor::new(key, Arc::clone(&meters))).map_err(unusable)?;
        folder::move_in(&settings.data, settings.pod.as_ref(), || keeper.give_up_lease())
            .map_err(unusable)?;
        let queue = Queue::open(&settings.data, settings.role).map_err(unusable)?;
        let share = |sharing| Arc::new(SharedLimits::new(sharing, settings.role, Arc::clone(&meters)));
        let shared = settings.sharing.clone().map(share);
        Ok(Arc::new(Self {
            recipient,
            incarnation: random_id("run"),
            meters,
            shared,
            streams: Streams::default(),
            troubles: OnceLock::new(),
            served: keeper.served(),
            synced: Notify::new(),
            contact: watch::Sender::default(),
            opened: Moment::now(),
            ledger: Ledger::new(settings.role),
            keeper: Mutex::new(keeper),
            queue: Mutex::new(queue),
            _folder: folder,
            settings,
        }))
    }

    /// What to answer from at this moment, or `None` without a lease.
    pub fn view(self: &Arc<Self>) -> Option<View<'_>> {
        let (served, now) = (self.served.load(), Moment::now());
        served.holds_at(now).then_some(View { replica: self, served, now })
    }

    pub fn is_serving(&self) -> bool {
        self.served.load().holds_at(Moment::now())
    }

    pub async fn wait_until_serving(&self) {
        loop {
            let synced = self.synced.notified();
            if self.is_serving() {
                return;
            }
            synced.await;
        }
    }

    /// Returns once it has tried to sync, and to report if the control plane has been restored.
    pub async fn wait_until_heard(&self) {
        let _ = self.contact.subscribe().wait_for(|contact| *contact != Contact::Opening).await;
    }

    /// Without a lease the answer is no: the token may have been withdrawn.
    pub fn is_admin_token(&self, secret: &str) -> bool {
        let (served, now) = (self.served.load(), Moment::now());
        let credential = served.snapshot.credential(&Sha256::of(secret), now.wall);
        served.holds_at(now) && credential.is_some_and(|found| matches!(found.grant(), Grant::Token { .. }))
    }

    /// Lets open streams say why they end, before their connections are closed.
    pub fn end_streams(&self) {
        self.streams.end(|_| Some(Withdrawal::Shutdown));
    }

    /// Each sync tells the control plane what `troubles` gives. Only the first call has an effect.
    pub fn watch_troubles(&self, troubles: impl Fn() -> Vec<Trouble> + Send + Sync + 'static) {
        let _ = self.troubles.set(Box::new(troubles));
    }

    /// Runs disk I/O away from the threads that serve requests.
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let replica = Arc::clone(self);
        match tokio::task::spawn_blocking(move || work(&replica))
            .await
            .map_err(|error| error.try_into_panic())
        {
            Ok(result) => result,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop this task too.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

/// One whole snapshot at one moment under a lease. Decide from it and drop it: a view that is kept
/// across a wait would go on accepting what has been withdrawn meanwhile.
pub struct View<'a> {
    replica: &'a Arc<Replica>,
    served: Guard<Arc<Served>>,
    now: Moment,
}

impl View<'_> {
    /// The key or token with this secret, unless it has expired.
    pub fn credential(&self, secret: &Sha256) -> Option<&Credential> {
        self.served.snapshot.credential(secret, self.now.wall)
    }

    /// It stays the same `Arc` for as long as nothing in it changes.
    pub fn catalog(&self) -> &Arc<Catalog> {
        self.served.snapshot.catalog()
    }

    pub fn now(&self) -> Time {
        self.now.wall
    }
}

/// The value of the `role` label on a replica's metrics, and its name in messages.
const fn role_name(role: ReplicaRole) -> &'static str {
    match role {
        ReplicaRole::Gateway => "gateway",
        ReplicaRole::Registry => "registry",
    }
}
