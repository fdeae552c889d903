//! What the agent does for a caller, in A2A's terms and whatever the wire.

use std::sync::Arc;
use std::time::SystemTime;

use a2a::{
    A2AError, Artifact, Message, Part, Role, SendMessageRequest, Task, TaskState, TaskStatus, error_code,
};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use url::Url;

use super::tasks::{Caller, RecentTasks};
use super::{Credentials, Health, WorkloadError, WorkloadSpec};
use crate::Flow;
use crate::call::Call;
use crate::gateway::Gateway;
use crate::run::MAX_TEXT_BYTES;
use crate::services::Services;

pub(super) const MAX_RUNS: usize = 256;
const MAX_CONTEXT_ID_BYTES: usize = 256;

pub(super) struct Agent {
    pub spec: WorkloadSpec,
    pub flow: Flow,
    services: Services,
    tasks: Mutex<RecentTasks>,
    runs: Arc<Semaphore>,
}

impl Agent {
    /// Fails now on what would fail every call.
    pub fn new(spec: WorkloadSpec, flow: Flow, credentials: Credentials) -> Result<Self, WorkloadError> {
        let Credentials { key, secrets } = credentials;
        for model in flow.model_uses() {
            if key.is_none() {
                return Err(WorkloadError::NoKey);
            }
            if model.name.is_none() && spec.default_model.is_none() {
                return Err(WorkloadError::NoDefaultModel);
            }
            if !Url::parse(&spec.gateway_url).is_ok_and(|url| url.scheme() == "http") {
                return Err(WorkloadError::GatewayUrl);
            }
        }
        let gateway = Gateway::new(&spec.gateway_url, key, spec.default_model.clone())?;
        let (allowed_hosts, data_folder) = (spec.allowed_hosts.clone(), spec.data_folder.clone());
        let services = Services { gateway, secrets, allowed_hosts, data_folder };
        Ok(Self { spec, flow, services, tasks: Mutex::default(), runs: Arc::new(Semaphore::new(MAX_RUNS)) })
    }

    pub fn health(&self) -> Health {
        Health {
            name: self.spec.name.clone(),
            version: self.spec.version.clone(),
            flow_digest: self.spec.flow_digest,
            gateway_url: self.spec.gateway_url.clone(),
            in_flight: MAX_RUNS - self.runs.available_permits(),
        }
    }

    /// Another caller's task is as unknown as one that never was.
    pub fn task(&self, caller: Caller, id: &str) -> Result<Task, A2AError> {
        let task = self.tasks.lock().get(caller, id).cloned();
        task.ok_or_else(|| A2AError::new(error_code::TASK_NOT_FOUND, "no recent task of yours has this id"))
    }

    /// Runs the flow. If the caller waits for the end and hangs up, the run is dropped with the request.
    pub async fn send(
        self: Arc<Self>,
        caller: Caller,
        request: SendMessageRequest,
    ) -> Result<Task, A2AError> {
        let SendMessageRequest { message, configuration, .. } = request;
        if configuration.as_ref().is_some_and(|wanted| wanted.task_push_notification_config.is_some()) {
            return Err(A2AError::push_notification_not_supported());
        }
        if let Some(id) = message.task_id.as_deref().filter(|id| !id.is_empty()) {
            self.task(caller, id)?;
            return Err(A2AError::unsupported_operation(
                "a task takes one message; send this one without taskId",
            ));
        }
        let text = text_of(&message)?;
        let mut task = new_task(message.context_id)?;
        let Ok(permit) = Arc::clone(&self.runs).try_acquire_owned() else {
            let reason = format!("the agent is busy with {MAX_RUNS} other calls; try again later");
            end(&mut task, TaskState::Rejected, reason);
            self.tasks.lock().put(caller, task.clone());
            return Ok(task);
        };

        let detached = configuration.and_then(|wanted| wanted.return_immediately) == Some(true);
        let working = detached.then(|| task.clone());
        if let Some(working) = &working {
            self.tasks.lock().put(caller, working.clone());
        }
        let run = async move {
            let call = Call {
                text: text.into(),
                files: Vec::new(),
                conversation: caller.conversation(&task.context_id),
            };
            self.work(&mut task, &call).await;
            self.tasks.lock().put(caller, task.clone());
            drop(permit);
            task
        };
        match working {
            Some(working) => {
                tokio::spawn(run);
                Ok(working)
            }
            None => Ok(run.await),
        }
    }

    async fn work(&self, task: &mut Task, call: &Call) {
        match self.flow.run(call, &self.services, &|_| ()).await {
            Ok(answers) => {
                task.artifacts = Some(answers.iter().map(|answer| artifact(answer)).collect());
                task.status = status(TaskState::Completed, None);
            }
            Err(error) => {
                end(task, TaskState::Failed, error.to_string());
                tracing::warn!(task = task.id, "{error}");
            }
        }
    }
}

/// The parts, each on a line of its own.
fn text_of(message: &Message) -> Result<String, A2AError> {
    if message.role != Role::User {
        return Err(A2AError::invalid_params("message.role must be ROLE_USER"));
    }
    if message.parts.is_empty() {
        return Err(A2AError::invalid_params("message.parts is empty; send a text part"));
    }
    let Some(parts) = message.parts.iter().map(Part::as_text).collect::<Option<Vec<_>>>() else {
        return Err(A2AError::new(
            error_code::CONTENT_TYPE_NOT_SUPPORTED,
            "this agent takes text parts only",
        ));
    };
    let text = parts.join("\n");
    if text.len() > MAX_TEXT_BYTES {
        return Err(A2AError::invalid_params(format!(
            "the text is over the limit of {} MiB",
            MAX_TEXT_BYTES >> 20
        )));
    }
    Ok(text)
}

fn new_task(context_id: Option<String>) -> Result<Task, A2AError> {
    let context_id = context_id.filter(|id| !id.is_empty()).unwrap_or_else(a2a::new_context_id);
    if context_id.len() > MAX_CONTEXT_ID_BYTES {
        return Err(A2AError::invalid_params(format!(
            "message.contextId is over {MAX_CONTEXT_ID_BYTES} bytes"
        )));
    }
    let status = status(TaskState::Working, None);
    Ok(Task { id: a2a::new_task_id(), context_id, status, artifacts: None, history: None, metadata: None })
}

fn status(state: TaskState, message: Option<Message>) -> TaskStatus {
    TaskStatus { state, message, timestamp: Some(SystemTime::now().into()) }
}

/// Ends a task without an answer.
fn end(task: &mut Task, state: TaskState, reason: String) {
    let message = Message {
        task_id: Some(task.id.clone()),
        context_id: Some(task.context_id.clone()),
        ..Message::new(Role::Agent, vec![Part::text(reason)])
    };
    task.status = status(state, Some(message));
}

fn artifact(answer: &str) -> Artifact {
    Artifact {
        artifact_id: a2a::new_artifact_id(),
        name: None,
        description: None,
        parts: vec![Part::text(answer)],
        metadata: None,
        extensions: None,
    }
}
