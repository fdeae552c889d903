//! How many refusals a caller gets entries for. The rest are only counted. It does no I/O.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use pult_api::audit::Refusal;

#[derive(Clone, Copy)]
pub struct Allowance {
    /// So many at once.
    pub burst: u32,
    /// And then one in this time.
    pub interval: Duration,
}

/// A subject, and the namespace that it is bound to.
pub type Who = (String, Option<String>);
/// Its size is bounded by the routes and codes that pult has.
pub type Counts = BTreeMap<Refusal, u64>;

#[derive(Default)]
pub struct Throttle {
    /// When each caller has its whole allowance again.
    rested_at: HashMap<Who, Instant>,
    folded: HashMap<Who, Counts>,
}

impl Throttle {
    pub fn admits(&mut self, who: &Who, allowance: Allowance, now: Instant) -> bool {
        let rested_at = self.rested_at.entry(who.clone()).or_insert(now);
        let next = now.max(*rested_at) + allowance.interval;
        let is_admitted = next <= now + allowance.interval * allowance.burst;
        if is_admitted {
            *rested_at = next;
        }
        is_admitted
    }

    pub fn fold(&mut self, who: Who, refusal: Refusal, count: u64) {
        *self.folded.entry(who).or_default().entry(refusal).or_default() += count;
    }

    /// Also forgets the callers that have rested.
    pub fn take_folded(&mut self, now: Instant) -> HashMap<Who, Counts> {
        self.rested_at.retain(|_, rested_at| *rested_at > now);
        std::mem::take(&mut self.folded)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn nobody_exceeds_their_allowance_or_spends_another_s(
            events in prop::collection::vec((0..2usize, 0..4u64, any::<bool>()), 0..200),
        ) {
            let allowance = Allowance { burst: 5, interval: Duration::from_secs(10) };
            let (start, mut throttle) = (Instant::now(), Throttle::default());
            let (mut seconds, mut tried, mut admitted) = (0, [0; 2], [0; 2]);
            for (caller, pause, tidies) in events {
                seconds += pause;
                let now = start + Duration::from_secs(seconds);
                if tidies {
                    throttle.take_folded(now);
                }
                tried[caller] += 1;
                admitted[caller] += u64::from(throttle.admits(&(caller.to_string(), None), allowance, now));
                prop_assert!((tried[caller].min(5)..=5 + seconds / 10).contains(&admitted[caller]));
            }
            throttle.take_folded(start + Duration::from_secs(seconds + 50));
            prop_assert!(throttle.rested_at.is_empty());
        }
    }
}
