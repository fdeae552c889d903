//! Calling a published agent through the registry, over A2A 1.0.

use std::time::Duration;

use pult_api::REGISTRY_ROOT;
use pult_api::secret::random_id;
use reqwest::Method;
use serde::Serialize;
use serde_json::{Value, json};

use crate::link::segment;
use crate::{Client, Error};

/// A flow may ask a slow model several times.
const TIMEOUT: Duration = Duration::from_secs(600);

/// An agent's JSON-RPC reply.
#[derive(Debug, Serialize)]
pub struct Reply(Value);

/// The JSON-RPC request that sends `text` to an agent.
pub fn message_request(text: &str) -> Value {
    let message = json!({"messageId": random_id("m"), "role": "ROLE_USER", "parts": [{"text": text}]});
    json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}})
}

impl Client {
    pub async fn call_agent(&self, agent: &str, text: &str) -> Result<Reply, Error> {
        let request = self
            .request(Method::POST, &format!("{REGISTRY_ROOT}/agents/{}", segment(agent)))
            .header("a2a-version", "1.0")
            .json(&message_request(text));
        self.call(request, TIMEOUT).await.map(Reply)
    }
}

impl Reply {
    /// What the agent said, or else why it gave no answer.
    pub fn answer(&self) -> Result<String, String> {
        let (result, task) = (&self.0["result"], &self.0["result"]["task"]);
        if result["message"].is_object() {
            return Ok(text_of([&result["message"]]));
        }
        match (task["status"]["state"].as_str(), text_of([&task["status"]["message"]])) {
            (Some("TASK_STATE_COMPLETED"), _) => {
                Ok(text_of(task["artifacts"].as_array().into_iter().flatten()))
            }
            (Some(state), reason) if reason.is_empty() => Err(format!("its task ended as {state}")),
            (Some(_), reason) => Err(reason),
            (None, _) => Err(self.0["error"]["message"].as_str().unwrap_or("its reply is not A2A").into()),
        }
    }
}

/// The text in messages or artifacts.
fn text_of<'a>(holders: impl IntoIterator<Item = &'a Value>) -> String {
    let parts = holders.into_iter().filter_map(|holder| holder["parts"].as_array()).flatten();
    parts.filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_message_or_a_completed_task_is_an_answer() {
        let said = json!({"parts": [{"text": "42"}]});
        let task = |status| json!({"result": {"task": {"status": status, "artifacts": [said]}}});
        for (reply, expected) in [
            (json!({"result": {"message": said}}), Ok("42")),
            (task(json!({"state": "TASK_STATE_COMPLETED"})), Ok("42")),
            (task(json!({"state": "TASK_STATE_FAILED", "message": {"parts": [{"text": "no"}]}})), Err("no")),
            (task(json!({"state": "TASK_STATE_CANCELED"})), Err("its task ended as TASK_STATE_CANCELED")),
            (json!({"error": {"code": -32602, "message": "bad params"}}), Err("bad params")),
        ] {
            assert_eq!(Reply(reply).answer(), expected.map(String::from).map_err(String::from));
        }
    }
}
