use serde_json::{Value, json};

use super::{bytes, parsed, with};
use crate::{CapField, Untranslatable, messages_request_to_chat};

fn base(model: &str) -> Value {
    json!({"model": model, "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]})
}

fn translate(more: Value) -> Result<Value, Untranslatable> {
    messages_request_to_chat(&bytes(&with(base("ours"), more)), "theirs", CapField::MaxTokens)
        .map(|it| parsed(&it))
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn user(block: Value) -> Value {
    json!({"messages": [{"role": "user", "content": [block]}]})
}

#[test]
fn settings_are_renamed_and_defaults_and_hints_pass() {
    let edits = json!({"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]});
    let budget = |tokens: u32| json!({"thinking": {"type": "enabled", "budget_tokens": tokens}});
    for (given, expected) in [
        (
            json!({"cache_control": {"type": "ephemeral"}, "context_management": edits, "priority": 1}),
            json!({}),
        ),
        (
            json!({"thinking": {"type": "adaptive"}, "system": "", "tools": [], "tool_choice": {"type": "auto"}}),
            json!({}),
        ),
        (json!({"metadata": {"user_id": "u".repeat(65)}, "container": null}), json!({})),
        (json!({"metadata": {"user_id": "u"}, "stop_sequences": ["x"]}), json!({"user": "u", "stop": ["x"]})),
        (json!({"stream": true}), json!({"stream": true, "stream_options": {"include_usage": true}})),
        (
            json!({"stream": false, "temperature": 0, "top_k": 2}),
            json!({"stream": false, "temperature": 0, "top_k": 2}),
        ),
        (budget(1024), json!({"reasoning_effort": "low"})),
        (budget(31999), json!({"reasoning_effort": "high"})),
        (with(budget(1024), json!({"output_config": {"effort": "max"}})), json!({"reasoning_effort": "max"})),
        (
            json!({"output_config": {"format": {"type": "json_schema", "schema": {}}}}),
            json!({"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": {}, "strict": true}}}),
        ),
    ] {
        assert_eq!(translate(given), Ok(with(base("theirs"), expected)));
    }
    let capped =
        parsed(&messages_request_to_chat(&bytes(&base("m")), "m", CapField::MaxCompletionTokens).unwrap());
    assert_eq!((&capped["max_completion_tokens"], capped.get("max_tokens")), (&json!(9), None));
}

#[test]
fn tools_and_the_choice_among_them() {
    let tools = json!([{"name": "f", "description": "d", "input_schema": {}, "cache_control": {"type": "ephemeral"}}]);
    let sent = json!([{"type": "function", "function": {"name": "f", "description": "d", "parameters": {}}}]);
    for (choice, expected) in [
        (json!({"type": "none"}), json!({"tool_choice": "none"})),
        (
            json!({"type": "any", "disable_parallel_tool_use": true}),
            json!({"tool_choice": "required", "parallel_tool_calls": false}),
        ),
        (
            json!({"type": "tool", "name": "f"}),
            json!({"tool_choice": {"type": "function", "function": {"name": "f"}}}),
        ),
    ] {
        let expected = with(with(base("theirs"), json!({"tools": sent})), expected);
        assert_eq!(translate(json!({"tools": tools, "tool_choice": choice})), Ok(expected));
    }
}

#[test]
fn a_coding_agents_history() {
    let image =
        json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}});
    let request = translate(json!({
        "system": [text("A"), with(text("B"), json!({"cache_control": {"type": "ephemeral"}}))],
        "messages": [
            {"role": "user", "content": "1"},
            {"role": "user", "content": [text("2")]},
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "Claude's", "signature": "EqQB"},
                {"type": "redacted_thinking", "data": "x"},
                {"type": "thinking", "thinking": "Hm.", "signature": "pult:reasoning_content"},
                {"type": "tool_use", "id": "a", "name": "f", "input": {}, "caller": {"type": "direct"}},
                {"type": "tool_use", "id": "pult_663a30", "name": "f", "input": {}}]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": [text("3"), image]},
                {"type": "tool_result", "tool_use_id": "pult_663a30", "content": "4", "is_error": true},
                text("5")]},
            {"role": "assistant", "content": [text("6"), text("7")]},
            {"role": "user", "content": [text("8")]},
            {"role": "system", "content": "C"},
        ],
    }));
    let call = |id| json!({"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}});
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}});
    let expected = json!([
        {"role": "system", "content": "A\n\nB"},
        {"role": "user", "content": [text("1"), text("2")]},
        {"role": "assistant", "content": null, "reasoning_content": "Hm.", "tool_calls": [call("a"), call("f:0")]},
        {"role": "tool", "tool_call_id": "a", "content": "3\n\nSee the attachments in the next user message."},
        {"role": "tool", "tool_call_id": "f:0", "content": "Error: 4"},
        {"role": "user", "content": [text("Attachments of tool call a:"), image, text("5")]},
        {"role": "assistant", "content": "67"},
        {"role": "user", "content": "8"},
        {"role": "system", "content": "C"},
    ]);
    assert_eq!(request.unwrap()["messages"], expected);
}

#[test]
fn images_and_documents() {
    let document = |kind, media_type| json!({"type": "document", "title": "T", "source": {"type": kind, "media_type": media_type, "data": "AA"}});
    let file = json!({"filename": "document.pdf", "file_data": "data:application/pdf;base64,AA"});
    for (block, parts) in [
        (
            json!({"type": "image", "source": {"type": "url", "url": "https://a.test/b"}}),
            json!([{"type": "image_url", "image_url": {"url": "https://a.test/b"}}]),
        ),
        (document("base64", "application/pdf"), json!([text("T"), {"type": "file", "file": file}])),
        (document("text", "text/plain"), json!([text("T"), text("AA")])),
    ] {
        assert_eq!(translate(user(block)).unwrap()["messages"][0]["content"], parts);
    }
}

#[test]
fn numbers_keep_their_digits() {
    let body = br#"{"tools": [{"name": "f", "input_schema": {"enum":[9007199254740993,1.0]}}], "messages": [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {"n":1.10}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a"}]}]}"#;
    let sent = String::from_utf8(messages_request_to_chat(body, "m", CapField::MaxTokens).unwrap()).unwrap();
    assert!(
        sent.contains(r#"{"enum":[9007199254740993,1.0]}"#) && sent.contains(r#"{\"n\":1.10}"#),
        "{sent}"
    );
}

#[test]
fn the_rest_is_refused_by_its_path() {
    let result = json!({"type": "tool_result", "tool_use_id": "a", "content": [{"type": "search_result"}]});
    for (given, field) in [
        (json!({"inference_geo": "us"}), "inference_geo"),
        (json!({"mcp_servers": [{}]}), "mcp_servers"),
        (
            json!({"context_management": {"edits": [{"type": "compact_20260112"}]}}),
            "context_management.edits[0].type",
        ),
        (json!({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}), "tools[0].type"),
        (json!({"tools": [{"name": "f"}]}), "tools[0].input_schema"),
        (json!({"system": [{"type": "image"}]}), "system[0].type"),
        (json!({"messages": []}), "messages"),
        (json!({"messages": [{"role": "tool", "content": ""}]}), "messages[0].role"),
        (
            json!({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "{"}]}),
            "messages[1]",
        ),
        (user(json!({"type": "image", "source": {"type": "file"}})), "messages[0].content[0].source.type"),
        (user(json!({"type": "document", "source": {"type": "url"}})), "messages[0].content[0].source.type"),
        (
            user(json!({"type": "document", "citations": {"enabled": true}})),
            "messages[0].content[0].citations",
        ),
        (user(result), "messages[0].content[0].content[0].type"),
    ] {
        assert_eq!(translate(given).unwrap_err().field, field);
    }
}
