//! What one replica has leased from one pool, as a state machine without I/O.
//!
//! A pool is a caller's limits or a payer's budget. Valkey knows what has been spent of it, and what each
//! replica holds: `open` for calls that run, and `spare` for calls to come. It grants only what is left
//! after those. So a replica admits from its spare without asking, and tells what it spent afterwards.
//!
//! Amounts are floats because Lua has nothing else. Times are milliseconds on a monotonic clock.

use std::array::from_fn;
use std::time::Duration;

use pult_api::money::Amount;
use pult_api::snapshot::TierEntry;
use serde::Serialize;

use crate::limits::{CONCURRENCY_WAIT, Gauge, Limit, MINUTE_MS, Refusal, Standing};

/// Of requests, volume and slots. Volume is tokens, or for a budget money.
pub type Amounts = [f64; 3];
pub const REQUESTS: usize = 0;
pub const VOLUME: usize = 1;
pub const SLOTS: usize = 2;
const PARTS: [usize; 3] = [REQUESTS, VOLUME, SLOTS];
const NOTHING: Amounts = [0.0; 3];

/// Forgives the rounding of a level that has drained.
pub const SLACK: f64 = 1e-6;
/// A caller may come here straight from a call whose end another replica is still reporting.
const GRACE_MS: u64 = 25;
/// How long a call waits for other replicas to give back what they do not use.
pub const PATIENCE_MS: u64 = 500;
/// An unused spare goes back after this time, and open calls are stated anew.
pub const IDLE_MS: u64 = 30_000;
/// An owner's keys may differ in their amounts, and a part of a large one would crowd out a small one.
/// So a budget's batch covers at most this many calls.
const BUDGET_BATCH_CALLS: f64 = 64.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Terms {
    pub limits: Amounts,
    /// A budget does not drain, and its calls reserve nothing, since their cost is not known.
    pub is_budget: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub terms: Terms,
    reservation: f64,
}

impl Call {
    pub fn within(tier: &TierEntry, tokens: u64) -> Self {
        let slots = tier.max_concurrent_requests.unwrap_or(u32::MAX);
        let limits = [tier.requests_per_minute as f64, tier.tokens_per_minute as f64, f64::from(slots)];
        let reservation = tokens.min(tier.tokens_per_minute.max(1)) as f64;
        Self { terms: Terms { limits, is_budget: false }, reservation }
    }

    pub fn against(budget: Amount) -> Self {
        let limits = [0.0, budget.trillionths() as f64, 0.0];
        Self { terms: Terms { limits, is_budget: true }, reservation: 0.0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Shared,
    /// Without Valkey, as one of so many replicas. Each is taken to spend as much as this one.
    OneOf(u32),
}

/// One pool's part of a call to `exchange.lua`.
#[derive(Clone, Debug, Serialize)]
pub struct Ask {
    #[serde(flatten)]
    pub terms: Terms,
    /// Since the last ask.
    pub spent: Amounts,
    /// The level before `spent` as this replica knows it, for a Valkey that may have missed something.
    pub floor: Amounts,
    pub rejoins: bool,
    pub open: Amounts,
    /// The spare that it goes on using while it waits for the answer.
    pub keep: Amounts,
    /// For all the calls that wait, and for the smallest of them.
    pub need: Amounts,
    pub least: Amounts,
    pub wants_batch: bool,
    /// Only for a budget.
    pub largest_batch: f64,
    pub leaves: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Answer {
    pub level: Amounts,
    /// It includes what was kept.
    pub spare: Amounts,
    /// The spare that this replica should have once the waiting calls are served.
    pub batch: Amounts,
    pub others_open: Amounts,
    pub others_spare: Amounts,
}

pub type Verdict = Result<Standing, Refusal>;

struct Waiter<W> {
    call: Call,
    since: u64,
    reply: W,
}

/// `W` is how a call that waits is told its verdict.
pub struct Allowance<W> {
    terms: Terms,
    mode: Mode,
    /// Valkey's last word on what was spent, plus what was spent here since. It is a lower bound.
    level: Amounts,
    /// What was spent without Valkey.
    alone: Amounts,
    drained_at: u64,
    unreported: Amounts,
    open: Amounts,
    /// Below zero when calls used more than they reserved.
    spare: Amounts,
    last: Answer,
    /// The highest cost of a call, which is what the next one is expected to need of a budget.
    dearest: f64,
    waiters: Vec<Waiter<W>>,
    has_new_waiter: bool,
    is_holder: bool,
    rejoins: bool,
    is_recalled: bool,
    /// What was kept, while an ask is on its way.
    in_flight: Option<Amounts>,
    asked_at: u64,
    used_at: u64,
}

impl<W> Allowance<W> {
    /// `spent` is the volume that is known to be gone already.
    pub fn new(terms: Terms, spent: f64, now: u64) -> Self {
        Self {
            terms,
            mode: Mode::Shared,
            level: [0.0, spent, 0.0],
            alone: NOTHING,
            drained_at: now,
            unreported: NOTHING,
            open: NOTHING,
            spare: NOTHING,
            last: Answer::default(),
            dearest: 1.0,
            waiters: Vec::new(),
            has_new_waiter: false,
            is_holder: false,
            rejoins: false,
            is_recalled: false,
            in_flight: None,
            asked_at: now,
            used_at: now,
        }
    }

    /// Call it before anything else is done at `now`.
    pub fn advance(&mut self, mode: Mode, now: u64) {
        // Threads read the clock before they take the lock, so `now` can be slightly behind.
        let millis = now.saturating_sub(self.drained_at);
        self.drained_at += millis;
        if millis > 0 && !self.terms.is_budget {
            for part in [REQUESTS, VOLUME] {
                let drained = self.terms.limits[part] * millis as f64 / MINUTE_MS as f64;
                let beyond = (drained - self.level[part]).max(0.0);
                self.level[part] = (self.level[part] - drained).max(0.0);
                self.alone[part] = (self.alone[part] - beyond / self.weight()).max(0.0);
            }
        }
        self.mode = mode;
        if mode != Mode::Shared {
            self.forget_grant();
        }
    }

    /// Valkey may no longer know what this replica holds.
    pub fn forget_grant(&mut self) {
        (self.spare, self.unreported, self.last) = (NOTHING, NOTHING, Answer::default());
        (self.in_flight, self.is_holder, self.rejoins) = (None, false, true);
    }

    /// A refusal spends nothing. Without a verdict, the call must [`Self::wait`].
    pub fn open(&mut self, call: &Call) -> Option<Verdict> {
        if self.terms != call.terms {
            // The spare was cut from other limits. An owner's keys can take turns with different amounts,
            // so a budget's stays if it fits, and a key whose amount is spent disturbs nothing.
            let left = call.terms.limits[VOLUME] - self.taken(VOLUME);
            if call.terms.is_budget && left <= 0.0 {
                return Some(Err(self.refusal(call)));
            }
            if !call.terms.is_budget || self.spare[VOLUME] > left - self.last.others_spare[VOLUME] {
                self.spare = NOTHING;
            }
            self.terms = call.terms;
        }
        self.try_open(call)
    }

    pub fn wait(&mut self, call: Call, reply: W) {
        self.waiters.push(Waiter { call, since: self.drained_at, reply });
        (self.has_new_waiter, self.used_at) = (true, self.drained_at);
    }

    pub fn close(&mut self, call: &Call, used: f64) -> Standing {
        if call.terms.is_budget {
            self.dearest = self.dearest.max(used);
        } else {
            self.open[SLOTS] -= 1.0;
            // Sums of huge reservations are rounded, and must leave no rest.
            self.open[VOLUME] =
                if self.open[SLOTS] == 0.0 { 0.0 } else { (self.open[VOLUME] - call.reservation).max(0.0) };
            if !self.rejoins {
                self.spare[SLOTS] += 1.0;
                self.spare[VOLUME] += call.reservation;
            }
        }
        self.spend(VOLUME, used);
        self.standing(&call.terms)
    }

    /// Another replica is short.
    pub fn recall(&mut self) {
        self.is_recalled = self.is_holder;
    }

    pub fn has_waiters(&self) -> bool {
        !self.waiters.is_empty()
    }

    pub const fn is_holder(&self) -> bool {
        self.is_holder
    }

    /// Whether to ask at once: a call waits, or the spare runs low, or others may need what it has.
    pub fn is_urgent(&self) -> bool {
        let is_off = |part: usize| {
            let batch = self.last.batch[part];
            !(batch / 2.0..=batch * 2.0).contains(&self.spare[part])
        };
        self.mode == Mode::Shared
            && self.in_flight.is_none()
            && (self.has_new_waiter || self.is_recalled || PARTS.into_iter().any(is_off))
    }

    /// Whether there is anything to ask or tell. An idle pool has nothing.
    pub fn is_due(&self) -> bool {
        let is_stale = self.drained_at >= self.asked_at + IDLE_MS || self.is_unused();
        let has_news = self.rejoins || self.unreported != NOTHING || (self.is_holder && is_stale);
        self.is_urgent()
            || (self.mode == Mode::Shared && self.in_flight.is_none() && (has_news || self.has_waiters()))
    }

    /// Whether dropping it loses nothing. Levels are kept until they have drained, for an outage.
    pub fn is_over(&self) -> bool {
        let is_drained = self.terms.is_budget || (self.level == NOTHING && self.alone == NOTHING);
        self.is_unused() && !self.is_holder && is_drained
    }

    /// `metered` is what this replica knows a budget's payer to have spent, from all sources.
    pub fn ask(&mut self, metered: Option<f64>) -> Ask {
        if self.terms.is_budget {
            // The latest call's amount may be spent, while a call with a larger one waits.
            let waiting = self.waiters.iter().map(|waiter| waiter.call.terms);
            let smallest = waiting.min_by(|a, b| a.limits[VOLUME].total_cmp(&b.limits[VOLUME]));
            self.terms = smallest.unwrap_or(self.terms);
        }
        let wants_batch = !self.is_recalled && !self.is_idle();
        let batch = if wants_batch { self.last.batch } else { NOTHING };
        let keep: Amounts = from_fn(|part| self.spare[part].clamp(0.0, batch[part]));
        let (mut need, mut least) = (NOTHING, None::<Amounts>);
        for one in self.waiters.iter().map(|waiter| self.need(&waiter.call)) {
            need = from_fn(|part| need[part] + one[part]);
            least = Some(least.map_or(one, |least| from_fn(|part| least[part].min(one[part]))));
        }
        let mut floor: Amounts = from_fn(|part| (self.level[part] - self.unreported[part]).max(0.0));
        if let Some(metered) = metered {
            // The meter has heard of others' spending during an outage, so adding it up would count it twice.
            (floor[VOLUME], self.alone) = ((metered - self.unreported[VOLUME]).max(0.0), NOTHING);
        }
        let ask = Ask {
            terms: self.terms,
            spent: from_fn(|part| self.unreported[part] + self.alone[part]),
            floor,
            rejoins: self.rejoins,
            open: self.open,
            keep,
            need,
            least: least.unwrap_or(NOTHING),
            wants_batch,
            largest_batch: self.dearest * BUDGET_BATCH_CALLS,
            leaves: self.is_unused(),
        };
        self.level = from_fn(|part| self.level[part] + self.alone[part]);
        (self.spare, self.unreported, self.alone) = (keep, NOTHING, NOTHING);
        (self.has_new_waiter, self.is_recalled, self.rejoins) = (false, false, false);
        (self.in_flight, self.is_holder, self.asked_at) = (Some(keep), !ask.leaves, self.drained_at);
        ask
    }

    pub fn hear(&mut self, answer: &Answer) {
        let Some(kept) = self.in_flight.take() else { return };
        self.spare = from_fn(|part| self.spare[part] + (answer.spare[part] - kept[part]));
        self.level = from_fn(|part| answer.level[part] + self.unreported[part]);
        self.last = *answer;
    }

    /// The waiting calls that can be decided now. Without Valkey, that is all of them.
    pub fn decide(&mut self) -> Vec<(W, Call, Verdict)> {
        let mut decided = Vec::new();
        for waiter in std::mem::take(&mut self.waiters) {
            match self.try_open(&waiter.call).or_else(|| self.give_up(&waiter)) {
                Some(verdict) => decided.push((waiter.reply, waiter.call, verdict)),
                None => self.waiters.push(waiter),
            }
        }
        decided
    }

    pub fn standing(&self, terms: &Terms) -> Standing {
        let gauge = |part: usize| {
            let (limit, taken) = (terms.limits[part], self.taken(part) + self.last.others_open[part]);
            let remaining = ((limit - taken) / self.weight() + SLACK) as u64;
            Gauge { limit: limit as u64, remaining, reset: time_to_drain(taken, limit) }
        };
        Standing { requests: gauge(REQUESTS), tokens: gauge(VOLUME) }
    }

    fn try_open(&mut self, call: &Call) -> Option<Verdict> {
        let need = self.need(call);
        if PARTS.into_iter().any(|part| self.excess(call, part, 0.0) > SLACK) {
            return Some(Err(self.refusal(call)));
        }
        if self.mode == Mode::Shared && PARTS.into_iter().any(|part| self.spare[part] < need[part]) {
            return None;
        }
        self.used_at = self.drained_at;
        if !call.terms.is_budget {
            self.spend(REQUESTS, 1.0);
            for part in [VOLUME, SLOTS] {
                self.open[part] += need[part];
                self.spare[part] -= need[part];
            }
        }
        Some(Ok(self.standing(&call.terms)))
    }

    fn give_up(&self, Waiter { call, since, .. }: &Waiter<W>) -> Option<Verdict> {
        let is_taken = |part: usize| {
            self.last.others_spare[part] == 0.0
                && self.excess(call, part, self.last.others_open[part]) > SLACK
        };
        let is_hopeless = self.asked_at >= since + GRACE_MS && PARTS.into_iter().any(is_taken);
        if !is_hopeless && self.asked_at < since + PATIENCE_MS {
            return None;
        }
        // A budget refuses only once it is spent.
        Some(if call.terms.is_budget { Ok(self.standing(&call.terms)) } else { Err(self.refusal(call)) })
    }

    fn refusal(&self, call: &Call) -> Refusal {
        let need = self.need(call);
        let waits = PARTS.map(|part| match self.excess(call, part, self.last.others_open[part]) {
            excess if excess <= SLACK => Duration::ZERO,
            _ if part == SLOTS => CONCURRENCY_WAIT,
            excess => time_to_drain(excess, call.terms.limits[part]),
        });
        let longest =
            PARTS.into_iter().filter(|part| !waits[*part].is_zero()).max_by_key(|part| waits[*part]);
        // Otherwise a replica that does not answer holds it, and nobody knows for how long.
        let lacking = || PARTS.into_iter().find(|part| self.spare[*part] < need[*part]).unwrap_or(SLOTS);
        let (part, wait) = longest.map_or_else(|| (lacking(), CONCURRENCY_WAIT), |part| (part, waits[part]));
        let limit = [Limit::Requests, Limit::Tokens, Limit::Concurrency][part];
        Refusal { limit, wait, standing: self.standing(&call.terms) }
    }

    fn need(&self, call: &Call) -> Amounts {
        match (call.terms.is_budget, self.mode) {
            (false, _) => [1.0, call.reservation, 1.0],
            (true, Mode::OneOf(_)) => [0.0, 1.0, 0.0],
            (true, Mode::Shared) => {
                let left = call.terms.limits[VOLUME] - self.taken(VOLUME);
                [0.0, self.dearest.min(left).max(1.0), 0.0]
            }
        }
    }

    /// By how much the call would pass a limit. One that is larger than a share runs alone, instead of never.
    fn excess(&self, call: &Call, part: usize, elsewhere: f64) -> f64 {
        let limit = call.terms.limits[part];
        let need = (self.need(call)[part] * self.weight()).min(limit.max(1.0));
        self.taken(part) + elsewhere - limit + need
    }

    fn taken(&self, part: usize) -> f64 {
        self.level[part] + (self.alone[part] + self.open[part]) * self.weight()
    }

    fn spend(&mut self, part: usize, amount: f64) {
        self.used_at = self.drained_at;
        if self.mode == Mode::Shared {
            self.level[part] += amount;
            self.unreported[part] += amount;
            self.spare[part] -= amount;
        } else {
            self.alone[part] += amount;
        }
    }

    fn weight(&self) -> f64 {
        match self.mode {
            Mode::Shared => 1.0,
            Mode::OneOf(replicas) => f64::from(replicas),
        }
    }

    const fn is_idle(&self) -> bool {
        self.drained_at >= self.used_at + IDLE_MS
    }

    fn is_unused(&self) -> bool {
        self.is_idle() && self.open == NOTHING && !self.has_waiters()
    }
}

fn time_to_drain(amount: f64, limit: f64) -> Duration {
    let exact = amount * MINUTE_MS as f64 / limit.max(1.0);
    let whole = exact as u64;
    Duration::from_millis(whole.saturating_add(u64::from(exact - whole as f64 > SLACK)))
}
