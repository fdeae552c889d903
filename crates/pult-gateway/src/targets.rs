//! The snapshot's models and providers, prepared once so that no request parses or formats them.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arc_swap::{ArcSwap, Guard};
use foldhash::HashMap;
use pult_api::money::Price;
use pult_api::snapshot::{Adapter, ProviderEntry};
use pult_api::time::Time;
use pult_replica::{Catalog, WithSecret};

use crate::fault::Fault;
use crate::redact::Redactor;
use crate::upstream::{Endpoint, Failure, Trust};

/// A provider that is down fails every call, and the log needs only a sample.
const LOG_EVERY_MS: i64 = 10_000;

/// A model that can be called.
pub struct Target {
    pub model_id: Arc<str>,
    /// The name that callers use, as a JSON string.
    pub name_json: String,
    pub upstream_model_json: String,
    pub price: Option<Price>,
    pub created_at: Time,
    pub provider: Arc<Provider>,
}

pub struct Provider {
    id: Arc<str>,
    source: Arc<WithSecret<ProviderEntry>>,
    pub backend: Backend,
    logged_at: AtomicI64,
}

pub enum Backend {
    Http(Endpoint),
    Echo,
    /// Its endpoint or its credential cannot be put in a request.
    Unusable,
}

impl Provider {
    fn new(id: &Arc<str>, source: &Arc<WithSecret<ProviderEntry>>, trust: &Arc<Trust>) -> Self {
        let backend = match source.entry.adapter {
            Adapter::Echo => Backend::Echo,
            Adapter::Openai => (source.entry.endpoint.as_deref())
                .and_then(|url| Endpoint::new(url, source.secret.as_ref(), trust))
                .map_or(Backend::Unusable, Backend::Http),
        };
        Self { id: Arc::clone(id), source: Arc::clone(source), backend, logged_at: AtomicI64::new(0) }
    }

    /// Tells the operator of a failure, and gives what to tell the caller.
    pub fn blame(&self, failure: Failure) -> Fault {
        let (now, last) = (Time::now().millis(), self.logged_at.load(Ordering::Relaxed));
        if (now - last).abs() >= LOG_EVERY_MS && self.logged_at.swap(now, Ordering::Relaxed) == last {
            tracing::warn!("provider {} {failure}", self.id);
        }
        failure.into()
    }

    /// For words of this provider that are to reach a caller.
    pub fn redactor(&self) -> Redactor<'_> {
        let host = if let Backend::Http(endpoint) = &self.backend { Some(endpoint.host()) } else { None };
        Redactor::new(host, self.source.secret.as_ref())
    }
}

#[derive(Default)]
pub struct Targets {
    catalog: Arc<Catalog>,
    providers: HashMap<Arc<str>, Arc<Provider>>,
    by_name: HashMap<String, Arc<Target>>,
}

impl Targets {
    pub fn named(&self, name: &str) -> Option<&Arc<Target>> {
        self.by_name.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Target)> {
        self.by_name.iter().map(|(name, target)| (name.as_str(), target.as_ref()))
    }

    /// Providers that have not changed keep their open connections.
    fn successor(&self, catalog: &Arc<Catalog>, trust: &Arc<Trust>) -> Self {
        let providers: HashMap<_, _> = (catalog.providers.iter())
            .map(|(id, source)| {
                let kept = self.providers.get(id).filter(|provider| Arc::ptr_eq(&provider.source, source));
                (Arc::clone(id), kept.cloned().unwrap_or_else(|| Arc::new(Provider::new(id, source, trust))))
            })
            .collect();
        let json = |text: &str| serde_json::Value::from(text).to_string();
        let by_name = (catalog.models.iter())
            .filter_map(|(id, model)| {
                let target = Target {
                    model_id: Arc::clone(id),
                    name_json: json(&model.gateway_name),
                    upstream_model_json: json(&model.upstream_model),
                    price: model.price,
                    created_at: model.created_at,
                    provider: Arc::clone(providers.get(model.provider_id.as_str())?),
                };
                Some((model.gateway_name.clone(), Arc::new(target)))
            })
            .collect();
        Self { catalog: Arc::clone(catalog), providers, by_name }
    }
}

pub struct Directory {
    latest: ArcSwap<Targets>,
    trust: Arc<Trust>,
}

impl Directory {
    pub fn new(trust: Trust) -> Self {
        Self { latest: ArcSwap::default(), trust: Arc::new(trust) }
    }

    /// The targets of exactly this catalog. The first request to see a catalog prepares them, so they
    /// are never behind what the replica has acknowledged.
    pub fn targets(&self, catalog: &Arc<Catalog>) -> Guard<Arc<Targets>> {
        let latest = self.latest.load();
        if Arc::ptr_eq(&latest.catalog, catalog) {
            return latest;
        }
        let targets = Arc::new(latest.successor(catalog, &self.trust));
        self.latest.store(Arc::clone(&targets));
        Guard::from_inner(targets)
    }
}
