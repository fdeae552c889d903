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

struct Meter {
    window: Range<Time>,
    spent: Amount,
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
            self.with(entry.payer, total.period, total.since, |meter| {
                if meter.window.start == total.since {
                    meter.spent = meter.spent.max(total.amount);
                }
            });
        }
    }

    /// A meter only ever moves on to a later window, so a clock that is set back forgives nothing.
    fn with<T>(&self, payer: Payer, period: Period, now: Time, visit: impl FnOnce(&mut Meter) -> T) -> T {
        let fresh = || Meter { window: period.window(now), spent: Amount::default() };
        let mut shard = self.0[FixedState::default().hash_one(payer) as usize % SHARDS].0.lock();
        let meter = shard.entry((payer, period)).or_insert_with(fresh);
        if now >= meter.window.end {
            *meter = fresh();
        }
        visit(meter)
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
    }
}
