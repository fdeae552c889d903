//! A caller of one chat protocol, and a provider of the other.

use serde_json::{Value, json};

use crate::harness::*;
use crate::messages::{ending, start, text};

fn call(id: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}})
}

#[tokio::test]
async fn tool_results_share_a_turn_and_cached_tokens_join_the_prompt() {
    let world = World::with_anthropic().await;
    let answer = world.chat(json!({"messages": [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "tool_calls": [call("a"), call("b")]},
        {"role": "tool", "tool_call_id": "a", "content": "1"},
        {"role": "tool", "tool_call_id": "b", "content": "2"},
    ]}));
    let mut peer = world.accept().await;
    assert!(peer.head.starts_with("POST /v1/messages "));
    let sent = peer.json();
    let of_turn = |turn: usize, field: &str| -> Vec<_> {
        sent["messages"][turn]["content"]
            .as_array()
            .unwrap()
            .iter()
            .map(|block| block[field].clone())
            .collect()
    };
    assert_eq!(sent["messages"].as_array().unwrap().len(), 3);
    assert_eq!([of_turn(1, "id"), of_turn(2, "tool_use_id")], [["a", "b"]; 2]);

    let usage = json!({"input_tokens": 10, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20, "output_tokens": 5});
    let content = json!([{"type": "text", "text": "Done."}]);
    peer.answer(200, "", json!({"id": "m", "content": content, "stop_reason": "end_turn", "usage": usage}))
        .await;
    let answer = json_of(answer).await;
    let usage = &answer["usage"];
    assert_eq!(
        [&usage["prompt_tokens"], &usage["prompt_tokens_details"]["cached_tokens"], &usage["total_tokens"]],
        [130, 100, 135]
    );
    assert_eq!([&answer["model"], &answer["choices"][0]["message"]["content"]], ["chat", "Done."]);
    let total = world.rig.control.usage(1).await;
    assert_eq!((total.input_tokens, total.cached_input_tokens, total.output_tokens), (130, 100, 5));
}

#[tokio::test]
async fn streamed_tool_calls_are_numbered_from_zero() {
    let world = World::with_anthropic().await;
    let (mut peer, response) = world.stream(json!({})).await;
    peer.named_events([start(json!({"input_tokens": 1})), json!({"type": "ping"})]).await;
    peer.named_events(text(0, "Both.")).await;
    for index in 1..=2 {
        let block = json!({"type": "tool_use", "id": format!("t{index}"), "name": "f", "input": {}});
        peer.named_events([
            json!({"type": "content_block_start", "index": index, "content_block": block}),
            json!({"type": "content_block_delta", "index": index, "delta": {"type": "input_json_delta", "partial_json": "{}"}}),
            json!({"type": "content_block_stop", "index": index}),
        ])
        .await;
    }
    peer.named_events(ending("tool_use", json!({"output_tokens": 9}))).await;

    let mut chunks = events(response).await;
    assert_eq!(chunks.pop().unwrap(), "[DONE]");
    let choices: Vec<_> = chunks.iter().map(|chunk| &chunk["choices"][0]).collect();
    assert!(choices.iter().all(|choice| choice["index"] == 0));
    let calls: Vec<_> =
        choices.iter().filter_map(|choice| choice["delta"]["tool_calls"][0]["index"].as_u64()).collect();
    assert_eq!((calls, &choices.last().unwrap()["finish_reason"]), (vec![0, 0, 1, 1], &"tool_calls".into()));
}

#[tokio::test]
async fn an_empty_first_chunk_gives_a_complete_sequence() {
    let world = World::start().await;
    let (mut peer, response) = world.begin(world.message(json!({"stream": true}))).await;
    assert_eq!(peer.json()["stream_options"]["include_usage"], true);
    for chunk in [
        json!({"id": "", "choices": []}),
        delta("Hi"),
        finish(),
        json!({"choices": [], "usage": usage(7, 2)}),
    ] {
        peer.event(chunk).await;
    }
    peer.event("[DONE]").await;
    let events = named_events(response).await;
    assert_eq!(
        types(&events),
        [
            "message_start",
            "content_block_start",
            "content_block_delta",
            "content_block_stop",
            "message_delta",
            "message_stop"
        ]
    );
    assert_eq!([&events[4]["usage"]["input_tokens"], &events[4]["usage"]["output_tokens"]], [7, 2]);
}

#[tokio::test]
async fn an_error_after_text_is_an_error_event_and_no_end_of_turn() {
    let world = World::start().await;
    let (mut peer, response) = world.begin(world.message(json!({"stream": true}))).await;
    peer.event(delta("Half")).await;
    peer.event(json!({"error": {"message": "out of memory", "code": 500}})).await;
    let events = named_events(response).await;
    assert_eq!(types(&events), ["message_start", "content_block_start", "content_block_delta", "error"]);
    assert_eq!(events[3]["error"]["message"], "out of memory");
}

#[tokio::test]
async fn an_answer_or_an_event_with_too_many_values_is_not_translated() {
    let world = World::start().await;
    let crowded =
        |json: Value| format!(r#"{{"more":[{}0],{}"#, "0,".repeat(1_000_000), &json.to_string()[1..]);
    let call = world.message(json!({}));
    world.accept().await.answer(200, "connection: close\r\n", crowded(completion(usage(1, 1)))).await;
    assert_eq!(call.await.unwrap().status(), 502);

    let (mut peer, response) = world.begin(world.message(json!({"stream": true}))).await;
    peer.event(delta("Half")).await;
    peer.event(crowded(delta("More"))).await;
    let events = named_events(response).await;
    assert_eq!(types(&events), ["message_start", "content_block_start", "content_block_delta", "error"]);
}

#[tokio::test]
async fn what_the_provider_cannot_do_is_refused_by_name_and_costs_nothing() {
    let world = World::with_anthropic().await;
    let refusal = json_of(world.chat(json!({"seed": 7}))).await;
    assert_eq!([&refusal["error"]["code"], &refusal["error"]["param"]], ["untranslatable", "seed"]);
    for path in ["/v1/responses", "/v1/embeddings", "/v1/audio/speech"] {
        let response = world.post(path, json!({"model": "chat", "input": "Hi"})).await.unwrap();
        assert_eq!(fault(response).await, (400, "unsupported_route".into()));
    }
    let total = world.rig.control.usage(4).await;
    assert_eq!((total.errors, total.input_tokens), (4, 0));
}

#[tokio::test]
async fn echo_answers_messages_too() {
    let world = World::start().await;
    let answer = json_of(world.message(json!({"model": "org/echo:1"}))).await;
    assert_eq!([&answer["model"], &answer["content"][0]["text"]], ["org/echo:1", "Say hello."]);
}

#[tokio::test]
async fn geminis_signature_comes_back_with_its_call() {
    let world = World::start().await;
    let mut signed = call("a");
    signed["extra_content"] = json!({"google": {"thought_signature": "c2ln"}});
    let answer = world.message(json!({}));
    let mut peer = world.accept().await;
    peer.answer(
        200,
        "",
        json!({"choices": [{"message": {"tool_calls": [signed]}, "finish_reason": "stop"}]}),
    )
    .await;
    let content = json_of(answer).await["content"].take();
    let result = json!([{"type": "tool_result", "tool_use_id": content[0]["id"], "content": "1"}]);
    let turns = [("user", json!("Go.")), ("assistant", content), ("user", result)];
    let _next = world
        .message(json!({"messages": turns.map(|(role, content)| json!({"role": role, "content": content}))}));
    peer.next_request().await;
    let sent = &peer.json()["messages"];
    assert_eq!((&sent[1]["tool_calls"][0], &sent[2]["tool_call_id"]), (&signed, &"a".into()));
}
