//! A provider as one gateway knows it: its connections, and its health.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pult_api::snapshot::ProviderEntry;
use pult_api::time::Time;
use pult_replica::WithSecret;
use secrecy::ExposeSecret as _;

use crate::client::Endpoint;
use crate::health::Health;
use crate::target::connect_timeout;
use crate::{Failure, Network, Redactor, listing};

/// A provider that is down fails every call, and the log needs only a sample.
const LOG_EVERY_MS: i64 = 10_000;
const FAILURES_FOR_TROUBLE: u32 = 2;
const PROBE_PAUSE: Duration = Duration::from_secs(3);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Provider {
    pub id: Arc<str>,
    pub source: Arc<WithSecret<ProviderEntry>>,
    /// Absent for `echo`, and when the endpoint or the credential cannot be put in a request.
    pub endpoint: Option<Endpoint>,
    pub health: Health,
    logged_at: AtomicI64,
    next_probe: Mutex<Option<Instant>>,
    /// A probe has cleared a refused credential, and no call has borne that out yet. Some servers
    /// list their models for anybody, so a second such probe is not believed.
    probe_vouched: AtomicBool,
}

impl Provider {
    pub fn new(id: &Arc<str>, source: &Arc<WithSecret<ProviderEntry>>, network: &Network) -> Self {
        Self {
            id: Arc::clone(id),
            source: Arc::clone(source),
            endpoint: Endpoint::new(&source.entry, source.secret.as_ref(), network),
            health: Health::new(FAILURES_FOR_TROUBLE),
            logged_at: AtomicI64::new(0),
            next_probe: Mutex::default(),
            probe_vouched: false.into(),
        }
    }

    pub fn is_made_from(&self, source: &WithSecret<ProviderEntry>) -> bool {
        let [own, other] = [&*self.source, source].map(|it| it.secret.as_ref().map(|it| it.expose_secret()));
        self.source.entry == source.entry && own == other
    }

    pub fn redactor(&self) -> Redactor<'_> {
        let credential = self.source.secret.as_ref();
        self.endpoint.as_ref().map_or_else(|| Redactor::new(None, credential), |at| at.redactor(credential))
    }

    pub fn succeeded(&self) {
        self.health.clear_if(|_| true);
        if self.probe_vouched.load(Ordering::Relaxed) {
            self.probe_vouched.store(false, Ordering::Relaxed);
        }
    }

    /// Says whether the failure is the provider's, and not just one model's.
    pub fn failed(&self, failure: Failure, now: Instant) -> bool {
        let is_own = failure.is_about_connecting() || failure.is_about_credential();
        if is_own {
            self.health.failed(failure, now);
        } else if failure != Failure::TimedOut {
            // It was reached. A timeout leaves that open, since it may have struck while connecting.
            self.health.clear_if(Failure::is_about_connecting);
        }
        is_own
    }

    pub fn log(&self, failure: Failure) {
        let (now, last) = (Time::now().millis(), self.logged_at.load(Ordering::Relaxed));
        if (now - last).abs() >= LOG_EVERY_MS && self.logged_at.swap(now, Ordering::Relaxed) == last {
            tracing::warn!("provider {} {}", self.id, failure.reason());
        }
    }

    /// Starts to ask for the list of models, which costs nothing, unless that was just done.
    pub fn probe(self: &Arc<Self>, now: Instant) {
        let mut next = self.next_probe.lock();
        if let Ok(runtime) = tokio::runtime::Handle::try_current()
            && next.is_none_or(|next| next <= now)
        {
            *next = Some(now + PROBE_TIMEOUT + PROBE_PAUSE);
            runtime.spawn(Arc::clone(self).run_probe());
        }
    }

    pub async fn run_probe(self: Arc<Self>) {
        let ask = async {
            let endpoint = self.endpoint.as_ref().ok_or(Failure::Misconfigured)?;
            let connect = connect_timeout(self.source.entry.timeouts).min(PROBE_TIMEOUT / 2);
            listing::ask(endpoint, "/models", connect).await
        };
        match tokio::time::timeout(PROBE_TIMEOUT, ask).await.unwrap_or(Err(Failure::TimedOut)) {
            Ok(_) => self.health.clear_if(|failure| {
                !failure.is_about_credential() || !self.probe_vouched.swap(true, Ordering::Relaxed)
            }),
            // A credential may be good for calls and not for the list.
            Err(failure)
                if failure.is_about_credential()
                    && !self.health.trouble(Instant::now()).is_some_and(Failure::is_about_credential) =>
            {
                self.health.clear_if(Failure::is_about_connecting);
            }
            Err(failure) => _ = self.failed(failure, Instant::now()),
        }
        *self.next_probe.lock() = Some(Instant::now() + PROBE_PAUSE);
    }
}
