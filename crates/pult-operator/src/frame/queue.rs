//! Which resource is looked at when. No I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(250);

/// What follows a pass.
#[derive(Clone, Copy, Debug)]
pub enum Next {
    After(Duration),
    /// After a pause that doubles up to this.
    BackOff(Duration),
    Forget,
}

#[derive(Default)]
struct Entry {
    due: Option<Instant>,
    is_running: bool,
    setbacks: u32,
}

/// One pass at a time runs for a key, and a wake during it leads to another.
pub struct Queue<K>(BTreeMap<K, Entry>);

impl<K: Ord + Clone> Queue<K> {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn wake(&mut self, key: K, now: Instant) {
        let entry = self.0.entry(key).or_default();
        entry.due = Some(entry.due.map_or(now, |due| due.min(now)));
        entry.setbacks = 0;
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.0.values().filter(|entry| !entry.is_running).filter_map(|entry| entry.due).min()
    }

    /// The one that has waited longest.
    pub fn take(&mut self, now: Instant) -> Option<K> {
        let is_due = |entry: &Entry| !entry.is_running && entry.due.is_some_and(|due| due <= now);
        let (key, entry) = self.0.iter_mut().filter(|(_, it)| is_due(it)).min_by_key(|(_, it)| it.due)?;
        (entry.due, entry.is_running) = (None, true);
        Some(key.clone())
    }

    pub fn finish(&mut self, key: &K, next: Next, now: Instant) {
        let Some(entry) = self.0.get_mut(key) else { return };
        entry.is_running = false;
        match next {
            _ if entry.due.is_some() => {}
            Next::After(pause) => (entry.due, entry.setbacks) = (Some(now + pause), 0),
            Next::BackOff(longest) => {
                entry.due = Some(now + longest.min(FIRST_PAUSE * 2_u32.pow(entry.setbacks.min(16))));
                entry.setbacks = entry.setbacks.saturating_add(1);
            }
            Next::Forget => drop(self.0.remove(key)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn pauses_double_up_to_their_limit() {
        let (mut queue, mut now) = (Queue::new(), Instant::now());
        queue.wake(0, now);
        for expected in [250, 500, 1000, 1500, 1500] {
            assert_eq!(queue.take(now), Some(0));
            queue.finish(&0, Next::BackOff(Duration::from_millis(1500)), now);
            assert_eq!(queue.take(now), None);
            now += Duration::from_millis(expected);
            assert_eq!(queue.next_due(), Some(now));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(8), ..ProptestConfig::default() })]

        #[test]
        fn no_wake_is_lost_and_no_key_runs_twice(steps in prop::collection::vec((0..5_u8, 0..3_u8), 0..60)) {
            let (mut queue, now, hour) = (Queue::new(), Instant::now(), Duration::from_secs(3600));
            let (mut woken, mut running) = (BTreeSet::new(), BTreeSet::new());
            for (action, key) in steps {
                match action {
                    0 => {
                        queue.wake(key, now);
                        woken.insert(key);
                    }
                    1 => match queue.take(now) {
                        Some(taken) => prop_assert!(woken.remove(&taken) && running.insert(taken)),
                        None => prop_assert!(woken.is_subset(&running)),
                    },
                    _ if running.remove(&key) => {
                        let next = [Next::After(hour), Next::BackOff(hour), Next::Forget];
                        queue.finish(&key, next[usize::from(action) - 2], now);
                    }
                    _ => {}
                }
            }
        }
    }
}
