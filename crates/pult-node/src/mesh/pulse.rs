//! Noticing that an idle connection has died, and trying again.

use std::io;
use std::time::Duration;

use super::circuit::Signal;
use crate::link::{Stream, frame};

pub const PULSE: Duration = Duration::from_secs(2);
pub const SILENCE: Duration = Duration::from_secs(6);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// Exchanges pulses until the peer falls silent or hangs up, and says which.
pub async fn keep_alive(stream: Stream) -> io::Error {
    converse(stream, std::future::pending, |_| Err(frame::unexpected())).await
}

/// The same, and also sends what `next` gives, and shows `hear` the signals that are no pulses.
/// The futures of `next` are dropped at each pulse.
pub async fn converse<F: Future<Output = Signal>>(
    stream: Stream,
    next: impl Fn() -> F,
    mut hear: impl FnMut(Signal) -> io::Result<()>,
) -> io::Error {
    let (mut reading, mut writing) = tokio::io::split(stream);
    let speaking = async {
        loop {
            let signal = tokio::time::timeout(PULSE, next()).await.unwrap_or(Signal::Pulse);
            if let Err(error) = frame::send(&mut writing, &signal).await {
                return error;
            }
        }
    };
    let listening = async {
        loop {
            let heard = match frame::within(SILENCE, frame::receive(&mut reading)).await {
                Ok(Signal::Pulse) => Ok(()),
                received => received.and_then(&mut hear),
            };
            if let Err(error) = heard {
                return error;
            }
        }
    };
    tokio::select! {
        error = speaking => error,
        error = listening => error,
    }
}

/// Pauses that grow, and a memory of the last failure, so that one which repeats is logged once.
#[derive(Default)]
pub struct Retry {
    pause: Duration,
    last_failure: String,
}

impl Retry {
    pub fn is_news(&mut self, failure: String) -> bool {
        std::mem::replace(&mut self.last_failure, failure) != self.last_failure
    }

    pub async fn pause(&mut self) {
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        tokio::time::sleep(self.pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}
