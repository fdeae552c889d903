//! One caller's limits: a leaky bucket each for requests and tokens, and a count of open calls.
//!
//! The state says what was spent, not what is left, and the tier comes with each call. So a changed
//! tier applies at once, and forgives nothing.

use std::time::Duration;

use pult_api::snapshot::TierEntry;

/// It refuses nothing, so replicas need not share a count of it.
pub const UNLIMITED: TierEntry = TierEntry {
    requests_per_minute: u64::MAX,
    tokens_per_minute: u64::MAX,
    max_concurrent_requests: None,
    budget: None,
};

/// Longer than any period that ends.
const NO_END: Duration = Duration::from_secs(100 * 366 * 24 * 3600);
pub const MINUTE_MS: u64 = 60_000;
/// Nobody knows when an open call will end, so this is only a hint.
pub const CONCURRENCY_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Requests,
    Tokens,
    Concurrency,
    Budget,
}

/// How much of one allowance is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gauge {
    pub limit: u64,
    pub remaining: u64,
    /// The time until all of it is back.
    pub reset: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    pub requests: Gauge,
    pub tokens: Gauge,
}

#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    pub limit: Limit,
    pub wait: Duration,
    pub standing: Standing,
}

impl Refusal {
    /// The wait in whole seconds, rounded up so that a caller who obeys it gets in.
    pub fn retry_after(&self) -> u64 {
        self.wait.as_secs() + u64::from(self.wait.subsec_nanos() > 0)
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.limit {
            Limit::Requests => {
                write!(formatter, "the limit of {} requests a minute", self.standing.requests.limit)
            }
            Limit::Tokens => write!(formatter, "the limit of {} tokens a minute", self.standing.tokens.limit),
            Limit::Concurrency => write!(formatter, "the limit of concurrent requests"),
            Limit::Budget if self.wait > NO_END => {
                return write!(formatter, "the budget is spent, and does not start again");
            }
            Limit::Budget => write!(formatter, "the budget of this period"),
        }?;
        let (count, unit) = match self.retry_after() {
            seconds @ ..7_200 => (seconds, "s"),
            seconds @ ..172_800 => (seconds.div_ceil(3_600), "hours"),
            seconds => (seconds.div_ceil(86_400), "days"),
        };
        write!(formatter, " is reached; try again in {count} {unit}")
    }
}

/// A spent amount in 60,000ths, so that a limit of N a minute drains exactly N each millisecond.
#[derive(Clone, Copy, Debug, Default)]
struct Bucket(u64);

impl Bucket {
    const fn plus(self, amount: u64) -> Self {
        Self(self.0.saturating_add(amount.saturating_mul(MINUTE_MS)))
    }

    const fn drained(self, limit: u64, millis: u64) -> Self {
        Self(self.0.saturating_sub(limit.saturating_mul(millis)))
    }

    /// The time until it has drained to `level`.
    fn time_until(self, level: u64, limit: u64) -> Duration {
        Duration::from_millis(self.0.saturating_sub(level.saturating_mul(MINUTE_MS)).div_ceil(limit.max(1)))
    }

    fn gauge(self, limit: u64) -> Gauge {
        Gauge {
            limit,
            remaining: limit.saturating_sub(self.0.div_ceil(MINUTE_MS)),
            reset: self.time_until(0, limit),
        }
    }
}

#[derive(Debug, Default)]
pub struct Spending {
    requests: Bucket,
    tokens: Bucket,
    /// Held for open calls. It does not drain, so giving it back never erases what others spent.
    reserved: u64,
    drained_at: u64,
    open_calls: u32,
}

impl Spending {
    /// Opens a call that may use `tokens`, and says how many were reserved. A refusal spends nothing.
    ///
    /// A call that may use more than the whole limit reserves the whole limit: it runs alone, instead
    /// of never. `now` is in milliseconds on a monotonic clock.
    pub fn open(&mut self, tier: &TierEntry, tokens: u64, now: u64) -> Result<(u64, Standing), Refusal> {
        self.drain(tier, now);
        let (rpm, tpm) = (tier.requests_per_minute, tier.tokens_per_minute);
        let reservation = tokens.min(tpm.max(1));
        let crowded = tier.max_concurrent_requests.is_some_and(|most| self.open_calls >= most);
        let waits = [
            (self.requests.plus(1).time_until(rpm, rpm), Limit::Requests),
            (self.tokens.plus(self.reserved).plus(reservation).time_until(tpm, tpm), Limit::Tokens),
            (if crowded { CONCURRENCY_WAIT } else { Duration::ZERO }, Limit::Concurrency),
        ];
        if let Some((wait, limit)) =
            waits.into_iter().filter(|(wait, _)| !wait.is_zero()).max_by_key(|(wait, _)| *wait)
        {
            return Err(Refusal { limit, wait, standing: self.standing(tier) });
        }
        self.requests = self.requests.plus(1);
        self.reserved = self.reserved.saturating_add(reservation);
        self.open_calls += 1;
        Ok((reservation, self.standing(tier)))
    }

    /// Refuses a call for a budget, which is kept elsewhere.
    pub fn over_budget(&mut self, tier: &TierEntry, wait: Duration, now: u64) -> Refusal {
        self.drain(tier, now);
        Refusal { limit: Limit::Budget, wait, standing: self.standing(tier) }
    }

    /// Ends a call. What it used beyond the limit is a debt, which later calls wait for.
    pub fn close(&mut self, tier: &TierEntry, reservation: u64, used: u64, now: u64) -> Standing {
        self.drain(tier, now);
        self.reserved = self.reserved.saturating_sub(reservation);
        self.tokens = self.tokens.plus(used);
        self.open_calls -= 1;
        self.standing(tier)
    }

    fn drain(&mut self, tier: &TierEntry, now: u64) {
        // Threads read the clock before they take the lock, so `now` can be slightly behind.
        let millis = now.saturating_sub(self.drained_at);
        self.drained_at += millis;
        self.requests = self.requests.drained(tier.requests_per_minute, millis);
        self.tokens = self.tokens.drained(tier.tokens_per_minute, millis);
    }

    fn standing(&self, tier: &TierEntry) -> Standing {
        Standing {
            requests: self.requests.gauge(tier.requests_per_minute),
            tokens: self.tokens.plus(self.reserved).gauge(tier.tokens_per_minute),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const fn tier(requests_per_minute: u64, tokens_per_minute: u64) -> TierEntry {
        TierEntry { requests_per_minute, tokens_per_minute, max_concurrent_requests: None, budget: None }
    }

    fn call(spending: &mut Spending, tier: &TierEntry, tokens: u64, now: u64) -> Result<Standing, Refusal> {
        let (reservation, _) = spending.open(tier, tokens, now)?;
        Ok(spending.close(tier, reservation, tokens, now))
    }

    #[test]
    fn a_whole_minute_can_be_spent_at_once() {
        let (tier, mut spending) = (tier(10, 1000), Spending::default());
        for left in (0..10).rev() {
            assert_eq!(call(&mut spending, &tier, 100, 0).unwrap().requests.remaining, left);
        }
        assert_eq!(call(&mut spending, &tier, 1, 0).unwrap_err().retry_after(), 6);
    }

    #[test]
    fn steady_use_below_the_limit_is_never_refused() {
        for calls_a_minute in [1, 7, 100] {
            let (tier, mut spending) = (tier(500, 1000), Spending::default());
            for index in 0..5 * calls_a_minute {
                call(&mut spending, &tier, 700 / calls_a_minute, index * MINUTE_MS / calls_a_minute).unwrap();
            }
        }
    }

    #[test]
    fn a_call_larger_than_the_limit_runs_alone_and_leaves_a_debt() {
        let (tier, mut spending) = (tier(100, 100), Spending::default());
        assert_eq!(spending.open(&tier, u64::MAX, 0).unwrap().0, 100);
        assert_eq!(spending.open(&tier, 1, 0).unwrap_err().limit, Limit::Tokens);
        spending.close(&tier, 100, 299, 0);
        assert_eq!(spending.open(&tier, 1, 0).unwrap_err().retry_after(), 120);
    }

    #[test]
    fn a_reservation_given_back_frees_only_itself() {
        let (tier, mut spending) = (tier(100, 100), Spending::default());
        let (held, _) = spending.open(&tier, 60, 0).unwrap();
        call(&mut spending, &tier, 40, 5 * MINUTE_MS).unwrap();
        assert_eq!(spending.close(&tier, held, 0, 5 * MINUTE_MS).tokens.remaining, 60);
    }

    #[test]
    fn a_long_wait_is_said_in_hours_or_days_and_never_too_short() {
        let gauge = Bucket::default().gauge(1);
        let standing = Standing { requests: gauge, tokens: gauge };
        for (seconds, said) in [(90, "90 s"), (54_129, "16 hours"), (172_801, "3 days")] {
            let refusal = Refusal { limit: Limit::Budget, wait: Duration::from_secs(seconds), standing };
            assert!(refusal.to_string().ends_with(&format!("try again in {said}")), "{refusal}");
        }
    }

    #[test]
    fn extreme_limits_do_not_overflow() {
        call(&mut Spending::default(), &tier(u64::MAX, u64::MAX), u64::MAX, u64::MAX).unwrap();
        call(&mut Spending::default(), &tier(0, 1), 1, 0).unwrap_err();
        call(&mut Spending::default(), &tier(1, 0), 1, 0).unwrap_err();
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_wait_is_exact_and_the_rate_holds(
            rpm in 1..50u64,
            tpm in 100..2000u64,
            calls in prop::collection::vec((0..3000u64, 1..100u64), 1..200),
        ) {
            let (tier, mut spending) = (tier(rpm, tpm), Spending::default());
            let (mut now, mut requests, mut spent) = (0, 0, 0);
            for (pause, tokens) in calls {
                now += pause;
                if let Err(refusal) = call(&mut spending, &tier, tokens, now) {
                    now += refusal.wait.as_millis() as u64;
                    prop_assert!(call(&mut spending, &tier, tokens, now - 1).is_err());
                    prop_assert!(call(&mut spending, &tier, tokens, now).is_ok());
                }
                (requests, spent) = (requests + 1, spent + tokens);
                prop_assert!(requests * MINUTE_MS <= rpm * (MINUTE_MS + now));
                prop_assert!(spent * MINUTE_MS <= tpm * (MINUTE_MS + now));
            }
        }
    }
}
