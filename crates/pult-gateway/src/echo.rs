//! The `echo` adapter: a provider inside the process, for trying pult without a model.
//!
//! It answers as a remote provider would, and its answer takes the same way out. A word is a token.

use base64::Engine as _;
use http::StatusCode;
use pult_api::secret::Sha256;
use pult_api::time::Time;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::fault::Fault;
use crate::headers::RequestId;
use crate::openai::{Operation, Request};
use crate::upstream::Answer;

/// Each chunk and each embedding repeats a frame, so their numbers bound the answer's size.
const MAX_CHUNKS: usize = 256;
const MAX_INPUTS: usize = 2048;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    messages: Vec<Message>,
    prompt: Value,
    input: Value,
    encoding_format: Option<String>,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    #[serde(default)]
    content: Value,
}

pub fn answer(request: &Request<'_>, id: &RequestId) -> Result<Answer, Fault> {
    let fields: Fields = serde_json::from_slice(request.body)
        .map_err(|error| Fault::new(StatusCode::BAD_REQUEST, "invalid_field", error.to_string()))?;
    let (said, input_tokens) = match request.operation {
        Operation::Chat if fields.messages.is_empty() => {
            return Err(Fault::bad_field("messages", "is missing"));
        }
        Operation::Chat => {
            let last = fields.messages.iter().rfind(|message| message.role == "user");
            let input_tokens =
                fields.messages.iter().map(|message| words(&text_of(&message.content)).count()).sum();
            (last.map(|message| text_of(&message.content)).unwrap_or_default(), input_tokens)
        }
        Operation::Completion if fields.prompt.is_null() => {
            return Err(Fault::bad_field("prompt", "is missing"));
        }
        Operation::Completion => {
            let prompt = text_of(&fields.prompt);
            let input_tokens = words(&prompt).count();
            (prompt, input_tokens)
        }
        Operation::Embedding => return embed(&fields).map(|json| Answer::local(json.to_string(), false)),
    };
    Ok(Answer::local(complete(request, id, &said, input_tokens.max(1)), request.stream))
}

fn complete(request: &Request<'_>, id: &RequestId, said: &str, input_tokens: usize) -> String {
    let most = request.max_output_tokens.and_then(|most| usize::try_from(most).ok()).unwrap_or(usize::MAX);
    let reply: Vec<_> = words(said).take(most).collect();
    let finish = if words(said).count() > most { "length" } else { "stop" };
    let usage = json!({
        "prompt_tokens": input_tokens, "completion_tokens": reply.len(), "total_tokens": input_tokens + reply.len(),
    });

    let (object, slot) = match (request.operation, request.stream) {
        (Operation::Chat, false) => ("chat.completion", "message"),
        (Operation::Chat, true) => ("chat.completion.chunk", "delta"),
        _ => ("text_completion", "text"),
    };
    let choice = |text: String, first: bool, finish: Option<&str>| {
        let content = match slot {
            "text" => json!(text),
            _ if first => json!({"role": "assistant", "content": text}),
            _ => json!({"content": text}),
        };
        json!([{"index": 0, slot: content, "logprobs": null, "finish_reason": finish}])
    };
    let (id, created) = (String::from_utf8_lossy(id.as_bytes()), Time::now().millis() / 1000);
    let frame = |choices: Value, usage: &Value| json!({"id": id, "object": object, "created": created, "model": "echo", "choices": choices, "usage": usage});
    if !request.stream {
        return frame(choice(reply.concat(), true, Some(finish)), &usage).to_string();
    }
    let pieces = reply.chunks(reply.len().div_ceil(MAX_CHUNKS).max(1)).map(<[&str]>::concat);
    let choices = [choice(String::new(), true, None)]
        .into_iter()
        .chain(pieces.map(|piece| choice(piece, false, None)))
        .chain([choice(String::new(), false, Some(finish))]);
    let chunks = choices.map(|choices| frame(choices, &Value::Null)).chain([frame(json!([]), &usage)]);
    chunks.map(|chunk| format!("data: {chunk}\n\n")).chain(["data: [DONE]\n\n".into()]).collect()
}

/// Equal inputs get equal unit vectors, which carry no meaning.
fn embed(fields: &Fields) -> Result<Value, Fault> {
    let inputs: Vec<_> = match &fields.input {
        Value::Array(batch) if !batch.first().is_some_and(Value::is_number) => {
            batch.iter().map(text_of).collect()
        }
        Value::Null => Vec::new(),
        one => vec![text_of(one)],
    };
    if !(1..=MAX_INPUTS).contains(&inputs.len()) {
        return Err(Fault::bad_field("input", &format!("must hold from 1 to {MAX_INPUTS} texts")));
    }
    let data = inputs.iter().enumerate().map(|(index, input)| {
        let vector = Sha256::of(input).0.map(|byte| f32::from(byte) - 127.5);
        let length = vector.iter().map(|part| part * part).sum::<f32>().sqrt();
        let vector = vector.map(|part| part / length);
        let embedding = match fields.encoding_format.as_deref() {
            Some("base64") => {
                json!(base64::prelude::BASE64_STANDARD.encode(vector.map(f32::to_le_bytes).concat()))
            }
            _ => json!(vector),
        };
        json!({"object": "embedding", "index": index, "embedding": embedding})
    });
    let tokens = inputs.iter().map(|input| words(input).count()).sum::<usize>().max(1);
    Ok(json!({
        "object": "list", "data": data.collect::<Vec<_>>(), "model": "echo",
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }))
}

/// The text of a string, of a list of parts, or of a list of token numbers.
fn text_of(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Number(token) => token.to_string(),
        Value::Array(parts) => {
            parts.iter().map(text_of).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
        }
        part => part["text"].as_str().unwrap_or_default().into(),
    }
}

/// Each with the space that follows it, so that they join up to the text again.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(char::is_whitespace)
}
