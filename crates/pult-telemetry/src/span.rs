//! A call as a span, by OpenTelemetry's conventions for generative AI clients.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use http::HeaderMap;
use opentelemetry::propagation::TextMapPropagator as _;
use opentelemetry::trace::{
    Event, Span as _, SpanBuilder, SpanContext, SpanId, SpanKind, Status, TraceContextExt as _, TraceFlags,
    TraceId, TraceState,
};
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::HeaderExtractor;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracer;
use pult_api::snapshot::Adapter;
use pult_api::usage::Counts;

use crate::call::Outcome;
use crate::meter::Meter;

/// Empty while tracing is off.
pub static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// The caller's span. Its `tracestate` is free text of the caller's, and is left behind.
#[derive(Clone, Copy)]
pub struct Parent(TraceId, SpanId, TraceFlags);

impl Parent {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        TRACER.get()?;
        let context =
            TraceContextPropagator::new().extract_with_context(&Context::new(), &HeaderExtractor(headers));
        let span = context.span();
        let ids = span.span_context();
        ids.is_valid().then(|| Self(ids.trace_id(), ids.span_id(), ids.trace_flags()))
    }

    fn context(self) -> Context {
        let ids = SpanContext::new(self.0, self.1, self.2, true, TraceState::NONE);
        Context::new().with_remote_span_context(ids)
    }
}

/// The span is made when the call ends, since its name depends on the model that a route settles on.
pub struct Draft {
    tracer: &'static SdkTracer,
    parent: Option<Parent>,
    operation: &'static str,
    attributes: Vec<KeyValue>,
    retries: Vec<Event>,
}

impl Draft {
    pub fn begin(parent: Option<Parent>, operation: &'static str, request_id: &str) -> Option<Box<Self>> {
        let tracer = TRACER.get()?;
        let attributes = vec![KeyValue::new("pult.request.id", request_id.to_owned())];
        Some(Box::new(Self { tracer, parent, operation, attributes, retries: Vec::new() }))
    }

    pub fn retry(&mut self, failed: &Meter) {
        self.retries.push(Event::new("pult.retry", SystemTime::now(), target(failed).into(), 0));
    }

    pub fn stream_began(&mut self, waited: Duration) {
        self.attributes.extend([
            KeyValue::new("gen_ai.request.stream", true),
            KeyValue::new("gen_ai.response.time_to_first_chunk", waited.as_secs_f64()),
        ]);
    }

    pub fn end(self, meter: &Meter, outcome: Outcome, counts: &Counts, took: Duration) {
        let now = SystemTime::now();
        let mut span = SpanBuilder::from_name(format!("{} {}", self.operation, meter.upstream_model))
            .with_kind(SpanKind::Client)
            .with_start_time(now - took)
            .with_attributes(self.attributes)
            .with_events(self.retries)
            .start_with_context(self.tracer, &self.parent.map(Parent::context).unwrap_or_default());
        if !span.is_recording() {
            return;
        }
        span.set_attributes(target(meter));
        span.set_attributes([
            KeyValue::new("gen_ai.operation.name", self.operation),
            KeyValue::new("gen_ai.provider.name", provider_name(meter.adapter)),
            KeyValue::new("gen_ai.request.model", Arc::clone(&meter.upstream_model)),
            KeyValue::new("pult.outcome", outcome.name()),
            KeyValue::new("pult.usage.cost", counts.cost.to_string()),
            KeyValue::new("pult.usage.estimated", counts.estimated_requests > 0),
        ]);
        let tokens = [
            ("gen_ai.usage.input_tokens", counts.input_tokens),
            ("gen_ai.usage.cache_read.input_tokens", counts.cached_input_tokens),
            ("gen_ai.usage.output_tokens", counts.output_tokens),
            ("gen_ai.usage.reasoning.output_tokens", counts.reasoning_tokens),
        ];
        for (name, count) in tokens.into_iter().filter(|(_, count)| *count > 0) {
            span.set_attribute(KeyValue::new(name, i64::try_from(count).unwrap_or(i64::MAX)));
        }
        if !matches!(outcome, Outcome::Served | Outcome::Cancelled) {
            span.set_attribute(KeyValue::new("error.type", outcome.name()));
            span.set_status(Status::error(""));
        }
        span.end_with_timestamp(now);
    }
}

fn target(meter: &Meter) -> [KeyValue; 2] {
    [
        KeyValue::new("pult.model.id", Arc::clone(&meter.model_id)),
        KeyValue::new("pult.provider.id", Arc::clone(&meter.provider_id)),
    ]
}

const fn provider_name(adapter: Adapter) -> &'static str {
    match adapter {
        Adapter::Openai => "openai",
        Adapter::Anthropic => "anthropic",
        Adapter::AzureOpenai => "azure.ai.openai",
        Adapter::Echo => "echo",
    }
}
