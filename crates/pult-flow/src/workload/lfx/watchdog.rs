//! Noticing a child whose event loop is stuck, which holds up every caller.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use crate::run::MAX_RUN_TIME;

/// For tests, which cannot wait a minute: milliseconds in place of [`PERIOD`].
pub const PING_VARIABLE: &str = "PULT_TEST_LFX_PING_MS";
const PERIOD: Duration = Duration::from_secs(5);
const MAX_BUSY_PERIODS: u32 = 12;
/// Linux's unit of CPU time.
const TICK: Duration = Duration::from_millis(10);

/// Some components block the loop while they fetch, so a child that only waits has as long as a run.
#[derive(Default)]
struct Silence {
    total: Duration,
    busy_periods: u32,
}

impl Silence {
    fn add(&mut self, period: Duration, was_busy: bool) {
        self.total += period;
        self.busy_periods += u32::from(was_busy);
    }

    fn is_too_long(&self) -> bool {
        self.busy_periods >= MAX_BUSY_PERIODS || self.total >= MAX_RUN_TIME
    }
}

/// Pings the child, and returns when it is stuck. The reader of its lines sets `heard`.
pub(super) async fn until_stuck(process: Option<u32>, requests: &UnboundedSender<Value>, heard: &AtomicBool) {
    let ticks = || cpu_ticks(&std::fs::read_to_string(format!("/proc/{}/stat", process?)).ok()?);
    let period = std::env::var(PING_VARIABLE).ok().and_then(|text| text.parse().ok());
    let period = period.map_or(PERIOD, Duration::from_millis);
    let is_busy = |(old, new): (u64, u64)| TICK.mul_f64(new.saturating_sub(old) as f64) >= period / 10;
    let mut silence = Silence::default();
    while !silence.is_too_long() {
        let before = ticks();
        let _ = requests.send(json!({"ping": true}));
        tokio::time::sleep(period).await;
        match heard.swap(false, Ordering::Relaxed) {
            true => silence = Silence::default(),
            false => silence.add(period, before.zip(ticks()).is_none_or(is_busy)),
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
                silence.add(PERIOD, is_busy);
            }
            assert_eq!(silence.total.as_secs(), seconds);
        }
    }

    #[test]
    fn cpu_time_is_read_past_any_name() {
        assert_eq!(cpu_ticks("7 (a) b) R 1 7 7 0 -1 4 9 0 0 0 120 3 50 50 20"), Some(123));
    }
}
