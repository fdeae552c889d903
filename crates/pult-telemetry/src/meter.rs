//! The metrics of one model at one provider.

use std::sync::{Arc, OnceLock};

use metrics::{Counter, Gauge, Histogram, Label, counter, gauge, histogram};
use pult_api::snapshot::Adapter;
use pult_api::usage::Counts;

use crate::call::Outcome;

const CALLS: &str = "pult_gateway_calls_total";
const RETRIES: &str = "pult_gateway_retries_total";
const TOKENS: &str = "pult_gateway_tokens_total";
const COST: &str = "pult_gateway_cost_trillionths_total";
const DURATION: &str = "pult_gateway_call_duration_seconds";
const FIRST_BYTE: &str = "pult_gateway_time_to_first_byte_seconds";
const OPEN_STREAMS: &str = "pult_gateway_open_streams";

pub fn describe() {
    metrics::describe_counter!(CALLS, "Admitted calls, by how they ended");
    metrics::describe_counter!(RETRIES, "Failed attempts that another attempt followed");
    metrics::describe_counter!(TOKENS, "Tokens; cached_input is a part of input, and reasoning of output");
    metrics::describe_counter!(COST, "Cost at the model's price, in trillionths of its currency");
    metrics::describe_histogram!(DURATION, "From a request's head to the end of its answer");
    metrics::describe_histogram!(FIRST_BYTE, "From a request's head to the first event of its stream");
    metrics::describe_gauge!(OPEN_STREAMS, "Streams that have begun and not ended");
}

/// Meters with the same ids share their series, so a new catalog goes on counting.
pub struct Meter {
    pub(crate) model_id: Arc<str>,
    pub(crate) upstream_model: Arc<str>,
    pub(crate) provider_id: Arc<str>,
    pub(crate) adapter: Adapter,
    /// Looked up at the first call: a model that nobody calls has no series, and later calls take no lock.
    series: OnceLock<Series>,
}

pub struct Series {
    calls: [Counter; Outcome::ALL.len()],
    tokens: [Counter; 4],
    cost: Counter,
    duration: Histogram,
    pub retries: Counter,
    pub first_byte: Histogram,
    pub open_streams: Gauge,
}

impl Meter {
    pub fn new(model_id: &str, upstream_model: &str, provider_id: &str, adapter: Adapter) -> Arc<Self> {
        Arc::new(Self {
            model_id: model_id.into(),
            upstream_model: upstream_model.into(),
            provider_id: provider_id.into(),
            adapter,
            series: OnceLock::new(),
        })
    }

    pub(crate) fn series(&self) -> &Series {
        self.series.get_or_init(|| {
            let labels = || {
                vec![
                    Label::new("model", Arc::clone(&self.model_id)),
                    Label::new("provider", Arc::clone(&self.provider_id)),
                ]
            };
            let and = |name, value| [labels(), vec![Label::from_static_parts(name, value)]].concat();
            Series {
                calls: Outcome::ALL.map(|outcome| counter!(CALLS, and("outcome", outcome.name()))),
                tokens: ["input", "cached_input", "output", "reasoning"]
                    .map(|kind| counter!(TOKENS, and("kind", kind))),
                cost: counter!(COST, labels()),
                duration: histogram!(DURATION, labels()),
                retries: counter!(RETRIES, labels()),
                first_byte: histogram!(FIRST_BYTE, labels()),
                open_streams: gauge!(OPEN_STREAMS, labels()),
            }
        })
    }
}

impl Series {
    pub fn count(&self, outcome: Outcome, counts: &Counts, seconds: f64) {
        self.calls[outcome as usize].increment(1);
        self.duration.record(seconds);
        let tokens =
            [counts.input_tokens, counts.cached_input_tokens, counts.output_tokens, counts.reasoning_tokens];
        let cost = u64::try_from(counts.cost.trillionths()).unwrap_or(u64::MAX);
        for (counter, amount) in self.tokens.iter().zip(tokens).chain([(&self.cost, cost)]) {
            if amount > 0 {
                counter.increment(amount);
            }
        }
    }
}
