//! Pacing the retries of one loop, and telling of each outage once.

use std::fmt::Display;
use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Retry {
    /// What the loop does, to follow "cannot" in the log.
    job: &'static str,
    /// Set during an outage.
    pause: Option<Duration>,
}

impl Retry {
    pub const fn new(job: &'static str) -> Self {
        Self { job, pause: None }
    }

    /// How long to wait before the next attempt.
    pub fn failed(&mut self, error: &impl Display) -> Duration {
        if self.pause.is_none() {
            tracing::warn!("cannot {}, and will keep trying: {error}", self.job);
        }
        let pause = *self.pause.insert(self.pause.map_or(FIRST_PAUSE, |pause| LONGEST_PAUSE.min(pause * 2)));
        // Replicas that lost the control plane together should not all return at once.
        let [jitter] = pult_api::secret::random_bytes();
        pause - pause * u32::from(jitter) / 1024
    }

    pub fn succeeded(&mut self) {
        if self.pause.take().is_some() {
            tracing::info!("can {} again", self.job);
        }
    }
}
