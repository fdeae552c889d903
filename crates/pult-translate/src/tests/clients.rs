//! Strict readers of both kinds of stream. Each adds the events up, as its protocol's SDK does.

use serde_json::{Value, json};

use super::{bytes, parsed, with};
use crate::{Malformed, Stream};

pub fn run(mut stream: Stream, events: &[Value]) -> Result<String, Malformed> {
    let mut out = Vec::new();
    events.iter().try_for_each(|event| stream.push(&bytes(event), &mut out))?;
    stream.finish(&mut out)?;
    Ok(String::from_utf8(out).unwrap())
}

fn append(text: &mut Value, more: &Value) {
    *text = format!("{}{}", text.as_str().unwrap_or_default(), more.as_str().unwrap()).into();
}

pub fn read_messages(stream: &str) -> Value {
    let mut events = stream.strip_suffix("\n\n").unwrap().split("\n\n").map(|event| {
        let (name, data) = event.strip_prefix("event: ").unwrap().split_once("\ndata: ").unwrap();
        assert!(!data.contains(['\n', '\r']));
        let data = parsed(data.as_bytes());
        assert_eq!(data["type"], name);
        data
    });
    let start = events.next().unwrap();
    assert_eq!(start["type"], "message_start");
    let mut message = start["message"].clone();
    assert_eq!((&message["content"], &message["stop_reason"]), (&json!([]), &Value::Null));
    assert!(message["usage"]["input_tokens"].is_u64() && message["usage"]["output_tokens"].is_u64());

    let mut event = events.next().unwrap();
    while event["type"] == "content_block_start" {
        let index = message["content"].as_array().unwrap().len();
        let (mut block, mut input) = (event["content_block"].clone(), Value::Null);
        while event["type"] != "content_block_stop" {
            assert_eq!(event["index"], index);
            event = events.next().unwrap();
            let delta = &event["delta"];
            match (block["type"].as_str().unwrap(), delta["type"].as_str()) {
                ("text", Some("text_delta")) => append(&mut block["text"], &delta["text"]),
                ("thinking", Some("thinking_delta")) => append(&mut block["thinking"], &delta["thinking"]),
                ("thinking", Some("signature_delta")) => block["signature"] = delta["signature"].clone(),
                ("tool_use", Some("input_json_delta")) => append(&mut input, &delta["partial_json"]),
                _ => assert_eq!(event, json!({"type": "content_block_stop", "index": index})),
            }
        }
        if let Some(json) = input.as_str() {
            block["input"] = serde_json::from_str(json).unwrap_or(input);
        }
        message["content"].as_array_mut().unwrap().push(block);
        event = events.next().unwrap();
    }
    assert_eq!(event["type"], "message_delta");
    assert_eq!(events.collect::<Vec<_>>(), [json!({"type": "message_stop"})]);
    message["usage"] = event["usage"].clone();
    with(message, event["delta"].clone())
}

pub fn read_chat(stream: &str) -> Value {
    let events = stream.strip_suffix("\n\ndata: [DONE]\n\n").unwrap().split("\n\n");
    let mut chunks: Vec<_> = events.map(|it| parsed(it.strip_prefix("data: ").unwrap().as_bytes())).collect();
    let head =
        |chunk: &Value| json!({"id": chunk["id"], "created": chunk["created"], "model": chunk["model"]});
    assert!(chunks.iter().all(|it| head(it) == head(&chunks[0]) && it["object"] == "chat.completion.chunk"));
    let mut completion = with(head(&chunks[0]), json!({"object": "chat.completion"}));
    if let Some(last) = chunks.pop_if(|last| last["choices"] == json!([])) {
        completion["usage"] = last["usage"].clone();
    }

    let (mut message, mut finish_reason) = (json!({"refusal": null}), Value::Null);
    for chunk in &chunks {
        let [choice] = &chunk["choices"].as_array().unwrap()[..] else { panic!("not one choice") };
        assert!(choice["index"] == 0 && chunk["usage"].is_null() && finish_reason.is_null());
        finish_reason = choice["finish_reason"].clone();
        add(&mut message, &choice["delta"]);
    }
    if message["content"] == "" && message.get("tool_calls").is_some() {
        message["content"] = Value::Null;
    }
    let choice = json!({"index": 0, "message": message, "logprobs": null, "finish_reason": finish_reason});
    with(completion, json!({"choices": [choice]}))
}

fn add(sum: &mut Value, delta: &Value) {
    match delta {
        Value::Object(members) => {
            members
                .iter()
                .filter(|(name, _)| *name != "index")
                .for_each(|(name, it)| add(&mut sum[name], it));
        }
        Value::Array(entries) => {
            let mut list = sum.as_array().cloned().unwrap_or_default();
            for entry in entries {
                let index = usize::try_from(entry["index"].as_u64().unwrap()).unwrap();
                if index == list.len() {
                    list.push(Value::Null);
                }
                add(&mut list[index], entry);
            }
            *sum = list.into();
        }
        _ => append(sum, delta),
    }
}
