//! Limits and budgets that hold across replicas, through Valkey. `docs/operating/shared-limits.md` has the bounds.
//!
//! Only callers and payers that were active lately have a [`Pool`] here.

mod allowance;
mod courier;
mod pool;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod slow_tests;
mod valkey;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use pult_api::budget::{Budget, Payer};
use pult_api::money::Amount;
use pult_api::secret::Sha256;
use pult_api::snapshot::{ReplicaRole, TierEntry};
use pult_api::time::Time;
use tokio::sync::{mpsc, watch};

use self::allowance::{Call, IDLE_MS, Mode};
use self::pool::{Hold, Link, Pool};
pub use self::valkey::{Valkey, ValkeyError, ValkeyFacts, ValkeySettingError};
use crate::limits::{Limit, Refusal, Standing};
use crate::meters::Meters;
use crate::snapshot::Account;

const SHARDS: usize = 64;

#[derive(Clone, Debug)]
pub struct Sharing {
    pub valkey: Valkey,
    /// A replica inside `pult serve` may never see a call, so it takes a share only while it does.
    pub is_embedded: bool,
}

/// Aligned so that two shards never share a cache line.
#[derive(Default)]
#[repr(align(64))]
struct Shard(Mutex<HashMap<u128, Arc<Pool>>>);

pub struct SharedLimits {
    settings: Sharing,
    meters: Arc<Meters>,
    shards: Box<[Shard]>,
    link: Arc<Link>,
    urgent: tokio::sync::Mutex<mpsc::UnboundedReceiver<Arc<Pool>>>,
    /// It is random, and so keeps installations apart in one Valkey.
    epoch: watch::Sender<Option<u64>>,
    was_called: AtomicBool,
}

/// What an open call holds of its caller's limits and of its payer's budget.
pub struct Holds {
    limits: Hold,
    budget: Option<Hold>,
}

impl Holds {
    pub fn close(self, tokens: u64, cost: Amount) -> Standing {
        if let Some(budget) = self.budget {
            budget.close(cost.trillionths() as f64);
        }
        self.limits.close(tokens as f64)
    }
}

impl SharedLimits {
    pub fn new(settings: Sharing, role: ReplicaRole, meters: Arc<Meters>) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        let waits = metrics::counter!("pult_shared_limits_waits_total", "role" => crate::role_name(role));
        Self {
            settings,
            meters,
            shards: (0..SHARDS).map(|_| Shard::default()).collect(),
            link: Arc::new(Link::new(sender, waits)),
            urgent: tokio::sync::Mutex::new(receiver),
            epoch: watch::Sender::new(None),
            was_called: AtomicBool::new(false),
        }
    }

    pub fn note_epoch(&self, epoch: u64) {
        self.epoch.send_if_modified(|known| known.replace(epoch) != Some(epoch));
    }

    pub async fn open(
        &self,
        account: &Account,
        tier: &TierEntry,
        tokens: u64,
        budget: Option<(Payer, Budget)>,
        now: Time,
    ) -> Result<(Holds, Standing), Refusal> {
        // Read first, so that busy threads do not fight over its cache line.
        if !self.was_called.load(Ordering::Relaxed) {
            self.was_called.store(true, Ordering::Relaxed);
        }
        let call = Call::within(tier, tokens);
        let name = name_of(&[b"limits", &account.owner.to_bytes(), account.id.as_bytes()]);
        let pool = self.pool(name, || Pool::new(name, None, &self.link, &call, 0.0));
        let budget = match budget {
            Some((payer, budget)) => Some(self.open_budget(payer, budget, now).await.map_err(|wait| {
                let standing = pool.with(|allowance| allowance.standing(&call.terms));
                Refusal { limit: Limit::Budget, wait, standing }
            })?),
            None => None,
        };
        let (limits, standing) = pool.open(call).await?;
        Ok((Holds { limits, budget }, standing))
    }

    /// Fails with how long the payer must wait.
    async fn open_budget(&self, payer: Payer, budget: Budget, now: Time) -> Result<Hold, Duration> {
        let (spent, window) = self.meters.read(payer, budget.period, now);
        let rest = window.end.since(now);
        if spent >= budget.amount {
            return Err(rest);
        }
        let [start, end] = [window.start, window.end].map(|time| time.millis().to_le_bytes());
        let (name, call) =
            (name_of(&[b"budget", &payer.to_bytes(), &start, &end]), Call::against(budget.amount));
        let meter = Some((payer, budget.period));
        let pool = self.pool(name, || Pool::new(name, meter, &self.link, &call, spent.trillionths() as f64));
        pool.open(call).await.map(|(hold, _)| hold).map_err(|_| match self.link.mode() {
            Mode::Shared => rest,
            // Only the share is spent. Once the pool has been idle, what is left is divided anew.
            Mode::OneOf(_) => rest.min(Duration::from_millis(IDLE_MS + 1000)),
        })
    }

    fn pool(&self, name: u128, new: impl FnOnce() -> Pool) -> Arc<Pool> {
        Arc::clone(self.shard(name).lock().entry(name).or_insert_with(|| Arc::new(new())))
    }

    fn shard(&self, name: u128) -> &Mutex<HashMap<u128, Arc<Pool>>> {
        &self.shards[name as usize % SHARDS].0
    }

    /// Keeps the pools that `visit` wants kept, and any that a call has in hand.
    fn retain(&self, mut visit: impl FnMut(&Arc<Pool>) -> bool) {
        for shard in &self.shards {
            let mut pools = shard.0.lock();
            pools.retain(|_, pool| {
                let is_in_hand = Arc::strong_count(pool) > 1;
                visit(pool) || is_in_hand
            });
            if pools.len() < pools.capacity() / 4 {
                pools.shrink_to_fit();
            }
        }
    }
}

/// A hash, so Valkey learns no key's id.
fn name_of(parts: &[&[u8]]) -> u128 {
    u128::from_le_bytes(Sha256::of(parts.concat()).0.first_chunk().copied().unwrap_or_default())
}
