//! The `echo` adapter: a provider inside the process, for trying pult without a model.
//!
//! It answers as a remote provider would, and its answer takes the same way out. A word is a token.

mod responses;

use base64::Engine as _;
use http::StatusCode;
use pult_api::secret::Sha256;
use pult_upstream::Answer;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::answer::unix_seconds;
use crate::fault::Fault;
use crate::headers::RequestId;
use crate::operation::Operation;
use crate::request::Request;

/// Each chunk and each embedding repeats a frame, so their numbers bound the answer's size.
const MAX_CHUNKS: usize = 256;
const MAX_INPUTS: usize = 2048;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    messages: Value,
    prompt: Value,
    instructions: Value,
    input: Value,
    encoding_format: Option<String>,
}

struct Echo<'a> {
    id: &'a str,
    created: u64,
    words: Vec<&'a str>,
    is_cut_short: bool,
    input_tokens: usize,
}

impl Echo<'_> {
    fn pieces(&self) -> impl Iterator<Item = String> {
        self.words.chunks(self.words.len().div_ceil(MAX_CHUNKS).max(1)).map(<[&str]>::concat)
    }
}

pub fn answer(request: &Request<'_>, id: &RequestId) -> Result<Answer, Fault> {
    let fields: Fields = serde_json::from_slice(request.json())
        .map_err(|error| Fault::new(StatusCode::BAD_REQUEST, "invalid_field", error.to_string()))?;
    let (field, prompt) = match request.operation {
        Operation::Chat => ("messages", &fields.messages),
        Operation::Completion => ("prompt", &fields.prompt),
        Operation::Response => ("input", &fields.input),
        _ => return embed(&fields).map(|json| Answer::local(json.to_string(), false)),
    };
    let last_of_user = match prompt {
        Value::Array(turns) if turns.is_empty() => return Err(Fault::bad_field(field, "is empty")),
        Value::Null => return Err(Fault::bad_field(field, "is missing")),
        Value::Array(turns) if field != "prompt" => turns.iter().rfind(|turn| turn["role"] == "user"),
        _ if field == "messages" => return Err(Fault::bad_field(field, "must be a list")),
        text => Some(text),
    };
    let said = last_of_user.map(text_of).unwrap_or_default();
    let most = request.max_output_tokens.and_then(|most| usize::try_from(most).ok()).unwrap_or(usize::MAX);
    let read = [prompt, &fields.instructions].map(|text| words(&text_of(text)).count());
    let echo = Echo {
        id: id.as_str(),
        created: unix_seconds(),
        words: words(&said).take(most).collect(),
        is_cut_short: words(&said).count() > most,
        input_tokens: read.iter().sum::<usize>().max(1),
    };
    let body = match request.operation {
        Operation::Response => responses::respond(&echo, request.stream),
        _ => complete(&echo, request),
    };
    Ok(Answer::local(body, request.stream))
}

fn complete(echo: &Echo<'_>, request: &Request<'_>) -> String {
    let Echo { id, created, words: reply, input_tokens, .. } = echo;
    let finish = if echo.is_cut_short { "length" } else { "stop" };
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
    let frame = |choices: Value, usage: &Value| json!({"id": id, "object": object, "created": created, "model": "echo", "choices": choices, "usage": usage});
    if !request.stream {
        return frame(choice(reply.concat(), true, Some(finish)), &usage).to_string();
    }
    let choices = [choice(String::new(), true, None)]
        .into_iter()
        .chain(echo.pieces().map(|piece| choice(piece, false, None)))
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

/// The text of a string, of messages, of a list of parts, or of a list of token numbers.
fn text_of(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Number(token) => token.to_string(),
        Value::Array(parts) => {
            parts.iter().map(text_of).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
        }
        turn if turn.get("content").is_some() => text_of(&turn["content"]),
        part => part["text"].as_str().unwrap_or_default().into(),
    }
}

/// Each with the space that follows it, so that they join up to the text again.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(char::is_whitespace)
}
