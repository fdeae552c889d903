//! An echo in the form of the Responses API.

use serde_json::{Value, json};

use super::Echo;

pub fn respond(echo: &Echo<'_>, streams: bool) -> String {
    let (text, item_id) = (echo.words.concat(), format!("msg_{}", echo.id));
    let status = if echo.is_cut_short { "incomplete" } else { "completed" };
    let part = |text: &str| json!({"type": "output_text", "text": text, "annotations": []});
    let item = |status: &str, content: Value| json!({"id": item_id, "type": "message", "role": "assistant", "status": status, "content": content});
    let begun = json!({
        "id": format!("resp_{}", echo.id), "object": "response", "created_at": echo.created, "model": "echo",
        "status": "in_progress", "output": [], "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
    });
    let (mut whole, whole_item) = (begun.clone(), item(status, json!([part(&text)])));
    whole["status"] = status.into();
    whole["incomplete_details"] = echo.is_cut_short.then(|| json!({"reason": "max_output_tokens"})).into();
    whole["output"] = json!([whole_item]);
    whole["usage"] = json!({
        "input_tokens": echo.input_tokens, "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": echo.words.len(), "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": echo.input_tokens + echo.words.len(),
    });
    if !streams {
        return whole.to_string();
    }

    let of_part = |field: &str, value: Value| json!({"item_id": item_id, "output_index": 0, "content_index": 0, "logprobs": [], field: value});
    let opening = [
        ("created", json!({"response": begun})),
        ("output_item.added", json!({"output_index": 0, "item": item("in_progress", json!([]))})),
        ("content_part.added", of_part("part", part(""))),
    ];
    let deltas = echo.pieces().map(|piece| ("output_text.delta", of_part("delta", piece.into())));
    let closing = [
        ("output_text.done", of_part("text", text.as_str().into())),
        ("content_part.done", of_part("part", part(&text))),
        ("output_item.done", json!({"output_index": 0, "item": whole_item})),
        (status, json!({"response": whole})),
    ];
    let events = opening.into_iter().chain(deltas).chain(closing).enumerate();
    events
        .map(|(number, (name, mut event))| {
            (event["type"], event["sequence_number"]) = (format!("response.{name}").into(), number.into());
            format!("event: response.{name}\ndata: {event}\n\n")
        })
        .collect()
}
