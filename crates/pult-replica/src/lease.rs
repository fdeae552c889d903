//! The right to serve, measured on two clocks.
//!
//! The monotonic clock cannot be set back, but stands still while the machine sleeps and means
//! nothing after a restart. The wall clock is the reverse. A lease ends when either says so.

use std::time::{Duration, Instant};

use pult_api::time::Time;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub wall: Time,
    pub monotonic: Instant,
}

impl Moment {
    pub fn now() -> Self {
        Self { wall: Time::now(), monotonic: Instant::now() }
    }
}

/// The part of a lease that outlives the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Term {
    from: Time,
    until: Time,
}

impl Term {
    /// Whether a restart would lose enough of `current` to be worth a write to disk.
    pub fn lags(self, current: Self) -> bool {
        let tolerance = (current.until.since(current.from) / 10).min(Duration::from_secs(60));
        // The wall clock was set back, so this term would now outlast the lease.
        current.from < self.from || current.until.since(self.until) > tolerance
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub term: Term,
    deadline: Option<Instant>,
}

impl Lease {
    /// It counts from the moment of asking, so it ends here before it ends at the control plane.
    pub fn granted(asked: Moment, length: Option<Duration>) -> Self {
        Self {
            term: Term { from: asked.wall, until: length.map_or(Time::NEVER, |length| asked.wall + length) },
            deadline: length.and_then(|length| asked.monotonic.checked_add(length)),
        }
    }

    /// What is left of a stored term, under a `length` that may have been shortened since.
    pub fn resumed(stored: Term, length: Option<Duration>, now: Moment) -> Option<Self> {
        let until = length.map_or(stored.until, |length| stored.until.min(stored.from + length));
        // A clock that shows a time before the grant cannot tell how much has passed.
        let holds = until == Time::NEVER || (stored.from..until).contains(&now.wall);
        holds.then(|| Self {
            term: Term { until, ..stored },
            deadline: now.monotonic.checked_add(until.since(now.wall)),
        })
    }

    pub fn holds_at(&self, now: Moment) -> bool {
        now.wall < self.term.until && self.deadline.is_none_or(|deadline| now.monotonic < deadline)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn either_clock_ends_a_lease() {
        let start = Moment::now();
        let lease = Lease::granted(start, Some(HOUR));
        assert!(
            lease.holds_at(Moment { wall: start.wall + HOUR / 2, monotonic: start.monotonic + HOUR / 2 })
        );
        assert!(!lease.holds_at(Moment { wall: start.wall + HOUR, ..start }), "the machine slept");
        assert!(
            !lease.holds_at(Moment { monotonic: start.monotonic + HOUR, ..start }),
            "the clock was set back"
        );
    }

    #[test]
    fn a_restart_never_lengthens_a_lease() {
        let start = Moment::now();
        let stored = Lease::granted(start, Some(HOUR)).term;
        let resumed = |length, wall| Lease::resumed(stored, length, Moment { wall, ..start });

        let half = resumed(None, start.wall + HOUR / 2).unwrap();
        assert_eq!(half.term, stored);
        assert!(!half.holds_at(Moment { monotonic: start.monotonic + HOUR / 2, ..start }));
        assert!(resumed(Some(HOUR), start.wall + HOUR).is_none());
        assert!(resumed(Some(HOUR / 4), start.wall + HOUR / 2).is_none());
        assert!(resumed(Some(HOUR), start.wall - HOUR).is_none());
    }

    #[test]
    fn an_endless_lease_needs_no_clock() {
        let start = Moment::now();
        let stored = Lease::granted(start, None).term;
        assert!(Lease::resumed(stored, None, Moment { wall: Time::default(), ..start }).is_some());
    }

    #[test]
    fn the_disk_may_lag_a_little_and_never_lead() {
        let start = Moment::now();
        let term = |wall| Lease::granted(Moment { wall, ..start }, Some(HOUR)).term;
        assert!(!term(start.wall).lags(term(start.wall + Duration::from_secs(59))));
        assert!(term(start.wall).lags(term(start.wall + Duration::from_secs(61))));
        assert!(term(start.wall).lags(term(start.wall - Duration::from_secs(1))));
    }
}
