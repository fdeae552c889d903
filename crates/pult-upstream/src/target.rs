//! A model that can be called, prepared once so that no request parses or formats it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use pult_api::money::Price;
use pult_api::snapshot::{Adapter, ModelEntry, Timeouts};
use pult_telemetry::Meter;

use crate::cooldown::Cooldown;
use crate::health::Health;
use crate::provider::Provider;
use crate::{Failure, Redactor};

const DEFAULT_CONNECT: Duration = Duration::from_secs(5);
/// As good as for ever, and safe to add to any instant.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
const FAILURES_FOR_TROUBLE: u32 = 3;

/// The timeouts that hold for one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patience {
    pub connect: Duration,
    pub first_byte: Duration,
    pub idle: Duration,
}

impl Patience {
    pub(crate) fn new(default: Duration) -> Self {
        Self { connect: DEFAULT_CONNECT, first_byte: default.min(LONGEST), idle: default.min(LONGEST) }
    }

    pub(crate) fn overridden(self, by: Timeouts) -> Self {
        Self {
            connect: duration(by.connect_seconds).unwrap_or(self.connect),
            first_byte: duration(by.first_byte_seconds).unwrap_or(self.first_byte),
            idle: duration(by.idle_seconds).unwrap_or(self.idle),
        }
    }
}

pub(crate) fn connect_timeout(of_provider: Timeouts) -> Duration {
    duration(of_provider.connect_seconds).unwrap_or(DEFAULT_CONNECT)
}

pub(crate) fn duration(seconds: Option<f64>) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds?.min(LONGEST.as_secs_f64())).ok()
}

/// What a gateway has learnt of a model. It lasts until the model or its provider changes.
pub(crate) struct Model {
    pub id: Arc<str>,
    pub source: Arc<ModelEntry>,
    pub provider: Arc<Provider>,
    pub health: Health,
    /// The [`api_bit`]s of the calls that it has served.
    served_apis: AtomicU8,
}

impl Model {
    pub fn new(id: &Arc<str>, source: &Arc<ModelEntry>, provider: &Arc<Provider>) -> Self {
        Self {
            id: Arc::clone(id),
            source: Arc::clone(source),
            provider: Arc::clone(provider),
            health: Health::new(FAILURES_FOR_TROUBLE),
            served_apis: AtomicU8::new(0),
        }
    }

    pub fn succeeded(&self, api: u8) {
        self.provider.succeeded();
        self.health.clear_if(|_| true);
        if self.served_apis.load(Ordering::Relaxed) & api != api {
            self.served_apis.fetch_or(api, Ordering::Relaxed);
        }
    }

    /// Says whether the failure is held against the model or its provider.
    pub fn failed(&self, api: u8, failure: Failure, now: Instant) -> bool {
        self.provider.log(failure);
        let is_providers = self.provider.failed(failure, now);
        let served = self.served_apis.load(Ordering::Relaxed);
        if failure.says_nothing() || (failure.may_be_wrong_api() && served != 0 && served & api == 0) {
            return false;
        }
        if !is_providers && !matches!(failure, Failure::RateLimited(_)) {
            self.health.failed(failure, now);
        }
        true
    }
}

/// Tells apart the APIs of which a model may have one and lack another.
pub(crate) fn api_bit(path: &str) -> u8 {
    const APIS: [&str; 7] =
        ["/chat/", "/messages/count", "/messages", "/responses", "/completions", "/embeddings", "/audio/"];
    1 << APIS.iter().position(|api| path.starts_with(api)).unwrap_or(APIS.len())
}

/// A model as one offer calls it.
#[derive(Clone)]
pub struct Target {
    pub model_id: Arc<str>,
    pub upstream_model: String,
    pub upstream_model_json: String,
    pub price: Option<Price>,
    pub default_max_tokens: Option<u64>,
    pub provider_id: Arc<str>,
    pub adapter: Adapter,
    /// To be sent as each request's `priority`.
    pub priority: Option<i32>,
    /// OpenAI and Azure refuse `max_tokens` for some models. Other servers may know nothing else.
    pub wants_max_completion_tokens: bool,
    pub timeouts: Patience,
    pub meter: Arc<Meter>,
    pub(crate) model: Arc<Model>,
    pub(crate) deployment: String,
    /// Only within a route.
    pub(crate) cooldown: Option<Arc<Cooldown>>,
}

impl Target {
    pub(crate) fn new(model: Arc<Model>, patience: Patience) -> Self {
        let (entry, provider) = (&model.source, &model.provider.source.entry);
        let endpoint = model.provider.endpoint.as_ref();
        Self {
            model_id: Arc::clone(&model.id),
            upstream_model: entry.upstream_model.clone(),
            upstream_model_json: json_string(&entry.upstream_model),
            price: entry.price,
            default_max_tokens: entry.default_max_tokens,
            provider_id: Arc::clone(&model.provider.id),
            adapter: provider.adapter,
            priority: provider.priority,
            wants_max_completion_tokens: provider.adapter == Adapter::AzureOpenai
                || endpoint.is_some_and(|at| at.host().ends_with(".openai.com")),
            timeouts: patience.overridden(provider.timeouts),
            meter: Meter::new(&model.id, &entry.upstream_model, &model.provider.id, provider.adapter),
            deployment: endpoint.map(|at| at.layout.deployment(&entry.upstream_model)).unwrap_or_default(),
            cooldown: None,
            model,
        }
    }

    /// Neither the model nor its provider has changed between the two.
    pub fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.model, &other.model)
    }

    /// For words of the provider that are to reach a caller.
    pub fn redactor(&self) -> Redactor<'_> {
        self.model.provider.redactor()
    }
}

pub(crate) fn json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
