//! A2A 1.0 and 0.3 over JSON-RPC.

use std::sync::Arc;

use a2a::{
    A2AError, CancelTaskRequest, GetTaskRequest, JsonRpcId, JsonRpcRequest, JsonRpcResponse,
    SubscribeToTaskRequest, TaskState, error_code, methods,
};
use serde::Deserialize as _;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::agent::Agent;
use super::follow::Events;
use super::legacy;
use super::list::list;
use super::message::MAX_NAME_BYTES;
use super::progress::Shown;
use super::store::Caller;

pub(super) struct Request<'a> {
    pub caller: Caller,
    /// The `A2A-Version` header, or empty.
    pub version: &'a str,
    /// The `Content-Type` header, or empty.
    pub content_type: &'a str,
    pub body: &'a [u8],
}

pub(super) enum Answer {
    /// `failed` says that the call ran the flow in vain.
    Whole {
        result: Value,
        failed: bool,
    },
    Stream(Box<Events>),
}

/// Wraps each result in the way that its request asked for.
pub(super) struct Envelope {
    id: JsonRpcId,
    is_legacy: bool,
}

impl Envelope {
    pub const ANONYMOUS: Self = Self { id: JsonRpcId::Null, is_legacy: false };

    pub fn wrap(&self, outcome: Result<Value, A2AError>) -> JsonRpcResponse {
        match outcome {
            Ok(result) if self.is_legacy => {
                JsonRpcResponse::success(self.id.clone(), legacy::downgrade(result))
            }
            Ok(result) => JsonRpcResponse::success(self.id.clone(), result),
            Err(error) => JsonRpcResponse::error(self.id.clone(), error.into()),
        }
    }
}

pub(super) const fn is_failure(state: &TaskState) -> bool {
    matches!(state, TaskState::Failed | TaskState::Rejected)
}

pub(super) async fn answer(agent: &Arc<Agent>, request: Request<'_>) -> (Envelope, Result<Answer, A2AError>) {
    let mut envelope = Envelope::ANONYMOUS;
    let answer = match read(&request, &mut envelope) {
        Ok((method, params)) => call(agent, request.caller, &method, params).await,
        Err(error) => Err(error),
    };
    (envelope, answer)
}

/// Returns the method and its parameters in 1.0's terms. Even a bad request fills in its id.
fn read(request: &Request<'_>, envelope: &mut Envelope) -> Result<(String, Value), A2AError> {
    pult_api::json::check_values(request.body).map_err(A2AError::invalid_request)?;
    let body: Value = serde_json::from_slice(request.body).map_err(|error| {
        if request.content_type.is_empty() || request.content_type.contains("json") {
            A2AError::parse_error(format!("the body is not JSON: {error}"))
        } else {
            A2AError::new(error_code::CONTENT_TYPE_NOT_SUPPORTED, "send JSON-RPC, as application/json")
        }
    })?;
    // Every event of a stream repeats it.
    if body["id"].as_str().is_some_and(|id| id.len() > MAX_NAME_BYTES) {
        return Err(A2AError::invalid_request(format!("the request's id is over {MAX_NAME_BYTES} bytes")));
    }
    envelope.id = JsonRpcId::deserialize(&body["id"]).unwrap_or(JsonRpcId::Null);
    let well_formed = body["jsonrpc"] == "2.0" && body.get("id").is_some();
    let JsonRpcRequest { mut method, params, .. } =
        serde_json::from_value(body).ok().filter(|_| well_formed).ok_or_else(|| {
            A2AError::invalid_request("expected one object with \"jsonrpc\": \"2.0\", an id and a method")
        })?;
    let mut params = params.unwrap_or_else(|| json!({}));
    envelope.is_legacy = is_legacy(request.version, &method)?;
    if envelope.is_legacy {
        method = legacy::method(&method).ok_or_else(|| no_method(legacy::VERSION))?.into();
        legacy::upgrade(&mut params);
    }
    accept_proto_names(&mut params);
    Ok((method, params))
}

/// No header means 0.3 by the specification. But every method of 0.3 has a slash and none of 1.0
/// does, so the method says which is meant.
fn is_legacy(version: &str, method: &str) -> Result<bool, A2AError> {
    match version.split('.').take(2).collect::<Vec<_>>()[..] {
        [""] => Ok(method.contains('/')),
        ["0", "3"] => Ok(true),
        ["1", "0"] => Ok(false),
        _ => Err(A2AError::new(error_code::VERSION_NOT_SUPPORTED, "this agent speaks A2A 1.0 and 0.3")),
    }
}

fn no_method(version: &str) -> A2AError {
    A2AError::new(error_code::METHOD_NOT_FOUND, format!("A2A {version} has no such method"))
}

/// ProtoJSON lets a client write `context_id` for `contextId`. Data and metadata are left alone.
fn accept_proto_names(value: &mut Value) {
    let Some(members) = value.as_object_mut() else { return };
    if members.keys().any(|name| name.contains('_')) {
        *members = std::mem::take(members).into_iter().map(|(name, it)| (camel_case(&name), it)).collect();
    }
    for nested in ["message", "configuration"] {
        members.get_mut(nested).into_iter().for_each(accept_proto_names);
    }
    legacy::items(members.get_mut("parts")).for_each(accept_proto_names);
}

fn camel_case(name: &str) -> String {
    let pairs = " ".chars().chain(name.chars()).zip(name.chars()).filter(|&(_, letter)| letter != '_');
    pairs.map(|(before, letter)| if before == '_' { letter.to_ascii_uppercase() } else { letter }).collect()
}

async fn call(agent: &Arc<Agent>, caller: Caller, method: &str, params: Value) -> Result<Answer, A2AError> {
    let tasks = &agent.tasks;
    let result = match method {
        methods::SEND_MESSAGE => {
            let task = agent.send(caller, parse(params)?).await?;
            return Ok(Answer::Whole {
                failed: is_failure(&task.status.state),
                result: json!({"task": task}),
            });
        }
        methods::SEND_STREAMING_MESSAGE => {
            return Ok(Answer::Stream(agent.stream(caller, parse(params)?)?.into()));
        }
        methods::SUBSCRIBE_TO_TASK => {
            let followed = tasks.find(caller, &parse::<SubscribeToTaskRequest>(params)?.id)?;
            if followed.has_ended() {
                return Err(A2AError::unsupported_operation("the task has ended; get it instead"));
            }
            return Ok(Answer::Stream(Events::new(followed, Shown::ALL).into()));
        }
        methods::GET_TASK => {
            let GetTaskRequest { id, history_length, .. } = parse(params)?;
            let shown = Shown::with_history_length(history_length)?;
            json!(tasks.find(caller, &id)?.read(|progress| progress.task(shown)))
        }
        methods::LIST_TASKS => json!(list(tasks, caller, parse(params)?).await?),
        methods::CANCEL_TASK => json!(tasks.cancel(caller, &parse::<CancelTaskRequest>(params)?.id).await?),
        methods::CREATE_PUSH_CONFIG
        | methods::GET_PUSH_CONFIG
        | methods::LIST_PUSH_CONFIGS
        | methods::DELETE_PUSH_CONFIG => return Err(A2AError::push_notification_not_supported()),
        methods::GET_EXTENDED_AGENT_CARD => {
            return Err(A2AError::unsupported_operation("this agent has no extended card"));
        }
        _ => return Err(no_method(a2a::VERSION)),
    };
    Ok(Answer::Whole { result, failed: false })
}

fn parse<T: DeserializeOwned>(params: Value) -> Result<T, A2AError> {
    serde_path_to_error::deserialize(params)
        .map_err(|error| A2AError::invalid_params(format!("params: {error}")))
}
