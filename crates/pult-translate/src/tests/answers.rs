use serde_json::{Value, json};

use super::clients::{read_chat, read_messages, run};
use super::{bytes, parsed, with};
use crate::*;

fn to_chat(message: Value) -> Value {
    parsed(
        &messages_answer_to_chat(&bytes(&with(json!({"id": "a", "content": []}), message)), "m", 5).unwrap(),
    )
}

fn to_message(choice: Value) -> Result<Value, Malformed> {
    Ok(parsed(&chat_answer_to_messages(&bytes(&json!({"id": "c", "choices": [choice]})), "m")?))
}

fn chunk(delta: Value) -> Value {
    json!({"id": "c", "choices": [{"index": 0, "delta": delta}]})
}

fn call(call: Value) -> Value {
    chunk(json!({"tool_calls": [call]}))
}

fn finish(reason: &str) -> Value {
    json!({"choices": [{"delta": {}, "finish_reason": reason}]})
}

fn streamed(chunks: &[Value]) -> Result<Value, Malformed> {
    Ok(read_messages(&run(Stream::chat_to_messages("m"), chunks)?))
}

#[test]
fn a_message_becomes_a_completion_whose_prompt_includes_the_cache() {
    let body = br#"{"id": "a", "model": "upstream", "stop_reason": "tool_use", "content": [
        {"type": "text", "text": "On ", "citations": null}, {"type": "text", "text": "it."},
        {"type": "tool_use", "id": "t", "name": "f", "input": {"n":9007199254740993,"x":1.0}}],
        "usage": {"input_tokens": 10, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20,
            "output_tokens": 5, "output_tokens_details": {"thinking_tokens": 2}}}"#;
    let function = json!({"name": "f", "arguments": r#"{"n":9007199254740993,"x":1.0}"#});
    let expected = json!({
        "id": "a", "object": "chat.completion", "created": 5, "model": "m\"",
        "choices": [{"index": 0, "logprobs": null, "finish_reason": "tool_calls", "message": {
            "role": "assistant", "content": "On it.", "refusal": null,
            "tool_calls": [{"id": "t", "type": "function", "function": function}]}}],
        "usage": {"prompt_tokens": 130, "completion_tokens": 5, "total_tokens": 135,
            "prompt_tokens_details": {"cached_tokens": 100, "cache_write_tokens": 20},
            "completion_tokens_details": {"reasoning_tokens": 2}},
    });
    assert_eq!(parsed(&messages_answer_to_chat(body, "m\"", 5).unwrap()), expected);
}

#[test]
fn a_completion_becomes_a_message_whose_input_excludes_the_cache() {
    let body = br#"{"id": "c", "choices": [{"finish_reason": "stop", "message": {"reasoning": "Hm.", "content": null,
        "tool_calls": [{"id": "f:0", "function": {"name": "f", "arguments": "{\"x\":1.0}"}},
            {"function": {"name": "g"}}, {"id": "h", "function": {"name": "h", "arguments": {"y": 2}}}]}}],
        "usage": {"prompt_tokens": 130, "completion_tokens": 300, "completion_tokens_details": {"reasoning_tokens": 250},
            "prompt_tokens_details": {"cached_tokens": 100, "cache_write_tokens": 20}}}"#;
    let expected = json!({
        "id": "c", "type": "message", "role": "assistant", "model": "m", "stop_reason": "tool_use", "stop_sequence": null,
        "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": "pult:reasoning"},
            {"type": "tool_use", "id": "pult_663a30", "name": "f", "input": {"x": 1.0}},
            {"type": "tool_use", "id": "c_2", "name": "g", "input": {}},
            {"type": "tool_use", "id": "h", "name": "h", "input": {"y": 2}}],
        "usage": {"input_tokens": 10, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20,
            "output_tokens": 300, "output_tokens_details": {"thinking_tokens": 250}},
    });
    assert_eq!(parsed(&chat_answer_to_messages(body, "m").unwrap()), expected);
}

#[test]
fn stop_reasons_map_both_ways() {
    for (finish, stops) in [
        ("stop", &["end_turn", "stop_sequence"][..]),
        ("length", &["max_tokens", "model_context_window_exceeded", "pause_turn"]),
        ("content_filter", &["refusal"]),
    ] {
        for stop in stops {
            assert_eq!(to_chat(json!({"stop_reason": stop}))["choices"][0]["finish_reason"], finish);
        }
        assert_eq!(
            to_message(json!({"message": {}, "finish_reason": finish})).unwrap()["stop_reason"],
            stops[0]
        );
    }
    let stopped = to_message(json!({"message": {}, "finish_reason": "stop", "stop_reason": "END"})).unwrap();
    assert_eq!([&stopped["stop_reason"], &stopped["stop_sequence"]], ["stop_sequence", "END"]);
}

#[test]
fn a_refusal_keeps_its_words() {
    let completion = to_chat(json!({"stop_reason": "refusal", "stop_details": {"explanation": "No."}}));
    assert_eq!(completion["choices"][0]["message"]["refusal"], "No.");
    let plain = to_message(json!({"message": {"refusal": "No."}, "finish_reason": "stop"}));
    for message in [plain.unwrap(), streamed(&[chunk(json!({"refusal": "No."})), finish("stop")]).unwrap()] {
        assert_eq!([&message["stop_reason"], &message["content"][0]["text"]], ["refusal", "No."]);
    }
}

#[test]
fn broken_arguments_pass_only_in_an_answer_that_was_cut_short() {
    let broken = json!({"index": 0, "id": "t", "function": {"name": "f", "arguments": "{\"a\": "}});
    for (reason, expected) in [("length", Ok(json!("max_tokens"))), ("tool_calls", Err(Malformed))] {
        let plain = to_message(json!({"message": {"tool_calls": [broken]}, "finish_reason": reason}));
        for message in [plain, streamed(&[call(broken.clone()), finish(reason)])] {
            assert_eq!(message.map(|it| it["stop_reason"].clone()), expected);
        }
    }
}

#[test]
fn what_is_no_answer_is_malformed() {
    for body in ["", "[]", "{}", r#"{"choices": [], "content": [{"type": "server_tool_use"}]}"#] {
        assert_eq!(chat_answer_to_messages(body.as_bytes(), "m"), Err(Malformed));
        assert_eq!(messages_answer_to_chat(body.as_bytes(), "m", 0), Err(Malformed));
    }
    assert_eq!(streamed(&[]), Err(Malformed));
    assert_eq!(streamed(&[chunk(json!({"content": "Half"})), finish("abort")]), Err(Malformed));
    assert_eq!(streamed(&[call(json!({"index": 0, "function": {"arguments": "{}"}}))]), Err(Malformed));
    let headless =
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "a"}});
    assert_eq!(run(Stream::messages_to_chat("m", 0, false), &[headless]), Err(Malformed));
}

#[test]
fn azures_chunks_without_an_answer_change_nothing() {
    let first = json!({"id": "", "choices": [], "prompt_filter_results": []});
    let verdict = json!({"id": "", "choices": [{"finish_reason": null, "content_filter_results": {}}]});
    let (text, end) = (chunk(json!({"content": "Hi"})), finish("length"));
    let message = streamed(&[first, text.clone(), end.clone(), verdict]).unwrap();
    assert_eq!([&message["id"], &message["content"][0]["text"]], ["c", "Hi"]);
    assert_eq!(Ok(message), streamed(&[text, end]));
}

#[test]
fn calls_that_share_an_index_are_told_apart_by_id() {
    for index in [json!(0), Value::Null] {
        let head =
            |id| call(json!({"index": index, "id": id, "function": {"name": "f", "arguments": "{\"id\":"}}));
        let tail = |id| call(json!({"index": index, "function": {"arguments": format!("\"{id}\"}}")}}));
        let block = |id| json!({"type": "tool_use", "id": id, "name": "f", "input": {"id": id}});
        let message = streamed(&[head("a"), tail("a"), head("b"), tail("b"), finish("stop")]).unwrap();
        assert_eq!(message["content"], json!([block("a"), block("b")]));
        assert_eq!(message["stop_reason"], "tool_use");
    }
}

#[test]
fn calls_in_turn_and_text_after_them_are_passed_on_at_once() {
    let mut stream = Stream::chat_to_messages("m");
    for (chunk, expected) in [
        (call(json!({"index": 0, "id": "a", "function": {"name": "f", "arguments": "{\"one"}})), "one"),
        (call(json!({"index": 0, "function": {"arguments": "\":22}"}})), "22"),
        (
            call(json!({"index": 1, "id": "b", "function": {"name": "f", "arguments": "{\"three\":3}"}})),
            "three",
        ),
        (chunk(json!({"content": "four"})), "four"),
    ] {
        let mut out = Vec::new();
        stream.push(&bytes(&chunk), &mut out).unwrap();
        assert!(String::from_utf8(out).unwrap().contains(expected), "{expected}");
    }
}

#[test]
fn a_stream_cannot_make_the_translator_hold_without_end() {
    let calls: Vec<_> =
        (0..=MAX_BLOCKS).map(|n| json!({"content": "a", "reasoning": n.to_string()})).collect();
    assert_eq!(streamed(&calls.into_iter().map(chunk).collect::<Vec<_>>()), Err(Malformed));
}

#[test]
fn later_counts_replace_earlier_ones_and_reach_only_a_caller_who_asked() {
    let totals = json!({"input_tokens": 9, "cache_read_input_tokens": 1, "output_tokens": 16});
    for first in [with(totals.clone(), json!({"output_tokens": 1})), json!({"output_tokens": 1})] {
        let events = [
            json!({"type": "message_start", "message": {"id": "a", "usage": first}}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": totals}),
        ];
        let usage = &read_chat(&run(Stream::messages_to_chat("m", 0, true), &events).unwrap())["usage"];
        assert_eq!([&usage["prompt_tokens"], &usage["completion_tokens"]], [10, 16]);
        assert!(!run(Stream::messages_to_chat("m", 0, false), &events).unwrap().contains("usage"));
    }
}
