//! A2A 1.0 over JSON-RPC.

use std::sync::Arc;

use a2a::{
    A2AError, CancelTaskRequest, GetTaskRequest, JsonRpcId, JsonRpcRequest, JsonRpcResponse, error_code,
    methods,
};
use serde::Deserialize as _;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::agent::Agent;
use super::tasks::Caller;

/// `version` is the `A2A-Version` header, or empty.
pub(super) async fn answer(
    agent: Arc<Agent>,
    caller: Caller,
    version: &[u8],
    body: &[u8],
) -> JsonRpcResponse {
    let (id, outcome) = match read(body) {
        Ok(JsonRpcRequest { id, method, params, .. }) => {
            (id, call(agent, caller, version, &method, params.unwrap_or_default()).await)
        }
        Err((id, error)) => (id, Err(error)),
    };
    match outcome {
        Ok(result) => JsonRpcResponse::success(id, result),
        Err(error) => JsonRpcResponse::error(id, error.into()),
    }
}

/// A bad request is answered under its own id, where it has one.
fn read(body: &[u8]) -> Result<JsonRpcRequest, (JsonRpcId, A2AError)> {
    let request: Value = serde_json::from_slice(body).map_err(|error| {
        (JsonRpcId::Null, A2AError::parse_error(format!("the body is not JSON: {error}")))
    })?;
    let id = JsonRpcId::deserialize(&request["id"]).unwrap_or(JsonRpcId::Null);
    let well_formed = request["jsonrpc"] == "2.0" && request.get("id").is_some();
    serde_json::from_value(request).ok().filter(|_| well_formed).ok_or_else(|| {
        (id, A2AError::invalid_request("expected one object with \"jsonrpc\": \"2.0\", an id and a method"))
    })
}

async fn call(
    agent: Arc<Agent>,
    caller: Caller,
    version: &[u8],
    method: &str,
    params: Value,
) -> Result<Value, A2AError> {
    if !is_current(version, method) {
        return Err(A2AError::new(error_code::VERSION_NOT_SUPPORTED, "this agent speaks A2A 1.0 only"));
    }
    match method {
        methods::SEND_MESSAGE => Ok(json!({"task": agent.send(caller, parse(params)?).await?})),
        methods::GET_TASK => Ok(json!(agent.task(caller, &parse::<GetTaskRequest>(params)?.id)?)),
        methods::CANCEL_TASK => {
            let task = agent.task(caller, &parse::<CancelTaskRequest>(params)?.id)?;
            Err(A2AError::task_not_cancelable(&task.id))
        }
        methods::CREATE_PUSH_CONFIG
        | methods::GET_PUSH_CONFIG
        | methods::LIST_PUSH_CONFIGS
        | methods::DELETE_PUSH_CONFIG => Err(A2AError::push_notification_not_supported()),
        _ if methods::is_valid(method) => Err(A2AError::unsupported_operation(format!(
            "this agent does not support {method}; use SendMessage"
        ))),
        _ => Err(A2AError::new(error_code::METHOD_NOT_FOUND, "A2A 1.0 has no such method")),
    }
}

/// No header means 0.3 by the specification. But every method of 0.3 has a slash and none of 1.0
/// does, so the method says which is meant.
fn is_current(version: &[u8], method: &str) -> bool {
    match version {
        b"" => !method.contains('/'),
        _ => version == b"1.0" || version.starts_with(b"1.0."),
    }
}

fn parse<T: DeserializeOwned>(params: Value) -> Result<T, A2AError> {
    serde_path_to_error::deserialize(params)
        .map_err(|error| A2AError::invalid_params(format!("params: {error}")))
}
