//! Noticing that the wall clock has jumped forward, by comparing it with the monotonic one.
//!
//! Stored times are the wall clock's. Where taking a jump for time that has passed would break a
//! promise or destroy something, ask here. A process knows only the jumps that it has lived through.

use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use pult_api::time::Time;

/// The margin that a replica's lease has anyway.
const NOISE: Duration = Duration::from_millis(100);
/// The time that an operator has to put a wrong clock right.
const DOUBT: Duration = Duration::from_secs(24 * 3600);
const MOST_JUMPS: usize = 64;

static CLOCK: Mutex<Clock> = Mutex::new(Clock { last: None, jumps: Vec::new() });

struct Clock {
    last: Option<(Time, Instant)>,
    jumps: Vec<Jump>,
}

struct Jump {
    from: Time,
    to: Time,
    seen: Instant,
}

impl Jump {
    fn length(&self) -> Duration {
        self.to.since(self.from)
    }
}

/// The clock with all jumps up to the present, which comes with it. Under the lock, readings are in order.
fn current() -> (MutexGuard<'static, Clock>, Time) {
    let mut clock = CLOCK.lock();
    let now = Time::now();
    clock.read(now, Instant::now());
    (clock, now)
}

/// A jump shows only between two readings, and a worker that stands by makes none of its own.
pub async fn keep_reading() {
    loop {
        drop(current());
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// How much of the time since `stamp` the clock has only skipped.
pub fn skipped_since(stamp: Time) -> Duration {
    current().0.skipped(|jump| stamp <= jump.from)
}

/// The same, at most. A stamp within a jump is from a host whose clock has not jumped.
pub fn most_skipped_since(stamp: Time) -> Duration {
    current().0.most_skipped_since(stamp)
}

/// `stamp` as today's clock would have shown it, for measuring how long something has taken.
pub fn adjusted(stamp: Time) -> Time {
    stamp + skipped_since(stamp)
}

/// The present without the last day's jumps, for removing what is old.
pub fn settled() -> Time {
    let (clock, now) = current();
    now - clock.skipped(|jump| jump.seen.elapsed() < DOUBT)
}

impl Clock {
    fn read(&mut self, wall: Time, seen: Instant) {
        let Some((before, then)) = self.last.replace((wall, seen)) else { return };
        let expected = before + seen.duration_since(then);
        if wall.since(expected) > NOISE {
            tracing::warn!("the clock has jumped forward, from {expected} to {wall}");
            self.jumps.push(Jump { from: expected, to: wall, seen });
        } else if expected.since(wall) > NOISE {
            tracing::warn!("the clock has jumped back, from {expected} to {wall}");
            self.jumps.iter_mut().for_each(|jump| jump.to = jump.to.min(wall));
            self.jumps.retain(|jump| jump.from < jump.to);
        }
        if self.jumps.len() > MOST_JUMPS {
            self.jumps.sort_by_key(Jump::length);
            self.jumps.remove(0);
        }
    }

    fn most_skipped_since(&self, stamp: Time) -> Duration {
        self.skipped(|jump| stamp < jump.to)
    }

    fn skipped(&self, counts: impl Fn(&Jump) -> bool) -> Duration {
        self.jumps.iter().filter(|jump| counts(jump)).map(Jump::length).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_counts_for_what_another_host_stamps_within_it() {
        let (mut clock, start) = (Clock { last: None, jumps: Vec::new() }, Instant::now());
        let at = |seconds: i64| Time::from_millis(seconds * 1000);
        clock.read(at(1000), start);
        clock.read(at(5001), start + Duration::from_secs(1));
        let skipped = [1000, 1030, 5002].map(|stamp| clock.most_skipped_since(at(stamp)).as_secs());
        assert_eq!(skipped, [4000, 4000, 0]);
    }

    #[test]
    fn only_a_jump_forward_counts_and_only_until_it_is_taken_back() {
        let (mut clock, start) = (Clock { last: None, jumps: Vec::new() }, Instant::now());
        // The wall clock, the monotonic one, and what has been skipped since 1000 and since 5000, in seconds.
        for (wall, monotonic, skipped) in [
            (1000, 0, [0, 0]),
            (1010, 10, [0, 0]),
            (5000, 20, [3980, 0]),
            (5008, 30, [3980, 0]),
            (6000, 32, [4970, 990]),
            (1040, 40, [20, 0]),
            (500, 50, [0, 0]),
        ] {
            clock.read(Time::from_millis(wall * 1000), start + Duration::from_secs(monotonic));
            let since = |stamp: i64| clock.skipped(|jump| stamp * 1000 <= jump.from.millis()).as_secs();
            assert_eq!([1000, 5000].map(since), skipped, "at {wall}");
        }
    }
}
