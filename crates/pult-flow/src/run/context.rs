//! All that a component may use while it runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use super::{MAX_CALLS, MAX_RUN_BYTES, MAX_TEXT_BYTES, MAX_TOOL_DEPTH, StepError};
use crate::call::{Call, OnText};
use crate::gateway::{Chat, ModelSettings, Reply};
use crate::memory::{Conversation, Entry};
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
    history: OnceCell<Vec<Entry>>,
    /// Joins the conversation if the run succeeds.
    remembered: Mutex<Vec<Entry>>,
}

impl Shared {
    /// An answer that is paid for is given even if it cannot be kept.
    pub async fn keep(self, call: &Call, services: &Services) {
        let conversation = Conversation::new(&services.data_folder, call.caller, call.conversation);
        let entries = self.remembered.into_inner();
        if !entries.is_empty()
            && let Ok(Err(error)) = spawn_blocking(move || conversation.append(&entries)).await
        {
            tracing::error!(%error, "a turn of a conversation cannot be kept");
        }
    }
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
    tool_depth: usize,
}

impl<'a> Run<'a> {
    pub(super) fn new(
        call: &'a Call,
        services: &'a Services,
        shared: &'a Shared,
        results: &'a HashMap<Port, Payload>,
        on_text: Option<OnText<'a>>,
    ) -> Self {
        Self { call, services, on_text, shared, results, arguments: None, tool_depth: 0 }
    }

    pub fn within_tool(self) -> Result<Self, StepError> {
        let deeper = Self { tool_depth: self.tool_depth + 1, on_text: None, arguments: None, ..self };
        if deeper.tool_depth > MAX_TOOL_DEPTH { Err(StepError::TooDeep) } else { Ok(deeper) }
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

    pub async fn ask(
        &self,
        settings: &ModelSettings,
        chat: &Chat,
        on_text: Option<OnText<'_>>,
    ) -> Result<Reply, StepError> {
        self.count_call()?;
        Ok(self.services.gateway.complete(settings, chat, on_text).await?)
    }

    /// The messages of the conversation's earlier calls, oldest first.
    pub async fn history(&self) -> Result<&'a [Entry], StepError> {
        let read = || async {
            let conversation =
                Conversation::new(&self.services.data_folder, self.call.caller, self.call.conversation);
            let entries = spawn_blocking(move || conversation.read()).await.map_err(StepError::failed)?;
            entries.map_err(|error| StepError::Failed(format!("the conversation cannot be read: {error}")))
        };
        Ok(self.shared.history.get_or_try_init(read).await?)
    }

    pub fn remember(&self, message: &Message, sender_name: &str) {
        let stock_name = if message.from_assistant { "AI" } else { "User" };
        let name = if sender_name.is_empty() { stock_name } else { sender_name };
        self.shared.remembered.lock().push(Entry::now(message.from_assistant, name, &message.text));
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
