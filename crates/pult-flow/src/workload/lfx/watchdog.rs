//! Noticing a child whose event loop is stuck, which holds up every caller.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use crate::run::MAX_RUN_TIME;

const PERIOD: Duration = Duration::from_secs(5);
const MAX_COMPUTING: Duration = Duration::from_secs(60);
/// A tenth of a period, in Linux's ticks of 10 ms.
const BUSY_TICKS: u64 = 50;

/// Some components block the loop while they fetch, so a child that only waits has as long as a run.
#[derive(Default)]
struct Silence {
    total: Duration,
    computing: Duration,
}

impl Silence {
    fn add_period(&mut self, was_busy: bool) {
        self.total += PERIOD;
        if was_busy {
            self.computing += PERIOD;
        }
    }

    fn is_too_long(&self) -> bool {
        self.computing >= MAX_COMPUTING || self.total >= MAX_RUN_TIME
    }
}

/// Pings the child, and returns when it is stuck. The reader of its lines sets `heard`.
pub(super) async fn until_stuck(process: Option<u32>, requests: &UnboundedSender<Value>, heard: &AtomicBool) {
    let ticks = || cpu_ticks(&std::fs::read_to_string(format!("/proc/{}/stat", process?)).ok()?);
    let mut silence = Silence::default();
    while !silence.is_too_long() {
        let before = ticks();
        let _ = requests.send(json!({"ping": true}));
        tokio::time::sleep(PERIOD).await;
        match heard.swap(false, Ordering::Relaxed) {
            true => silence = Silence::default(),
            false => silence.add_period(before.zip(ticks()).is_none_or(|(old, new)| new >= old + BUSY_TICKS)),
        }
    }
    tracing::error!("lfx has not answered for {} seconds, and is ended", silence.total.as_secs());
}

/// The sum of `utime` and `stime`.
fn cpu_ticks(stat: &str) -> Option<u64> {
    let fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.skip(11).take(2).map(|field| field.parse::<u64>().ok()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_may_wait_longer_than_it_may_compute() {
        for (is_busy, seconds) in [(true, 60), (false, 300)] {
            let mut silence = Silence::default();
            while !silence.is_too_long() {
                silence.add_period(is_busy);
            }
            assert_eq!(silence.total.as_secs(), seconds);
        }
    }

    #[test]
    fn cpu_time_is_read_past_any_name() {
        assert_eq!(cpu_ticks("7 (a) b) R 1 7 7 0 -1 4 9 0 0 0 120 3 50 50 20"), Some(123));
    }
}
