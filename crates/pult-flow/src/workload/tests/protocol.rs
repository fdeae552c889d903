use reqwest::StatusCode;

use super::*;
use crate::run::MAX_TEXT_BYTES;
use crate::workload::tasks::{MAX_RUNS, MAX_RUNS_OF_CALLER};

const CARD: &str = "/.well-known/agent-card.json";

fn with(mut params: Value, key: &str, value: Value) -> Value {
    params["message"][key] = value;
    params
}

#[tokio::test]
async fn only_the_registry_gets_past_health() {
    let workload = Workload::start().await;
    let hash = Sha256::of(REGISTRY_SECRET).to_string();
    for (method, path) in
        [(Method::POST, "/"), (Method::GET, "/"), (Method::GET, CARD), (Method::GET, "/other")]
    {
        let request = || workload.anonymous(method.clone(), path);
        for request in [request(), request().bearer_auth(&hash), request().bearer_auth(KEY)] {
            assert_eq!(request.send().await.unwrap().status(), StatusCode::UNAUTHORIZED, "{method} {path}");
        }
    }
}

#[tokio::test]
async fn the_card_describes_the_flow() {
    let workload = Workload::start().await;
    let card = answer(workload.anonymous(Method::GET, CARD).bearer_auth(REGISTRY_SECRET)).await;
    let description = "Answers a question in a few plain sentences.";
    let asked =
        workload.anonymous(Method::GET, CARD).bearer_auth(REGISTRY_SECRET).header("A2A-Version", "1.0");
    let current = answer(asked).await;
    assert_eq!(json!(serde_json::from_value::<a2a::AgentCard>(current.clone()).unwrap()), current);
    let modes = [&["text/plain", "application/json"], &crate::workload::message::FILE_TYPES[..]].concat();
    assert_eq!(
        card,
        json!({
            "name": "Assistant",
            "description": description,
            "version": "1.2.3",
            "supportedInterfaces": [
                {"url": workload.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"},
                {"url": workload.url, "protocolBinding": "JSONRPC", "protocolVersion": "0.3"},
            ],
            "capabilities": {"streaming": true, "pushNotifications": false},
            "defaultInputModes": modes,
            "defaultOutputModes": ["text/plain"],
            "skills": [{"id": "assistant", "name": "Assistant", "description": description, "tags": ["chat"]}],
            "securitySchemes": {
                "bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}, "type": "http", "scheme": "Bearer"},
            },
            "url": workload.url,
            "protocolVersion": "0.3.0",
            "preferredTransport": "JSONRPC",
            "security": [{"bearer": []}],
            "securityRequirements": [{"schemes": {"bearer": {}}}],
        })
    );
}

#[tokio::test]
async fn a_message_becomes_a_task_that_only_its_caller_knows() {
    let workload = Workload::start().await;
    let params = with(message(""), "parts", json!([{"text": "one"}, {"text": "two"}]));
    let sent = workload.call("ada", "SendMessage", with(params, "contextId", json!("c1"))).await;
    let task = &sent["result"]["task"];
    assert_eq!((&sent["id"], &task["contextId"]), (&json!("r1"), &json!("c1")));
    assert_eq!(task["status"]["state"], "TASK_STATE_COMPLETED");
    assert_eq!(task["artifacts"][0]["parts"], json!([{"text": "re: one\ntwo"}]));

    let (id, follow_up) = (json!({"id": task["id"]}), with(message("more"), "taskId", task["id"].clone()));
    assert_eq!(&workload.call("ada", "GetTask", id.clone()).await["result"], task);
    assert_eq!(workload.call("ada", "CancelTask", id.clone()).await["error"]["code"], -32002);
    assert_eq!(workload.call("ada", "SendMessage", follow_up.clone()).await["error"]["code"], -32004);
    for (method, params) in [("GetTask", id.clone()), ("CancelTask", id), ("SendMessage", follow_up)] {
        assert_eq!(workload.call("bob", method, params).await["error"]["code"], -32001, "{method}");
    }
}

#[tokio::test]
async fn a_refusal_by_the_gateway_is_a_failed_task() {
    let workload = Workload::start().await;
    *workload.gateway.reply.lock() =
        Some((StatusCode::NOT_FOUND, json!({"error": {"code": "model_not_found"}})));
    let sent = workload.request("ada", "SendMessage", message("hello")).send().await.unwrap();
    assert!(sent.headers().contains_key(sse::FAILED));
    let sent: Value = sent.json().await.unwrap();
    let status = &sent["result"]["task"]["status"];
    assert_eq!(status["state"], "TASK_STATE_FAILED");
    assert_eq!(
        status["message"]["parts"][0]["text"],
        "node \"Language Model\" (model) failed: \
         the model is disabled, or not granted to the agent (HTTP 404, model_not_found)"
    );
}

#[tokio::test]
async fn callers_need_not_wait_and_runs_are_bounded() {
    let workload = Workload::start().await;
    workload.gateway.open.send_replace(false);
    let mut last = Value::Null;
    let rejection = async |caller| {
        let status =
            workload.call(caller, "SendMessage", message("now")).await["result"]["task"]["status"].take();
        assert_eq!(status["state"], "TASK_STATE_REJECTED");
        status["message"].to_string()
    };
    for caller in ["dan", "cy", "bob", "ada"] {
        for _ in 0..MAX_RUNS_OF_CALLER {
            last = workload.call(caller, "SendMessage", detached("later")).await["result"]["task"].take();
            assert_eq!(last["status"]["state"], "TASK_STATE_WORKING");
        }
        assert!(rejection(caller).await.contains("you already have 64 tasks"));
    }
    assert_eq!(workload.health().await.in_flight, MAX_RUNS);
    assert!(rejection("eve").await.contains("the agent is busy"));
    assert_eq!(workload.call("ada", "GetTask", json!({"id": last["id"]})).await["result"], last);

    workload.gateway.open.send_replace(true);
    until(async || (workload.health().await.in_flight == 0).then_some(())).await;
    let ended = workload.call("ada", "GetTask", json!({"id": last["id"]})).await;
    assert_eq!(ended["result"]["artifacts"][0]["parts"][0]["text"], "re: later");
}

#[tokio::test]
async fn a_bad_call_gets_its_code_and_runs_nothing() {
    let workload = Workload::start().await;
    let hello = |key, value| with(message("hello"), key, value);
    let push = json!({"taskPushNotificationConfig": {"url": "https://example.com"}});
    for (method, params, code) in [
        ("GetTask", json!({"id": "probe"}), -32001),
        ("GetTask", json!({"id": 1}), -32602),
        ("SendMessage", json!(null), -32602),
        ("SendMessage", hello("parts", json!([])), -32602),
        ("SendMessage", hello("role", json!("ROLE_AGENT")), -32602),
        ("SendMessage", hello("contextId", json!("c".repeat(257))), -32602),
        ("SendMessage", message(&"x".repeat(MAX_TEXT_BYTES + 1)), -32602),
        ("SendMessage", hello("parts", json!([{"text": "see"}, {"url": "http://127.0.0.1:1"}])), -32005),
        ("SendMessage", json!({"message": message("hello")["message"], "configuration": push}), -32003),
        ("ListTaskPushNotificationConfigs", json!({}), -32003),
        ("tasks/pushNotificationConfig/list", json!({}), -32003),
        ("GetExtendedAgentCard", json!({}), -32004),
        ("SendStreamingMessage", hello("messageId", json!("")), -32602),
        ("SubscribeToTask", json!({"id": "../spec.json"}), -32001),
        ("GetTask", json!({"id": "probe", "historyLength": -1}), -32602),
        ("ListTasks", json!({"pageSize": 101}), -32602),
        ("ListTasks", json!({"page_size": 0}), -32602),
        ("ListTasks", json!({"pageToken": "mine"}), -32602),
        ("ListTasks", json!({"status": "done"}), -32602),
        ("message/send", json!([]), -32602),
        ("message/send", hello("parts", json!([{"file": 1}, 2])), -32602),
        ("tasks/list", json!({}), -32601),
    ] {
        let answer = workload.call("ada", method, params).await;
        assert_eq!((&answer["id"], &answer["error"]["code"]), (&json!("r1"), &json!(code)), "{answer}");
    }
    let long_id = json!({"jsonrpc": "2.0", "id": "i".repeat(257), "method": "ListTasks"}).to_string();
    let crowded = format!(
        r#"{{"jsonrpc": "2.0", "id": 4, "method": "ListTasks", "a": [{}0]}}"#,
        "0,".repeat(1_000_000)
    );
    for (body, id, code) in [
        (&*crowded, json!(null), -32600),
        (&*long_id, json!(null), -32600),
        ("{", json!(null), -32700),
        (r#"["2.0", 1, "GetTask"]"#, json!(null), -32600),
        (r#"{"jsonrpc": "2.0", "method": "GetTask"}"#, json!(null), -32600),
        (r#"{"jsonrpc": "1.0", "id": 4, "method": "GetTask"}"#, json!(4), -32600),
    ] {
        let answer = answer(workload.post().body(body.to_owned())).await;
        assert_eq!((&answer["id"], &answer["error"]["code"]), (&id, &json!(code)), "{body:.100}");
    }
    let oversized = workload.post().body(vec![b' '; http::MAX_BODY_BYTES + 1]).send().await.unwrap();
    assert_eq!(oversized.status(), StatusCode::PAYLOAD_TOO_LARGE);
    assert!(workload.gateway.requests.borrow().is_empty());
}

#[tokio::test]
async fn the_method_tells_the_version_where_no_header_does() {
    let workload = Workload::start().await;
    for (version, method, code) in [
        (None, "SendMessage", json!(null)),
        (Some("1.0.1"), "SendMessage", json!(null)),
        (None, "message/send", json!(null)),
        (Some("0.3.0"), "message/send", json!(null)),
        (Some("0.3"), "SendMessage", json!(-32601)),
        (Some("1.0"), "message/send", json!(-32601)),
        (Some("1.1"), "SendMessage", json!(-32009)),
    ] {
        let request = workload
            .post()
            .json(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": message("hi")}));
        let request =
            version.into_iter().fold(request, |request, version| request.header("A2A-Version", version));
        assert_eq!(answer(request).await["error"]["code"], code, "{version:?} {method}");
    }
    assert_eq!(workload.gateway.requests.borrow().len(), 4);
}
