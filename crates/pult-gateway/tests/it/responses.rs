use serde_json::{Value, json};

use crate::harness::*;

const RESPONSES: &str = "/v1/responses";

fn event(kind: &str, more: Value) -> Value {
    let mut event = json!({"type": format!("response.{kind}"), "response": more});
    event["response"]["model"] = "up".into();
    event
}

fn streamed() -> Value {
    json!({"model": "chat", "input": "Hi", "stream": true})
}

#[tokio::test]
async fn usage_comes_from_the_last_event() {
    let world = World::start().await;
    let (mut peer, response) = world.begin(world.post(RESPONSES, streamed())).await;
    assert_eq!(peer.json(), json!({"model": "up", "input": "Hi", "stream": true}));
    let usage = json!({
        "input_tokens": 40, "input_tokens_details": {"cached_tokens": 30},
        "output_tokens": 300, "output_tokens_details": {"reasoning_tokens": 250},
    });
    peer.named_events([
        event("created", json!({"usage": null, "error": null})),
        json!({"type": "response.output_text.delta", "delta": "Hello"}),
        event("incomplete", json!({"usage": usage})),
    ])
    .await;
    let events = named_events(response).await;
    assert_eq!(types(&events), ["response.created", "response.output_text.delta", "response.incomplete"]);
    assert_eq!([&events[0]["response"]["model"], &events[2]["response"]["model"]], ["chat"; 2]);
    let total = world.rig.control.usage(1).await;
    assert_eq!(
        (
            total.input_tokens,
            total.cached_input_tokens,
            total.output_tokens,
            total.reasoning_tokens,
            total.errors
        ),
        (40, 30, 300, 250, 0)
    );
}

#[tokio::test]
async fn a_failure_or_a_silent_end_is_told_without_secrets() {
    let world = World::start().await;
    let error = json!({"code": "server_error", "message": format!("no {CREDENTIAL}")});
    for (last, name, message_at, message) in [
        (
            event("failed", json!({"error": error})),
            "response.failed",
            "/response/error/message",
            "no [hidden]",
        ),
        (json!({"type": "error", "message": CREDENTIAL}), "error", "/message", "[hidden]"),
        (
            event("in_progress", json!({})),
            "error",
            "/error/message",
            "the model's provider broke off its answer",
        ),
    ] {
        let (mut peer, response) = world.begin(world.post(RESPONSES, streamed())).await;
        peer.named_events([event("created", json!({})), last]).await;
        drop(peer);
        let last = named_events(response).await.pop().unwrap();
        assert_eq!([&last["type"], last.pointer(message_at).unwrap()], [name, message]);
    }
    assert_eq!(world.rig.control.usage(3).await.errors, 3);
}

#[tokio::test]
async fn work_in_the_background_is_refused() {
    let world = World::start().await;
    let refusal = json_of(world.post(RESPONSES, json!({"model": "chat", "background": true}))).await;
    assert_eq!(refusal["error"]["param"], "background");
}

#[tokio::test]
async fn echo_responds() {
    let world = World::start().await;
    let input = json!([{"role": "user", "content": [{"type": "input_text", "text": "a b c"}]}]);
    let request = json!({"model": "org/echo:1", "input": input, "stream": true, "max_output_tokens": 2});
    let last = named_events(world.post(RESPONSES, request).await.unwrap()).await.pop().unwrap();
    assert_eq!(
        [&last["type"], &last["response"]["output"][0]["content"][0]["text"]],
        ["response.incomplete", "a b "]
    );
}
