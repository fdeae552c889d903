//! Anthropic's protocol on both sides.

use pult_gateway::GatewaySettings;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

pub fn start(usage: Value) -> Value {
    json!({"type": "message_start", "message": {"id": "m", "model": "up", "role": "assistant", "content": [], "usage": usage}})
}

pub fn text(index: u64, text: &str) -> [Value; 3] {
    [
        json!({"type": "content_block_start", "index": index, "content_block": {"type": "text", "text": ""}}),
        json!({"type": "content_block_delta", "index": index, "delta": {"type": "text_delta", "text": text}}),
        json!({"type": "content_block_stop", "index": index}),
    ]
}

pub fn ending(reason: &str, usage: Value) -> [Value; 2] {
    [
        json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]
}

#[tokio::test]
async fn a_later_count_replaces_an_earlier_one() {
    let (early, late) = (
        json!({"input_tokens": 9, "cache_read_input_tokens": 1, "output_tokens": 1}),
        json!({"input_tokens": 9, "cache_read_input_tokens": 1, "output_tokens": 16}),
    );
    for (first, last) in [
        (early.clone(), late.clone()),
        (json!({"input_tokens": 0, "output_tokens": 0}), late),
        (early, json!({"input_tokens": null, "output_tokens": 16})),
    ] {
        let world = World::with_anthropic().await;
        let (mut peer, response) = world.begin(world.message(json!({"stream": true}))).await;
        assert_eq!(peer.json().get("stream_options"), None);
        let mut sent =
            [&[start(first), json!({"type": "ping"})][..], &text(0, "Hi"), &ending("end_turn", last)]
                .concat();
        peer.named_events(sent.clone()).await;
        sent[0]["message"]["model"] = "chat".into();
        assert_eq!(named_events(response).await, sent);
        let total = world.rig.control.usage(1).await;
        assert_eq!(
            (total.input_tokens, total.cached_input_tokens, total.output_tokens, total.estimated_requests),
            (10, 1, 16, 0)
        );
    }
}

#[tokio::test]
async fn a_hang_up_keeps_the_reported_input_and_estimates_the_output() {
    let world = World::with_anthropic().await;
    let (mut peer, mut response) = world.begin(world.message(json!({"stream": true}))).await;
    peer.named_events([start(json!({"input_tokens": 900, "output_tokens": 1}))]).await;
    peer.named_events(text(0, &"word".repeat(20))).await;
    while !String::from_utf8_lossy(&response.chunk().await.unwrap().unwrap()).contains("word") {}
    drop(response);
    let total = world.rig.control.usage(1).await;
    assert_eq!(
        (total.input_tokens, total.output_tokens, total.estimated_requests, total.errors),
        (900, 21, 1, 0)
    );
}

#[tokio::test]
async fn a_stream_ends_in_message_stop_or_in_an_error() {
    let world = World::with_anthropic().await;
    let [stop_reason, _] = ending("end_turn", json!({"output_tokens": 2}));
    let overloaded = json!({"type": "error", "error": {"type": "overloaded_error", "message": CREDENTIAL}});
    for (last, name, kind) in [
        (stop_reason, "message_stop", Value::Null),
        (json!({"type": "ping"}), "error", "api_error".into()),
        (overloaded, "error", "overloaded_error".into()),
    ] {
        let (mut peer, response) = world.begin(world.message(json!({"stream": true}))).await;
        peer.named_events([start(json!({"input_tokens": 1})), last]).await;
        drop(peer);
        let last = named_events(response).await.pop().unwrap();
        assert_eq!((&last["type"], &last["error"]["type"]), (&name.into(), &kind));
        assert!(!last.to_string().contains(CREDENTIAL));
    }
}

#[tokio::test]
async fn its_own_headers_pass_and_the_callers_key_does_not() {
    let world = World::with_anthropic().await;
    let request = (world.anonymous(Method::POST, "/v1/messages?beta=true&x=1"))
        .header("x-api-key", KEY)
        .header("anthropic-version", "2099-01-01")
        .header("anthropic-beta", "a,b")
        .header("cookie", "c=1")
        .body(r#"{"model":"chat","future":1.0}"#);
    let call = tokio::spawn(request.send());
    let mut peer = world.accept().await;
    assert!(peer.head.starts_with("POST /v1/messages?beta=true HTTP/1.1\r\n"), "{}", peer.head);
    for line in ["anthropic-version: 2099-01-01", "anthropic-beta: a,b", &format!("x-api-key: {CREDENTIAL}")]
    {
        assert!(peer.head.lines().any(|sent| sent == line), "{line}");
    }
    assert!(!["2023-06-01", KEY, "cookie"].iter().any(|part| peer.head.contains(part)), "{}", peer.head);
    assert_eq!(peer.body, r#"{"model":"up","future":1.0}"#);
    peer.answer(200, "", json!({"type": "message", "model": "up"})).await;

    let response = call.await.unwrap().unwrap();
    let headers = response.headers().clone();
    assert_eq!(headers["request-id"], headers["x-request-id"]);
    assert_eq!(headers["anthropic-ratelimit-requests-remaining"], headers["x-ratelimit-remaining-requests"]);
    headers["anthropic-ratelimit-tokens-reset"].to_str().unwrap().parse::<pult_api::time::Time>().unwrap();
    assert_eq!(response.json::<Value>().await.unwrap()["model"], "chat");
}

#[tokio::test]
async fn errors_have_its_shape() {
    let world = World::with(GatewaySettings { max_body_bytes: 200, ..Default::default() }).await;
    world.limit(1, 1000, None).await;
    assert_eq!(world.echo().await, 200);
    for (fields, status, kind) in [
        (json!({"model": "other"}), 404, "not_found_error"),
        (json!({"stream": 1}), 400, "invalid_request_error"),
        (json!({"system": "x".repeat(200)}), 413, "request_too_large"),
        (json!({}), 429, "rate_limit_error"),
    ] {
        let response = world.message(fields).await.unwrap();
        assert_eq!(response.status(), status);
        let id = response.headers()["request-id"].to_str().unwrap().to_owned();
        let body: Value = response.json().await.unwrap();
        assert_eq!([&body["type"], &body["error"]["type"], &body["request_id"]], ["error", kind, &id]);
    }
}

#[tokio::test]
async fn counting_tokens_is_no_usage_and_an_estimate_says_so() {
    const COUNT: &str = "/v1/messages/count_tokens";
    let world = World::with_anthropic().await;
    let call = world.converse(COUNT, json!({}));
    world.accept().await.answer(200, "", json!({"input_tokens": 12})).await;
    assert_eq!(json_of(call).await, json!({"input_tokens": 12}));
    let estimate = json_of(world.converse(COUNT, json!({"model": "org/echo:1"}))).await;
    assert_eq!(estimate, json!({"input_tokens": 4, "estimated": true}));

    assert_eq!(world.echo().await, 200);
    let total = world.rig.control.usage(1).await;
    assert_eq!((total.requests, total.input_tokens), (1, 2));
}
