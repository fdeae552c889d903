//! Running a flow once, within limits.

mod branches;
mod context;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use self::branches::Branches;
use self::context::Shared;
pub(crate) use self::context::{Input, Port, Run, Source};
use crate::Flow;
use crate::call::{Call, OnText};
use crate::flow::Step;
use crate::gateway::ModelError;
use crate::payload::Payload;
use crate::services::Services;
use crate::tool::TOOL_OUTPUT;

/// For any one text: the caller's, a stored one, or the result of a node or a tool.
pub(crate) const MAX_TEXT_BYTES: usize = 1 << 20;
/// For the results of all nodes and tools together.
const MAX_RUN_BYTES: usize = 16 << 20;
pub(crate) const MAX_RUN_TIME: Duration = Duration::from_secs(300);
/// Calls of models and tools.
const MAX_CALLS: usize = 500;

/// Agents as the tools of agents.
const MAX_TOOL_DEPTH: usize = 8;

/// Callers of the agent read these, so they hold no address and no secret.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StepError {
    #[error("its text is over the limit of {} MiB", MAX_TEXT_BYTES >> 20)]
    TextTooLong,
    #[error("the run's texts together are over the limit of {} MiB", MAX_RUN_BYTES >> 20)]
    RunTooLarge,
    #[error("the run did not end within {} seconds", MAX_RUN_TIME.as_secs())]
    OutOfTime,
    #[error("the run is over the limit of {MAX_CALLS} calls of models and tools")]
    TooManyCalls,
    #[error("tools call tools more than {MAX_TOOL_DEPTH} deep")]
    TooDeep,
    #[error(transparent)]
    Model(#[from] ModelError),
    /// A component's own cause. Secrets are struck from it before anybody reads it.
    #[error("{0}")]
    Failed(String),
}

impl StepError {
    pub fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{node} failed: {cause}")]
pub(crate) struct RunError {
    node: String,
    pub cause: StepError,
}

impl Flow {
    /// Returns the text of each output node that was reached. Dropping the future ends the run.
    pub(crate) async fn run(
        &self,
        call: &Call,
        services: &Services,
        on_text: OnText<'_>,
    ) -> Result<Vec<Arc<str>>, RunError> {
        let deadline = Instant::now() + MAX_RUN_TIME;
        let failed = |step: &Step, cause| {
            let cause = match cause {
                StepError::Failed(text) => StepError::Failed(services.without_secrets(text)),
                other => other,
            };
            RunError { node: step.label.clone(), cause }
        };
        for step in &self.steps {
            if let Some(unset) = step.variables.iter().find(|used| services.secret(&used.name).is_none()) {
                return Err(failed(
                    step,
                    StepError::Failed(format!("the secret of its field {} is not set", unset.field)),
                ));
            }
        }

        let shared = Shared::default();
        let (mut results, mut answers) = (HashMap::new(), Vec::new());
        let mut branches = Branches::default();
        for (position, step) in self.steps.iter().enumerate() {
            let is_reached = branches.reach(step, &results);
            for &output in &step.outputs {
                let port = Port { node: step.index, output };
                let mut payload = Payload::LeftOut;
                if is_reached {
                    let is_live = answers.is_empty() && self.feeds_next_answer(position, port);
                    let run = Run::new(call, services, &shared, &results, is_live.then_some(on_text));
                    let outcome = timeout_at(deadline, step.produce(run, output)).await;
                    payload =
                        outcome.unwrap_or(Err(StepError::OutOfTime)).map_err(|cause| failed(step, cause))?;
                    if step.component.answer().is_some() {
                        answers.push(payload.to_text());
                    }
                }
                results.insert(port, payload);
            }
        }
        if self.steps.iter().any(|step| step.component.reads_memory()) {
            shared.keep(call, services).await;
        }
        Ok(answers)
    }

    fn feeds_next_answer(&self, position: usize, port: Port) -> bool {
        let next = self.steps[position..].iter().find_map(|step| step.component.answer());
        next.is_some_and(|input| matches!(input.source, Source::Edge(source) if source == port))
    }
}

impl Step {
    async fn produce(&self, run: Run<'_>, output: &str) -> Result<Payload, StepError> {
        let payload = match &self.toolset {
            Some(toolset) if output == TOOL_OUTPUT => {
                Payload::Tools(toolset.tools(self.component.list_tools(run).await?))
            }
            _ => self.component.run(run, output).await?,
        };
        run.count_bytes(payload.size())?;
        Ok(payload)
    }
}

#[cfg(test)]
mod tests;
