//! Running a flow once, within limits.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::Flow;
use crate::call::{Call, OnText};
use crate::gateway::{Gateway, ModelError};
use crate::services::Services;

/// For any one text: the caller's, a stored one, or a node's result.
pub(crate) const MAX_TEXT_BYTES: usize = 1 << 20;
/// For the results of all nodes together.
const MAX_RUN_BYTES: usize = 16 << 20;
const MAX_RUN_TIME: Duration = Duration::from_secs(300);

/// What travels over an edge.
#[derive(Clone, Debug)]
pub(crate) struct Message {
    pub text: Arc<str>,
    /// A model takes such a message for its own earlier turn.
    pub from_assistant: bool,
}

impl Message {
    pub fn new(text: impl Into<Arc<str>>) -> Self {
        Self { text: text.into(), from_assistant: false }
    }
}

/// Where a field's text comes from.
#[derive(Debug)]
pub(crate) enum Input {
    Stored(Message),
    /// The result of the node with this index.
    Edge(usize),
}

/// All that a component may use while it runs.
pub(crate) struct Run<'a> {
    pub caller_text: Arc<str>,
    pub gateway: &'a Gateway,
    results: HashMap<usize, Message>,
}

impl Run<'_> {
    /// Steps run in dependency order, so the source of an edge has its result.
    pub fn get<'a>(&'a self, input: &'a Input) -> &'a Message {
        match input {
            Input::Stored(message) => message,
            Input::Edge(source) => &self.results[source],
        }
    }
}

/// Callers of the agent read these, so they hold no address and no secret.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StepError {
    #[error("its text is over the limit of {} MiB", MAX_TEXT_BYTES >> 20)]
    TextTooLong,
    #[error("the run's texts together are over the limit of {} MiB", MAX_RUN_BYTES >> 20)]
    RunTooLarge,
    #[error("the run did not end within {} seconds", MAX_RUN_TIME.as_secs())]
    OutOfTime,
    #[error("there is no text to send to the model")]
    NothingToAsk,
    #[error(transparent)]
    Model(#[from] ModelError),
}

#[derive(Debug, thiserror::Error)]
#[error("{node} failed: {cause}")]
pub(crate) struct RunError {
    node: String,
    pub cause: StepError,
}

impl Flow {
    /// Returns the text of each Chat Output. Dropping the future ends the run.
    pub(crate) async fn run(
        &self,
        call: &Call,
        services: &Services,
        _on_text: OnText<'_>,
    ) -> Result<Vec<Arc<str>>, RunError> {
        let deadline = Instant::now() + MAX_RUN_TIME;
        let mut run =
            Run { caller_text: Arc::clone(&call.text), gateway: &services.gateway, results: HashMap::new() };
        let (mut answers, mut bytes) = (Vec::new(), 0);
        for step in &self.steps {
            let failed = |cause| RunError { node: step.label.clone(), cause };
            let outcome = timeout_at(deadline, step.component.run(&run)).await;
            let message = outcome.unwrap_or(Err(StepError::OutOfTime)).map_err(failed)?;
            bytes += message.text.len();
            if message.text.len() > MAX_TEXT_BYTES {
                return Err(failed(StepError::TextTooLong));
            }
            if bytes > MAX_RUN_BYTES {
                return Err(failed(StepError::RunTooLarge));
            }
            if step.component.is_answer() {
                answers.push(Arc::clone(&message.text));
            }
            run.results.insert(step.index, message);
        }
        Ok(answers)
    }
}

#[cfg(test)]
mod tests;
