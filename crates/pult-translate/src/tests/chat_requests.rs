use serde_json::{Value, json};

use super::{bytes, parsed, with};
use crate::{Untranslatable, chat_request_to_messages};

fn translate(more: Value) -> Result<Value, Untranslatable> {
    let request = with(json!({"model": "ours", "messages": [{"role": "user", "content": "Hi"}]}), more);
    chat_request_to_messages(&bytes(&request), "theirs", 77).map(|it| parsed(&it))
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn call(id: &str, arguments: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": "f", "arguments": arguments}})
}

fn user(part: Value) -> Value {
    json!({"messages": [{"role": "user", "content": [part]}]})
}

#[test]
fn settings_are_renamed_and_defaults_and_hints_pass() {
    let bare =
        json!({"model": "theirs", "max_tokens": 77, "messages": [{"role": "user", "content": [text("Hi")]}]});
    let described = json!({"name": "n", "strict": true, "description": "d", "schema": {"const": null}});
    for (given, expected) in [
        (
            json!({"n": 1, "logprobs": false, "seed": null, "presence_penalty": 0.0, "top_p": 1, "tools": []}),
            json!({}),
        ),
        (
            json!({"priority": 1, "metadata": {"a": "b"}, "tool_choice": "auto", "parallel_tool_calls": false}),
            json!({}),
        ),
        (json!({"response_format": {"type": "text"}, "stop": [], "service_tier": "auto"}), json!({})),
        (json!({"stream": true, "stream_options": {"include_usage": true}}), json!({"stream": true})),
        (json!({"max_tokens": 1, "max_completion_tokens": 2}), json!({"max_tokens": 2})),
        (
            json!({"temperature": 0, "top_p": 0.5, "top_k": 3}),
            json!({"temperature": 0, "top_p": 0.5, "top_k": 3}),
        ),
        (json!({"stop": "x", "user": "\0"}), json!({"stop_sequences": ["x"], "metadata": {"user_id": "\0"}})),
        (json!({"reasoning_effort": "low"}), json!({"output_config": {"effort": "low"}})),
        (json!({"reasoning_effort": "none"}), json!({"thinking": {"type": "disabled"}})),
        (
            json!({"thinking": {"budget_tokens": 2000}}),
            json!({"thinking": {"budget_tokens": 2000}, "max_tokens": 2077}),
        ),
        (
            json!({"response_format": {"type": "json_schema", "json_schema": described}}),
            json!({"output_config": {"format": {"type": "json_schema", "schema": {"const": null, "description": "d"}}}}),
        ),
    ] {
        assert_eq!(translate(given), Ok(with(bare.clone(), expected)));
    }
}

#[test]
fn tools_and_the_choice_among_them() {
    let tools = json!({"tools": [{"type": "function", "function": {"name": "f", "strict": true}}]});
    for (choice, parallel, expected) in [
        (Value::Null, true, Value::Null),
        (Value::Null, false, json!({"type": "auto", "disable_parallel_tool_use": true})),
        (json!("none"), false, json!({"type": "none"})),
        (json!("required"), true, json!({"type": "any"})),
        (json!({"type": "function", "function": {"name": "f"}}), true, json!({"type": "tool", "name": "f"})),
    ] {
        let request = with(tools.clone(), json!({"tool_choice": choice, "parallel_tool_calls": parallel}));
        let request = translate(request).unwrap();
        assert_eq!(request["tool_choice"], expected);
        let schema = json!({"type": "object", "properties": {}});
        assert_eq!(request["tools"], json!([{"name": "f", "strict": true, "input_schema": schema}]));
    }
}

#[test]
fn a_history_becomes_alternating_turns() {
    let thinking = json!({"type": "thinking", "thinking": "Hm.", "signature": "s"});
    let request = translate(json!({"messages": [
        {"role": "system", "content": "A"},
        {"role": "user", "content": "1"},
        {"role": "developer", "content": [text("B")]},
        {"role": "user", "content": "2"},
        {"role": "assistant", "content": "\n\n", "refusal": null, "annotations": [], "reasoning_content": "Hm.",
            "thinking_blocks": [with(thinking.clone(), json!({"index": 0}))],
            "tool_calls": [call("a", "{\"x\": 1}"), call("f:0", "")]},
        {"role": "tool", "tool_call_id": "a", "name": "f", "content": "3"},
        {"role": "user", "content": "4"},
        {"role": "tool", "tool_call_id": "f:0", "content": ""},
        {"role": "assistant", "tool_calls": [call("a", "{}")]},
        {"role": "tool", "tool_call_id": "a", "content": [text("5")]},
    ]}));
    let used = |id, input| json!({"type": "tool_use", "id": id, "name": "f", "input": input});
    let expected = json!([
        {"role": "user", "content": [text("1"), text("2")]},
        {"role": "assistant", "content": [thinking, used("a", json!({"x": 1})), used("pult_663a30", json!({}))]},
        {"role": "user", "content": [
            {"type": "tool_result", "tool_use_id": "a", "content": [text("3")]},
            {"type": "tool_result", "tool_use_id": "pult_663a30"},
            text("4")]},
        {"role": "assistant", "content": [used("a_2", json!({}))]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a_2", "content": [text("5")]}]},
    ]);
    let request = request.unwrap();
    assert_eq!((&request["system"], &request["messages"]), (&json!([text("A"), text("B")]), &expected));
}

#[test]
fn images_documents_and_cache_marks() {
    let image = |url| json!({"type": "image_url", "image_url": {"url": url, "detail": "auto"}});
    let inline = |media_type| json!({"type": "base64", "media_type": media_type, "data": "AA/="});
    let marked = with(text("a"), json!({"cache_control": {"type": "ephemeral"}}));
    for (part, block) in [
        (
            image("https://a.test/b"),
            json!({"type": "image", "source": {"type": "url", "url": "https://a.test/b"}}),
        ),
        (
            image("DATA:image/JPG;name=a;base64,AA/="),
            json!({"type": "image", "source": inline("image/jpeg")}),
        ),
        (
            json!({"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AA/="}}),
            json!({"type": "document", "title": "a.pdf", "source": inline("application/pdf")}),
        ),
        (marked.clone(), marked),
    ] {
        assert_eq!(translate(user(part)).unwrap()["messages"][0]["content"], json!([block]));
    }
}

#[test]
fn numbers_keep_their_digits_and_text_its_escapes() {
    let body = r#"{"temperature": 0.10, "tools": [{"function": {"name": "f", "parameters":
        {"type":"object","required":[],"enum":[9007199254740993,1.0,1e400]}}}],
        "messages": [{"role": "assistant", "content": "\ud83d 한", "tool_calls":
            [{"id": "a", "function": {"name": "f", "arguments": "{\"n\":123456789012345678901.10}"}}]}]}"#;
    let sent = String::from_utf8(chat_request_to_messages(body.as_bytes(), "m", 1).unwrap()).unwrap();
    let schema = r#"{"type":"object","required":[],"enum":[9007199254740993,1.0,1e400]}"#;
    for kept in [":0.10", schema, r#"{"n":123456789012345678901.10}"#, r"\ud83d 한"] {
        assert!(sent.contains(kept), "{kept} is not in {sent}");
    }
}

#[test]
fn the_rest_is_refused_by_its_path() {
    let image = |image| user(json!({"type": "image_url", "image_url": image}));
    let messages = |messages| json!({"messages": messages});
    for (given, field) in [
        (json!({"n": 2}), "n"),
        (json!({"seed": 1}), "seed"),
        (json!({"api_base": "x"}), "api_base"),
        (json!({"logprobs": true}), "logprobs"),
        (json!({"temperature": 1.5}), "temperature"),
        (json!({"max_tokens": "9"}), "max_tokens"),
        (json!({"stop": ["a", 1]}), "stop[1]"),
        (json!({"tool_choice": "required"}), "tool_choice"),
        (json!({"tool_choice": {"type": "allowed_tools"}}), "tool_choice.type"),
        (json!({"tools": [{"type": "custom"}]}), "tools[0].type"),
        (json!({"response_format": {"type": "json_object"}}), "response_format.type"),
        (user(json!({"type": "input_audio"})), "messages[0].content[0].type"),
        (user(json!({"type": "file", "file": {"file_id": "f"}})), "messages[0].content[0].file.file_id"),
        (image(json!({"url": "data:image/svg+xml;base64,AA"})), "messages[0].content[0].image_url.url"),
        (image(json!({"url": "u", "detail": "low"})), "messages[0].content[0].image_url.detail"),
        (messages(json!([{"role": "system", "content": "a"}])), "messages"),
        (messages(json!([{"role": "function"}])), "messages[0].role"),
        (messages(json!([{"role": "user", "content": "a", "name": "b"}])), "messages[0].name"),
        (
            messages(json!([{"role": "assistant", "content": "a"}, {"role": "user", "content": ""}])),
            "messages[1].content",
        ),
        (
            messages(json!([{"role": "assistant", "tool_calls": [call("a", "[1]")]}])),
            "messages[0].tool_calls[0].function.arguments",
        ),
    ] {
        assert_eq!(translate(given).unwrap_err().field, field);
    }
}
