use pult_api::snapshot::ProviderEntry;
use pult_api::usage::Counts;
use pult_gateway::GatewaySettings;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};

use crate::harness::*;

#[tokio::test]
async fn all_bytes_but_the_models_name_pass_untouched() {
    let world = World::start().await;
    let body = |model: &str| {
        format!(
            r#"{{ "temperature":0, "logprobs":false, "top_k":5, "chat_template_kwargs":{{"model":"x"}}, "model" : "{model}",
            "api_base":"http://127.0.0.1:1", "user":"\u0000", "long":"{}",
            "tools":[{{"required":[],"enum":[9007199254740993,1.0]}}] }}"#,
            "한\\\"".repeat(500_000)
        )
    };
    let answer = |model: &str| {
        format!(r#"{{"timings": {{"n":1.0}}, "model": "{model}", "pad":"{}"}}"#, "x".repeat(100_000))
    };
    for path in [CHAT, "/v1/completions", "/v1/embeddings"] {
        let request = world.anonymous(Method::POST, path).bearer_auth(KEY).body(body("chat"));
        let call = tokio::spawn(request.header("accept-encoding", "gzip").header("cookie", "private").send());
        let mut peer = world.accept().await;
        assert!(peer.body == body("up"));
        assert!(peer.head.starts_with(&format!("POST {path} HTTP/1.1\r\n")));
        assert!(peer.head.contains(&format!("authorization: Bearer {CREDENTIAL}\r\n")));
        assert!(peer.head.contains("accept-encoding: identity\r\n"));
        assert!([KEY, "gzip", "private"].iter().all(|text| !peer.head.contains(text)), "{}", peer.head);

        peer.answer(200, "connection: close\r\nopenai-organization: ours\r\n", answer("up")).await;
        let response = call.await.unwrap().unwrap();
        assert!(peer.head.contains(response.headers()["x-request-id"].to_str().unwrap()));
        assert!(!response.headers().contains_key("openai-organization"));
        assert!(response.text().await.unwrap() == answer("chat"));
    }
    let total = world.rig.control.usage(3).await;
    assert_eq!((total.requests, total.estimated_requests), (3, 3));
}

#[tokio::test]
async fn base_urls_and_model_ids_are_used_as_configured() {
    let world = World::start().await;
    for (base, path, model) in [
        ("", CHAT, "/models/llama"),
        ("/v1", CHAT, "org/model"),
        ("/v1/", CHAT, "qwen3:8b"),
        ("/api/v3", "/api/v3/chat/completions", "a\"b"),
    ] {
        let endpoint = format!("http://{}{base}", world.upstream.local_addr().unwrap());
        world.change(|script| set_provider(script, &endpoint)).await;
        world.change(|script| set_model(script, "m", "chat", "p", model)).await;
        let call = world.chat(json!({}));
        let peer = world.accept().await;
        assert_eq!(peer.head.split(' ').nth(1), Some(path));
        assert_eq!(serde_json::from_str::<Value>(&peer.body).unwrap()["model"], model);
        peer.complete(usage(1, 1)).await;
        assert_eq!(call.await.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn details_are_parts_of_their_totals_and_cost_is_exact() {
    let world = World::start().await;
    let mut detailed = usage(130, 300);
    detailed["prompt_tokens_details"] = json!({"cached_tokens": 100});
    detailed["completion_tokens_details"] = json!({"reasoning_tokens": 250});
    let sparse = json!({"prompt_tokens": 5, "completion_tokens": null, "prompt_tokens_details": null});
    for usage in [detailed, sparse] {
        let call = world.chat(json!({}));
        world.accept().await.complete(usage).await;
        call.await.unwrap();
    }
    let expected = Counts {
        requests: 2,
        input_tokens: 135,
        cached_input_tokens: 100,
        output_tokens: 300,
        reasoning_tokens: 250,
        cost: "0.00317".parse().unwrap(),
        ..Counts::default()
    };
    assert_eq!(world.rig.control.usage(2).await, expected);
    let row = world.rig.control.until(|script| script.usage.first().cloned()).await;
    assert_eq!((row.caller.as_str(), row.model.as_deref()), ("default/k", Some("m")));
}

#[tokio::test]
async fn a_bad_body_is_refused_by_name() {
    let world =
        World::with(GatewaySettings { max_body_bytes: 1000, max_json_depth: 3, ..Default::default() }).await;
    for (body, status, code) in [
        (String::new(), 400, "invalid_json"),
        ("[]".into(), 400, "invalid_json"),
        (r#"{"model":"chat"} {"model":"other"}"#.into(), 400, "invalid_json"),
        (r#"{"model":"chat","x":[[[]]]}"#.into(), 400, "invalid_json"),
        (r#"{"model":"chat","Model":"other"}"#.into(), 400, "invalid_field"),
        (format!("{:1000}", "{}"), 400, "invalid_field"),
        (format!("{:1001}", "{}"), 413, "request_too_large"),
        (" ".repeat(20 << 20), 413, "request_too_large"),
    ] {
        assert_eq!(fault(world.post(CHAT, &body).await.unwrap()).await, (status, code.into()), "{body:.60}");
    }

    let mut caller = tokio::net::TcpStream::connect(world.address).await.unwrap();
    let head =
        format!("POST {CHAT} HTTP/1.1\r\nhost: x\r\nx-api-key: {KEY}\r\ntransfer-encoding: chunked\r\n\r\n");
    caller
        .write_all(&[head.into_bytes(), framed(&[b' '; 600]), framed(&[b' '; 600])].concat())
        .await
        .unwrap();
    let mut line = [0; 12];
    caller.read_exact(&mut line).await.unwrap();
    assert_eq!(&line, b"HTTP/1.1 413");
}

#[tokio::test]
async fn the_priority_is_the_providers_and_never_the_callers() {
    let world = World::start().await;
    for priority in [None, Some(5)] {
        world.provide(ProviderEntry { priority, ..ProviderEntry::default() }).await;
        for path in [CHAT, "/v1/messages"] {
            let call = world.converse(path, json!({"priority": -100, "max_tokens": 9}));
            let peer = world.accept().await;
            assert_eq!(peer.json().get("priority").cloned(), priority.map(Into::into));
            peer.complete(usage(1, 1)).await;
            assert_eq!(call.await.unwrap().status(), 200);
        }
    }
}

#[tokio::test]
async fn a_plain_answer_to_a_stream_and_the_reverse_are_errors() {
    let world = World::start().await;
    for (stream, kind) in [(true, "application/json"), (false, "text/event-stream")] {
        let call = world.chat(json!({"stream": stream}));
        let headers = format!("connection: close\r\ncontent-type: {kind}\r\n");
        world.accept().await.answer(200, &headers, completion(usage(1, 1))).await;
        assert_eq!(fault(call.await.unwrap()).await, (502, "upstream_error".into()));
    }
}
