//! The daemon: it keeps one link to the control plane, and dials again whenever that ends.

use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use pult_api::fleet::facts::Facts;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::link::{DialError, Dialer};
use crate::units::Units;
use crate::{facts, session};

const FACTS_LOOK: Duration = Duration::from_secs(300);

pub struct Daemon {
    units: Arc<Units>,
}

impl Daemon {
    /// Locks the data folder, and takes up the units that are in it.
    pub fn open(data: &Path, root: Option<&Path>) -> io::Result<Self> {
        let root = root.map(std::path::absolute).transpose()?;
        Ok(Self { units: Units::open(std::path::absolute(data)?, root)? })
    }

    /// Returns only if the token is refused from the start. A node that has worked waits for its token to be good again.
    pub async fn run(&self, dialer: &Dialer) -> DialError {
        let (publisher, facts) = watch::channel(gather().await);
        tokio::select! {
            refusal = self.stay_connected(dialer, facts) => refusal,
            never = follow_facts(publisher) => match never {},
        }
    }

    async fn stay_connected(&self, dialer: &Dialer, facts: watch::Receiver<Facts>) -> DialError {
        let (mut outage, mut was_welcome, mut last_complaint) = (Outage::new(), false, String::new());
        loop {
            let complaint = match dialer.dial().await {
                Ok(stream) => {
                    let began = Instant::now();
                    let welcome = |machine: &str| {
                        tracing::info!("connected as the machine {machine}");
                        was_welcome = true;
                        last_complaint.clear();
                    };
                    let cause = session::run(stream, &self.units, facts.clone(), welcome).await;
                    outage.note_link(began.elapsed());
                    format!("the link has ended: {cause}")
                }
                Err(error) if error.is_refusal() && !was_welcome && !self.units.is_busy() => return error,
                Err(error) => format!("cannot connect: {error}"),
            };
            if complaint != last_complaint {
                tracing::warn!("{complaint}; trying again");
                last_complaint = complaint;
            }
            sleep(outage.pause()).await;
        }
    }
}

/// The time without a lasting link. Pauses grow with it, and are spread so that a fleet does not dial at once.
pub(crate) struct Outage(Instant);

impl Outage {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    pub fn note_link(&mut self, lasted: Duration) {
        self.0 = if lasted > Duration::from_secs(20) { Instant::now() } else { self.0 + lasted };
    }

    pub fn pause(&self) -> Duration {
        let middle = (self.0.elapsed() / 4).clamp(Duration::from_millis(200), Duration::from_secs(10));
        middle.mul_f64(0.5 + fastrand::f64())
    }
}

async fn gather() -> Facts {
    tokio::task::spawn_blocking(facts::gather).await.unwrap_or_default()
}

async fn follow_facts(publisher: watch::Sender<Facts>) -> Infallible {
    loop {
        sleep(FACTS_LOOK.mul_f64(0.8 + 0.4 * fastrand::f64())).await;
        let latest = gather().await;
        publisher.send_if_modified(|known| std::mem::replace(known, latest) != *known);
    }
}
