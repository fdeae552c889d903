//! A2A 0.3, as another spelling of 1.0: requests are turned into 1.0's, and results back.

use a2a::methods;
use serde_json::{Map, Value, json};

pub(super) const VERSION: &str = "0.3";

/// 1.0's name for a method.
pub(super) fn method(name: &str) -> Option<&'static str> {
    Some(match name {
        "message/send" => methods::SEND_MESSAGE,
        "message/stream" => methods::SEND_STREAMING_MESSAGE,
        "tasks/get" => methods::GET_TASK,
        "tasks/cancel" => methods::CANCEL_TASK,
        "tasks/resubscribe" => methods::SUBSCRIBE_TO_TASK,
        "tasks/pushNotificationConfig/set" => methods::CREATE_PUSH_CONFIG,
        "tasks/pushNotificationConfig/get" => methods::GET_PUSH_CONFIG,
        "tasks/pushNotificationConfig/list" => methods::LIST_PUSH_CONFIGS,
        "tasks/pushNotificationConfig/delete" => methods::DELETE_PUSH_CONFIG,
        "agent/getAuthenticatedExtendedCard" => methods::GET_EXTENDED_AGENT_CARD,
        _ => return None,
    })
}

/// The members of a file: in 0.3's `file`, and in 1.0's part.
const FILE: [(&str, &str); 4] =
    [("bytes", "raw"), ("uri", "url"), ("name", "filename"), ("mimeType", "mediaType")];

/// What is malformed stays as it is, for the parser of 1.0 to refuse.
pub(super) fn upgrade(params: &mut Value) {
    if let Some(wanted) = params.get_mut("configuration").and_then(Value::as_object_mut)
        && let Some(blocking) = wanted.remove("blocking")
    {
        wanted
            .insert("returnImmediately".into(), blocking.as_bool().map_or(blocking, |waits| (!waits).into()));
    }
    if let Some(role) = params.pointer_mut("/message/role")
        && let Some(known @ ("user" | "agent")) = role.as_str()
    {
        *role = format!("ROLE_{}", known.to_uppercase()).into();
    }
    for part in items(params.pointer_mut("/message/parts")).filter_map(Value::as_object_mut) {
        if let Some(Value::Object(mut file)) = part.remove("file") {
            part.extend(FILE.iter().filter_map(|(old, new)| Some(((*new).into(), file.remove(*old)?))));
        }
    }
}

/// Takes a task, or one of 1.0's wrappers around a task or an event.
pub(super) fn downgrade(mut result: Value) -> Value {
    let wrappers =
        [("task", "task"), ("statusUpdate", "status-update"), ("artifactUpdate", "artifact-update")];
    let inner = wrappers.iter().find_map(|(member, kind)| Some((result.get_mut(member)?.take(), *kind)));
    let (mut result, kind) = inner.unwrap_or((result, "task"));
    result["kind"] = kind.into();
    if kind == "status-update" {
        // A task has no other change of state than its end.
        result["final"] = true.into();
    }
    if let Some(state) = result.pointer_mut("/status/state") {
        respell(state, "TASK_STATE_");
    }
    result.pointer_mut("/status/message").into_iter().for_each(downgrade_message);
    items(result.get_mut("history")).for_each(downgrade_message);
    result.get_mut("artifact").into_iter().for_each(downgrade_parts);
    items(result.get_mut("artifacts")).for_each(downgrade_parts);
    result
}

fn downgrade_message(message: &mut Value) {
    message["kind"] = "message".into();
    respell(&mut message["role"], "ROLE_");
    downgrade_parts(message);
}

fn downgrade_parts(holder: &mut Value) {
    for part in items(holder.get_mut("parts")).filter_map(Value::as_object_mut) {
        if part.contains_key("text") {
            part.insert("kind".into(), "text".into());
        } else {
            let file: Map<_, _> =
                FILE.iter().filter_map(|(old, new)| Some(((*old).into(), part.remove(*new)?))).collect();
            part.extend([("kind".into(), json!("file")), ("file".into(), file.into())]);
        }
    }
}

fn respell(name: &mut Value, prefix: &str) {
    if let Some(short) = name.as_str().and_then(|name| name.strip_prefix(prefix)) {
        *name = short.to_lowercase().replace('_', "-").into();
    }
}

pub(super) fn items(list: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    list.and_then(Value::as_array_mut).into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_the_same_after_the_way_there_and_back() {
        let file = json!({"bytes": "AQID", "name": "a.png", "mimeType": "image/png"});
        let parts = json!([{"kind": "text", "text": "see"}, {"kind": "file", "file": file}]);
        let message = json!({"kind": "message", "messageId": "m", "role": "user", "parts": parts});
        let mut params = json!({"message": message, "configuration": {"blocking": false}});
        upgrade(&mut params);
        let request: a2a::SendMessageRequest = serde_json::from_value(params).unwrap();
        assert_eq!(request.configuration.unwrap().return_immediately, Some(true));
        assert_eq!(request.message.parts[1].content, a2a::PartContent::Raw(vec![1, 2, 3]));
        assert_eq!(downgrade(json!({"history": [request.message]}))["history"], json!([message]));
    }
}
