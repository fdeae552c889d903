//! An allowance behind its lock, where calls meet the task that talks to Valkey.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pult_api::budget::{Payer, Period};
use tokio::sync::{mpsc, oneshot};

use super::allowance::{Allowance, Call, Mode};
use crate::limits::{Refusal, Standing};

/// What all pools of a replica have in common. Calls only read it, unless they must wait.
pub struct Link {
    zero: Instant,
    /// Zero while Valkey answers.
    one_of: AtomicU32,
    urgent: mpsc::UnboundedSender<Arc<Pool>>,
    waits: metrics::Counter,
}

impl Link {
    pub fn new(urgent: mpsc::UnboundedSender<Arc<Pool>>, waits: metrics::Counter) -> Self {
        Self { zero: Instant::now(), one_of: AtomicU32::new(0), urgent, waits }
    }

    pub fn now(&self) -> u64 {
        self.zero.elapsed().as_millis() as u64
    }

    pub fn mode(&self) -> Mode {
        match self.one_of.load(Ordering::Acquire) {
            0 => Mode::Shared,
            replicas => Mode::OneOf(replicas),
        }
    }

    pub fn set_mode(&self, mode: Mode) {
        let replicas = if let Mode::OneOf(replicas) = mode { replicas } else { 0 };
        self.one_of.store(replicas, Ordering::Release);
    }
}

pub type Admission = Result<(Hold, Standing), Refusal>;
type State = Allowance<oneshot::Sender<Admission>>;

pub struct Pool {
    pub name: u128,
    /// For a budget.
    pub meter: Option<(Payer, Period)>,
    link: Arc<Link>,
    is_queued: AtomicBool,
    queued_at: AtomicU64,
    allowance: Mutex<State>,
}

impl Pool {
    pub fn new(
        name: u128,
        meter: Option<(Payer, Period)>,
        link: &Arc<Link>,
        call: &Call,
        spent: f64,
    ) -> Self {
        let allowance = Mutex::new(Allowance::new(call.terms, spent, link.now()));
        let (is_queued, queued_at) = (AtomicBool::new(false), AtomicU64::new(0));
        Self { name, meter, link: Arc::clone(link), is_queued, queued_at, allowance }
    }

    /// Afterwards the pool is queued for an exchange, if it needs one at once.
    pub fn with<T>(self: &Arc<Self>, visit: impl FnOnce(&mut State) -> T) -> T {
        let now = self.link.now();
        let mut allowance = self.allowance.lock();
        // Read under the lock, so that no call starts to wait after an outage has released those that did.
        allowance.advance(self.link.mode(), now);
        let result = visit(&mut allowance);
        if allowance.is_urgent() {
            self.join_queue();
        }
        result
    }

    pub fn join_queue(self: &Arc<Self>) {
        if !self.is_queued.swap(true, Ordering::AcqRel) {
            self.queued_at.store(self.link.now(), Ordering::Relaxed);
            let _ = self.link.urgent.send(Arc::clone(self));
        }
    }

    /// Says how long it was there.
    pub fn leave_queue(&self) -> Duration {
        let waited = self.link.now().saturating_sub(self.queued_at.load(Ordering::Relaxed));
        self.is_queued.store(false, Ordering::Release);
        Duration::from_millis(waited)
    }

    /// It is ready at once, unless the spare does not cover the call.
    pub async fn open(self: Arc<Self>, call: Call) -> Admission {
        loop {
            let opened = self.with(|allowance| {
                allowance.open(&call).ok_or_else(|| {
                    let (reply, admission) = oneshot::channel();
                    allowance.wait(call, reply);
                    admission
                })
            });
            match opened {
                Ok(verdict) => {
                    return verdict.map(|standing| (Hold { pool: self, call, is_closed: false }, standing));
                }
                Err(waiting) => {
                    self.link.waits.increment(1);
                    if let Ok(admission) = waiting.await {
                        return admission;
                    }
                }
            }
        }
    }

    /// Tells the waiting calls that can be decided after `news`, and says whether any are left.
    pub fn release_waiters(self: &Arc<Self>, news: impl FnOnce(&mut State)) -> bool {
        let (decided, has_waiters) = self.with(|allowance| {
            news(allowance);
            (allowance.decide(), allowance.has_waiters())
        });
        for (reply, call, verdict) in decided {
            // If the caller has hung up, the hold is dropped, which closes it.
            let _ = reply.send(
                verdict.map(|standing| (Hold { pool: Arc::clone(self), call, is_closed: false }, standing)),
            );
        }
        has_waiters
    }
}

/// An open call's part of a pool.
pub struct Hold {
    pool: Arc<Pool>,
    call: Call,
    is_closed: bool,
}

impl Hold {
    pub fn close(mut self, used: f64) -> Standing {
        self.is_closed = true;
        self.pool.with(|allowance| allowance.close(&self.call, used))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if !self.is_closed {
            self.pool.with(|allowance| allowance.close(&self.call, 0.0));
        }
    }
}
