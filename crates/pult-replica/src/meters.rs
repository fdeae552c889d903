//! What each payer under a budget has spent, as far as this replica knows.
//!
//! A meter rises by each call that ends here, and to any higher total from the control plane. Both
//! are lower bounds of the truth, so nothing counts twice, and a replica that is alone is exact.

use std::hash::BuildHasher as _;
use std::ops::Range;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use parking_lot::Mutex;
use pult_api::budget::{Budget, Payer, Period};
use pult_api::money::Amount;
use pult_api::snapshot::SpendEntry;
use pult_api::time::Time;

const SHARDS: usize = 64;
/// A reading of the clock may be this much behind one that came before it.
const SKEW: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct Tally {
    window: Range<Time>,
    spent: Amount,
}

struct Meter {
    current: Tally,
    /// The window that the clock last left, or one that the control plane has reached first.
    other: Tally,
}

impl Meter {
    /// A clock that jumps and returns finds its count again, and one that is only set back forgives nothing.
    fn turn_to(&mut self, period: Period, now: Time) {
        let is_set_back = now + SKEW < self.current.window.start;
        if is_set_back || now >= self.current.window.end {
            if !self.other.window.contains(&now) {
                let spent = if is_set_back { self.current.spent } else { Amount::default() };
                self.other = Tally { window: period.window(now), spent };
            }
            std::mem::swap(&mut self.current, &mut self.other);
        }
    }
}

/// Aligned so that two shards never share a cache line.
#[derive(Default)]
#[repr(align(64))]
struct Shard(Mutex<HashMap<(Payer, Period), Meter>>);

pub struct Meters(Box<[Shard]>);

impl Default for Meters {
    fn default() -> Self {
        Self((0..SHARDS).map(|_| Shard::default()).collect())
    }
}

impl Meters {
    /// How long the payer must wait, if the budget is spent.
    pub fn wait(&self, payer: Payer, budget: &Budget, now: Time) -> Option<Duration> {
        self.with(payer, budget.period, now, |meter| {
            (meter.spent >= budget.amount).then(|| meter.window.end.since(now))
        })
    }

    /// What the payer has spent, and in which window.
    pub fn read(&self, payer: Payer, period: Period, now: Time) -> (Amount, Range<Time>) {
        self.with(payer, period, now, |meter| (meter.spent, meter.window.clone()))
    }

    pub fn charge(&self, payer: Payer, period: Period, cost: Amount, now: Time) {
        self.with(payer, period, now, |meter| meter.spent = meter.spent.saturating_add(cost));
    }

    pub fn learn(&self, entry: &SpendEntry) {
        for total in &entry.windows {
            self.meter(entry.payer, total.period, total.since, |Meter { current, other }| {
                let tally = if current.window.start == total.since { current } else { other };
                if tally.window.start != total.since {
                    *tally = Tally { window: total.period.window(total.since), spent: Amount::default() };
                }
                tally.spent = tally.spent.max(total.amount);
            });
        }
    }

    fn with<T>(&self, payer: Payer, period: Period, now: Time, visit: impl FnOnce(&mut Tally) -> T) -> T {
        self.meter(payer, period, now, |meter| {
            meter.turn_to(period, now);
            visit(&mut meter.current)
        })
    }

    fn meter<T>(&self, payer: Payer, period: Period, now: Time, visit: impl FnOnce(&mut Meter) -> T) -> T {
        let fresh = || {
            let current = Tally { window: period.window(now), spent: Amount::default() };
            Meter { other: current.clone(), current }
        };
        let mut shard = self.0[FixedState::default().hash_one(payer) as usize % SHARDS].0.lock();
        visit(shard.entry((payer, period)).or_insert_with(fresh))
    }
}

#[cfg(test)]
mod tests {
    use pult_api::budget::{Scope, Spent};

    use super::*;

    #[test]
    fn own_calls_and_totals_never_count_twice_and_each_window_starts_afresh() {
        let (meters, payer, period) = (Meters::default(), Payer::key("default/k"), Period::Minutes(1));
        let amount = |text: &str| text.parse::<Amount>().unwrap();
        let budget = Budget { amount: amount("1"), period, scope: Scope::Key };
        let wait =
            |millis| meters.wait(payer, &budget, Time::from_millis(millis)).map(|wait| wait.as_millis());
        let learn = |since, text| {
            let windows = vec![Spent { period, since: Time::from_millis(since), amount: amount(text) }];
            meters.learn(&SpendEntry { payer, windows });
        };
        meters.charge(payer, period, amount("0.6"), Time::from_millis(1));
        learn(0, "0.6");
        learn(0, "0.9");
        assert_eq!(wait(2), None);
        meters.charge(payer, period, amount("0.1"), Time::from_millis(3));
        learn(0, "0.2");
        assert_eq!((wait(10_000), wait(60_000)), (Some(50_000), None));
        learn(0, "5");
        assert_eq!(wait(60_001), None);
        learn(60_000, "1");
        assert_eq!(wait(59_000), Some(61_000));
        assert_eq!((wait(6_000_000), wait(70_000)), (None, Some(50_000)), "a jump, and its correction");
        assert_eq!((wait(-30_000), wait(0)), (Some(30_000), None), "a step back holds for its own window");
    }
}
