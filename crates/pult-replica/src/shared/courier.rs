//! The one task that talks to Valkey. It carries the asks of many pools in each exchange.

use std::convert::Infallible;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use pult_api::time::Time;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::SharedLimits;
use super::allowance::Mode;
use super::pool::Pool;
use super::valkey::{Connection, Member, Presence, TIMEOUT, ValkeyError};
use crate::{Replica, role_name};

/// Keeps one script's run short, since Valkey does nothing else meanwhile.
const MOST_POOLS: usize = 200;
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(10);
/// While it holds anything, a replica listens this often for recalls.
const LISTEN_EVERY: Duration = Duration::from_millis(50);
const REPORT_EVERY: Duration = Duration::from_millis(250);
const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
const RECONNECT_AFTER: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// After an outage, all replicas are back within this time. Until then, their number is too low.
const GATHERING: Duration = Duration::from_secs(5);
const EMBEDDED_COUNTS_FOR: Duration = Duration::from_secs(600);
const SHARERS_FILE: &str = "sharers";

impl Replica {
    pub(crate) async fn share_limits_until(&self, stop: &CancellationToken) {
        let Some(limits) = &self.shared else { return };
        let role = role_name(self.settings.role);
        let file = self.settings.data.join(SHARERS_FILE);
        let stored = tokio::fs::read_to_string(&file).await.ok().and_then(|text| text.trim().parse().ok());
        let mut courier = Courier {
            limits,
            id: &self.incarnation,
            role,
            urgent: &mut *limits.urgent.lock().await,
            connection: None,
            due: Vec::new(),
            waiting: Vec::new(),
            holds_any: false,
            called_at: None,
            joined_at: Instant::now(),
            sharers: stored.unwrap_or(1_u32).max(1),
            file,
            connected_gauge: metrics::gauge!("pult_shared_limits_connected", "role" => role),
            sharers_gauge: metrics::gauge!("pult_shared_limits_sharers", "role" => role),
            asks_counter: metrics::counter!("pult_shared_limits_asks_total", "role" => role),
        };
        courier.sharers_gauge.set(f64::from(courier.sharers));
        stop.run_until_cancelled(courier.run()).await;
        let _ = timeout(TIMEOUT, courier.leave()).await;
        courier.fall_back();
    }
}

struct Courier<'a> {
    limits: &'a SharedLimits,
    id: &'a str,
    role: &'static str,
    urgent: &'a mut mpsc::UnboundedReceiver<Arc<Pool>>,
    connection: Option<Connection>,
    /// Pools with something to tell. The last go first.
    due: Vec<Arc<Pool>>,
    /// Pools whose calls still wait after an answer.
    waiting: Vec<Arc<Pool>>,
    holds_any: bool,
    called_at: Option<Instant>,
    joined_at: Instant,
    /// With this one.
    sharers: u32,
    file: PathBuf,
    connected_gauge: metrics::Gauge,
    sharers_gauge: metrics::Gauge,
    asks_counter: metrics::Counter,
}

impl Courier<'_> {
    async fn run(&mut self) {
        // Without a snapshot there is no call to admit either.
        let _ = self.limits.epoch.subscribe().wait_for(Option::is_some).await;
        let (mut last_error, mut pause) = (None, RECONNECT_AFTER);
        loop {
            let started = Instant::now();
            let Err(error) = self.serve(&mut last_error).await;
            // A Valkey that keeps failing just after it has answered delays some calls each time.
            let has_relapsed = last_error.is_none() && started.elapsed() < LONGEST_PAUSE;
            pause = if has_relapsed { LONGEST_PAUSE.min(pause * 2) } else { RECONNECT_AFTER };
            self.connection = None;
            self.fall_back();
            if last_error.as_ref() != Some(&error) {
                tracing::warn!(
                    "{error}; until it is back, this {} enforces its share of each limit: 1 in {}",
                    self.role,
                    self.sharers
                );
            }
            last_error = Some(error);
            sleep(pause).await;
            self.sweep();
            self.due.clear();
        }
    }

    async fn serve(&mut self, last_error: &mut Option<ValkeyError>) -> Result<Infallible, ValkeyError> {
        self.connection = Some(self.limits.settings.valkey.connect().await?);
        self.joined_at = Instant::now();
        self.exchange(Vec::new(), None).await?;
        *last_error = None;
        self.limits.link.set_mode(Mode::Shared);
        self.connected_gauge.set(1.0);
        tracing::info!("this {} shares its limits through Valkey", self.role);

        let [mut sweep_at, mut retry_at, mut spoke_at] = [Instant::now(); 3];
        loop {
            let mut pools = Vec::new();
            let speak_at = spoke_at + if self.holds_any { LISTEN_EVERY } else { HEARTBEAT_EVERY };
            if self.due.is_empty() {
                let retry_at = if self.waiting.is_empty() { speak_at } else { retry_at };
                let wake_at = speak_at.min(sweep_at).min(retry_at);
                let _ = timeout_at(wake_at, self.urgent.recv_many(&mut pools, MOST_POOLS)).await;
            }
            while pools.len() < MOST_POOLS
                && let Ok(pool) = self.urgent.try_recv()
            {
                pools.push(pool);
            }
            // Each answer may come in time while the queue, and so the calls' wait, grows without end.
            if pools.iter().map(|pool| pool.leave_queue()).max().is_some_and(|waited| waited > TIMEOUT) {
                return Err(ValkeyError::Slow);
            }

            let now = Instant::now();
            if now >= sweep_at && self.due.is_empty() {
                self.sweep();
                sweep_at = now + REPORT_EVERY;
            }
            if now >= retry_at {
                self.waiting.drain(..).for_each(|pool| pool.join_queue());
                retry_at = now + ASK_AGAIN_AFTER;
            }
            pools.extend(self.due.drain(self.due.len().saturating_sub(MOST_POOLS)..));
            if !pools.is_empty() || now >= speak_at {
                self.exchange(pools, None).await?;
                spoke_at = now;
            }
        }
    }

    async fn exchange(
        &mut self,
        mut pools: Vec<Arc<Pool>>,
        presence: Option<Presence>,
    ) -> Result<(), ValkeyError> {
        let limits = self.limits;
        let mut asks = Vec::new();
        pools.retain(|pool| {
            // Read before the ask is made: a cost reaches the pool first and the meter second.
            let read =
                |(payer, period)| limits.meters.read(payer, period, Time::now()).0.trillionths() as f64;
            let metered = pool.meter.map(read);
            let ask = pool.with(|allowance| allowance.is_due().then(|| allowance.ask(metered)));
            ask.map(|ask| asks.push(ask)).is_some()
        });
        let names: Vec<_> = pools.iter().map(|pool| pool.name).collect();
        let epoch = limits.epoch.borrow().unwrap_or_default();
        let member = Member {
            prefix: format!("pult:{{{epoch:x}}}:{}", self.role),
            id: self.id,
            presence: presence.unwrap_or_else(|| self.presence()),
        };
        let connection = self.connection.as_mut().ok_or(ValkeyError::Unreachable)?;
        let heard = connection.exchange(&member, &names, &asks).await?;

        self.asks_counter.increment(asks.len() as u64);
        self.holds_any |= !pools.is_empty();
        for (pool, answer) in pools.into_iter().zip(&heard.answers) {
            if pool.release_waiters(|allowance| allowance.hear(answer)) {
                self.waiting.push(pool);
            }
        }
        for name in heard.recalled {
            let pool = limits.shard(name).lock().get(&name).cloned();
            if let Some(pool) = pool {
                pool.with(|allowance| allowance.recall());
            }
        }
        if !heard.was_known {
            self.joined_at = Instant::now();
            limits.retain(|pool| {
                pool.with(|allowance| allowance.forget_grant());
                true
            });
        }
        self.count_sharers(heard.other_sharers.saturating_add(1));
        Ok(())
    }

    fn presence(&mut self) -> Presence {
        if self.limits.was_called.swap(false, Ordering::Relaxed) {
            self.called_at = Some(Instant::now());
        }
        let is_busy = self.called_at.is_some_and(|at| at.elapsed() < EMBEDDED_COUNTS_FOR);
        if is_busy || !self.limits.settings.is_embedded { Presence::Counts } else { Presence::Idle }
    }

    fn count_sharers(&mut self, sharers: u32) {
        if sharers == self.sharers || (sharers < self.sharers && self.joined_at.elapsed() < GATHERING) {
            return;
        }
        self.sharers = sharers;
        self.sharers_gauge.set(f64::from(sharers));
        let file = self.file.clone();
        // Calls wait for this task, so it does not wait for the disk.
        tokio::task::spawn_blocking(move || {
            if let Err(error) = fs::write(&file, sharers.to_string()) {
                tracing::warn!("cannot write {}: {error}", file.display());
            }
        });
    }

    /// Finds the pools that have something to tell, and drops those that are over.
    fn sweep(&mut self) {
        let (due, mut holds_any) = (&mut self.due, false);
        self.limits.retain(|pool| {
            pool.with(|allowance| {
                holds_any |= allowance.is_holder();
                let is_due = allowance.is_due();
                if is_due {
                    due.push(Arc::clone(pool));
                }
                is_due || !allowance.is_over()
            })
        });
        self.holds_any = holds_any;
    }

    /// Every call that waits is decided by the share.
    fn fall_back(&mut self) {
        self.limits.link.set_mode(Mode::OneOf(self.sharers));
        self.connected_gauge.set(0.0);
        self.limits.retain(|pool| {
            pool.release_waiters(|_| {});
            true
        });
        while let Ok(pool) = self.urgent.try_recv() {
            pool.leave_queue();
        }
        self.due.clear();
        self.waiting.clear();
    }

    /// Tells what is left to tell. All that a replica holds is free once it is gone.
    async fn leave(&mut self) -> Result<(), ValkeyError> {
        self.sweep();
        for pools in std::mem::take(&mut self.due).chunks(MOST_POOLS) {
            self.exchange(pools.to_vec(), None).await?;
        }
        self.exchange(Vec::new(), Some(Presence::Gone)).await
    }
}
