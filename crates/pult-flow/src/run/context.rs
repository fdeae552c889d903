//! All that a component may use while it runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

use super::{MAX_CALLS, MAX_RUN_BYTES, MAX_TEXT_BYTES, StepError};
use crate::call::{Call, OnText};
use crate::payload::{Message, Payload, Record};
use crate::services::Services;

/// An output of the node with this index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Port {
    pub node: usize,
    pub output: &'static str,
}

/// A field whose value is known only during a run.
#[derive(Debug)]
pub(crate) struct Input {
    pub field: String,
    pub source: Source,
}

#[derive(Debug)]
pub(crate) enum Source {
    Stored(Payload),
    Edge(Port),
    /// The secret with this name.
    Variable(String),
}

impl Input {
    /// Whether the flow gives it nothing.
    pub fn is_blank(&self) -> bool {
        matches!(&self.source, Source::Stored(payload) if payload.size() == 0)
    }
}

/// What the steps of one run have in common.
#[derive(Default)]
pub(super) struct Shared {
    bytes: AtomicUsize,
    calls: AtomicUsize,
}

#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub call: &'a Call,
    pub services: &'a Services,
    /// Present if the text of this output will be the first answer.
    pub on_text: Option<OnText<'a>>,
    shared: &'a Shared,
    results: &'a HashMap<Port, Payload>,
    /// What a model set, if the component runs as its tool.
    arguments: Option<&'a Record>,
}

impl<'a> Run<'a> {
    pub(super) fn new(
        call: &'a Call,
        services: &'a Services,
        shared: &'a Shared,
        results: &'a HashMap<Port, Payload>,
        on_text: Option<OnText<'a>>,
    ) -> Self {
        Self { call, services, on_text, shared, results, arguments: None }
    }

    pub fn with_arguments(self, arguments: &'a Record) -> Self {
        Self { arguments: Some(arguments), on_text: None, ..self }
    }

    /// A model's argument comes before the flow's value: as a message if it is text, else as data.
    pub fn get(&self, input: &Input) -> Payload {
        match (self.arguments.and_then(|arguments| arguments.get(&input.field)), &input.source) {
            (Some(Value::String(text)), _) => Payload::text(text.as_str()),
            (Some(argument), _) if !argument.is_null() => Payload::data(argument.clone()),
            (_, Source::Stored(payload)) => payload.clone(),
            // Steps run in dependency order, and only once all secrets are known to be set.
            (_, Source::Edge(port)) => self.results[port].clone(),
            (_, Source::Variable(name)) => Payload::text(self.services.secret(name).unwrap_or_default()),
        }
    }

    pub fn text(&self, input: &Input) -> Arc<str> {
        self.get(input).to_text()
    }

    pub fn message(&self, input: &Input) -> Message {
        match self.get(input) {
            Payload::Message(message) => message,
            other => Message::new(other.to_text()),
        }
    }

    /// Counts one result against the limits.
    pub fn count_bytes(&self, bytes: usize) -> Result<(), StepError> {
        if bytes > MAX_TEXT_BYTES {
            return Err(StepError::TextTooLong);
        }
        let total = self.shared.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        if total > MAX_RUN_BYTES { Err(StepError::RunTooLarge) } else { Ok(()) }
    }

    /// Counts one call of a model or a tool.
    pub fn count_call(&self) -> Result<(), StepError> {
        let earlier = self.shared.calls.fetch_add(1, Ordering::Relaxed);
        if earlier < MAX_CALLS { Ok(()) } else { Err(StepError::TooManyCalls) }
    }
}
