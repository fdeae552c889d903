//! What the agent does for a caller, in A2A's terms and whatever the wire.

use std::sync::Arc;

use a2a::{A2AError, SendMessageRequest, Task};
use url::Url;

use super::follow::Events;
use super::lfx::Lfx;
use super::message;
use super::progress::Shown;
use super::store::{Caller, Store};
use super::tasks::{Tasks, Work};
use super::{Credentials, Health, WorkloadError, WorkloadSpec};
use crate::Flow;
use crate::call::{Call, OnText};
use crate::gateway::Gateway;
use crate::outside::Outside;
use crate::services::Services;

pub(super) struct Agent {
    pub spec: WorkloadSpec,
    pub flow: Flow,
    services: Services,
    pub tasks: Arc<Tasks>,
    /// Runs the flow, if the native runner cannot.
    pub lfx: Option<Lfx>,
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
        let outside = Outside::new(&spec.allowed_hosts, &secrets).into();
        let (search_url, data_folder) = (spec.search_url.clone(), spec.data_folder.clone());
        let services = Services { gateway, secrets, outside, search_url, data_folder };
        let tasks = Tasks::new(Store::new(&spec.data_folder));
        Ok(Self { spec, flow, services, tasks, lfx: None })
    }

    pub fn health(&self) -> Health {
        Health {
            name: self.spec.name.clone(),
            version: self.spec.version.clone(),
            flow_digest: self.spec.flow_digest,
            gateway_url: self.spec.gateway_url.clone(),
            in_flight: self.tasks.in_flight(),
        }
    }

    /// If the caller waits for the end and hangs up, the task is cancelled.
    pub async fn send(
        self: &Arc<Self>,
        caller: Caller,
        request: SendMessageRequest,
    ) -> Result<Task, A2AError> {
        let detached = request.configuration.as_ref().and_then(|it| it.return_immediately) == Some(true);
        let (work, call, shown) = self.accept(caller, request, detached)?;
        let (mut followed, cancel) = (work.follow(), work.cancel.clone());
        self.start(work, call);
        if !detached {
            let _on_hang_up = cancel.drop_guard();
            followed.ended().await?;
        }
        Ok(followed.read(|progress| progress.task(shown)))
    }

    /// The task outlives the stream, so that its caller can subscribe again.
    pub fn stream(self: &Arc<Self>, caller: Caller, request: SendMessageRequest) -> Result<Events, A2AError> {
        let (work, call, shown) = self.accept(caller, request, false)?;
        let events = Events::new(work.follow(), shown);
        self.start(work, call);
        Ok(events)
    }

    fn accept(
        &self,
        caller: Caller,
        request: SendMessageRequest,
        detached: bool,
    ) -> Result<(Work, Call, Shown), A2AError> {
        let SendMessageRequest { message, configuration, .. } = request;
        if configuration.as_ref().is_some_and(|wanted| wanted.task_push_notification_config.is_some()) {
            return Err(A2AError::push_notification_not_supported());
        }
        let shown = Shown::with_history_length(configuration.and_then(|wanted| wanted.history_length))?;
        if let Some(id) = message.task_id.as_deref().filter(|id| !id.is_empty()) {
            self.tasks.find(caller, id)?;
            return Err(A2AError::unsupported_operation(
                "a task takes one message; send this one with the contextId and no taskId",
            ));
        }
        let (call, opening) = message::accept(message, caller, self.flow.takes_files())?;
        Ok((self.tasks.begin(caller, opening, detached)?, call, shown))
    }

    fn start(self: &Arc<Self>, work: Work, call: Call) {
        let agent = Arc::clone(self);
        tokio::spawn(async move {
            let pen = work.pen();
            work.perform(agent.run_flow(&call, &pen)).await;
        });
    }

    /// A failure's text goes to the caller and to the log.
    async fn run_flow(&self, call: &Call, on_text: OnText<'_>) -> Result<Vec<Arc<str>>, String> {
        if let Some(lfx) = &self.lfx {
            return lfx.run(call).await.map_err(|error| error.to_string());
        }
        self.flow.run(call, &self.services, on_text).await.map_err(|error| error.to_string())
    }
}
