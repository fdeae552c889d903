//! Whether a provider or a model is in trouble. Time is an input.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Failure;

/// Trouble that nothing has renewed for this long is no longer known to be true.
const LAPSE: Duration = Duration::from_secs(180);

#[derive(Clone, Copy)]
struct Streak {
    length: u32,
    latest: Failure,
    at: Instant,
}

pub struct Health {
    /// This many failures in a row are trouble.
    tolerance: u32,
    /// Spares the calls to a healthy target the lock.
    has_streak: AtomicBool,
    streak: Mutex<Option<Streak>>,
}

impl Health {
    pub fn new(tolerance: u32) -> Self {
        Self { tolerance, has_streak: false.into(), streak: Mutex::default() }
    }

    pub fn failed(&self, failure: Failure, now: Instant) {
        let mut streak = self.streak.lock();
        // However seldom calls come, failures with no success between them are in a row.
        let length = streak.map_or(0, |streak| streak.length).saturating_add(1);
        *streak = Some(Streak { length, latest: failure, at: now });
        self.has_streak.store(true, Ordering::Relaxed);
    }

    /// Ends the streak, if what just happened disproves its latest failure.
    pub fn clear_if(&self, disproved: impl FnOnce(Failure) -> bool) {
        if self.has_streak.load(Ordering::Relaxed) {
            let mut streak = self.streak.lock();
            streak.take_if(|streak| disproved(streak.latest));
            self.has_streak.store(streak.is_some(), Ordering::Relaxed);
        }
    }

    pub fn trouble(&self, now: Instant) -> Option<Failure> {
        let streak = (*self.streak.lock())?;
        (streak.length >= self.tolerance && now < streak.at + LAPSE).then_some(streak.latest)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn trouble_is_a_recent_run_of_failures(calls in prop::collection::vec((prop::bool::weighted(0.7), 0..300u64), 0..40)) {
            let (health, mut now) = (Health::new(3), Instant::now());
            for (index, (fails, silence)) in calls.iter().enumerate() {
                if *fails { health.failed(Failure::TimedOut, now) } else { health.clear_if(|_| true) }
                now += Duration::from_secs(*silence);
                let run = calls[..=index].iter().rev().take_while(|(failed, _)| *failed).count();
                prop_assert_eq!(health.trouble(now), (run >= 3 && *silence < 180).then_some(Failure::TimedOut));
            }
        }
    }
}
