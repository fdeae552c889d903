//! A whole message as a chat completion, and the parts that streams share with it.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::Malformed;
use crate::json::{Json, Text, object, tool_arguments};

#[derive(Deserialize)]
struct Message<'a> {
    id: Option<String>,
    #[serde(borrow)]
    content: Vec<Block<'a>>,
    stop_reason: Option<String>,
    stop_details: Option<StopDetails>,
    usage: Option<Usage>,
}

/// A content block, or a delta to one.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Block<'a> {
    #[serde(rename = "type")]
    pub kind: &'a str,
    pub text: Option<Text<'a>>,
    pub thinking: Option<Text<'a>>,
    pub signature: Option<Text<'a>>,
    pub data: Option<Text<'a>>,
    pub id: Option<Text<'a>>,
    pub name: Option<Text<'a>>,
    pub input: Option<&'a RawValue>,
    pub partial_json: Option<Text<'a>>,
    pub stop_reason: Option<String>,
    pub stop_details: Option<StopDetails>,
}

#[derive(Deserialize)]
pub struct StopDetails {
    pub explanation: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Usage {
    input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    output_tokens_details: Option<OutputDetails>,
}

#[derive(Clone, Copy, Deserialize)]
struct OutputDetails {
    thinking_tokens: Option<u64>,
}

impl Usage {
    /// Counts are running totals, and a later event may leave some out.
    pub fn or(self, earlier: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.or(earlier.input_tokens),
            cache_read_input_tokens: self.cache_read_input_tokens.or(earlier.cache_read_input_tokens),
            cache_creation_input_tokens: self
                .cache_creation_input_tokens
                .or(earlier.cache_creation_input_tokens),
            output_tokens: self.output_tokens.or(earlier.output_tokens),
            output_tokens_details: self.output_tokens_details.or(earlier.output_tokens_details),
        }
    }

    pub fn to_chat(self) -> Json<'static> {
        let inputs = [self.input_tokens, self.cache_read_input_tokens, self.cache_creation_input_tokens];
        let input = inputs.into_iter().flatten().fold(0, u64::saturating_add);
        let output = self.output_tokens.unwrap_or(0);
        let reasoning = self.output_tokens_details.and_then(|details| details.thinking_tokens);
        object! {
            "prompt_tokens": input,
            "completion_tokens": output,
            "total_tokens": input.saturating_add(output),
            "prompt_tokens_details": object! {
                "cached_tokens": self.cache_read_input_tokens.unwrap_or(0),
                "cache_write_tokens": self.cache_creation_input_tokens,
            },
            "completion_tokens_details": reasoning.map(|count| object! { "reasoning_tokens": count }),
        }
    }
}

pub fn finish_reason(stop_reason: Option<&str>, has_calls: bool) -> &'static str {
    match stop_reason {
        Some("max_tokens" | "model_context_window_exceeded" | "pause_turn" | "schema_enforcement_failed") => {
            "length"
        }
        Some("refusal") => "content_filter",
        _ if has_calls => "tool_calls",
        _ => "stop",
    }
}

impl<'a> Block<'a> {
    /// In a stream, each entry of a list has an `index`.
    pub fn into_tool_call(self, index: Option<u64>, arguments: Text<'a>) -> Result<Json<'a>, Malformed> {
        Ok(object! {
            "index": index,
            "id": self.id.ok_or(Malformed)?,
            "type": "function",
            "function": object! { "name": self.name.ok_or(Malformed)?, "arguments": arguments },
        })
    }

    pub fn into_thinking_block(self, index: Option<u64>) -> Json<'a> {
        object! {
            "index": index,
            "type": self.kind,
            "thinking": self.thinking,
            "signature": self.signature,
            "data": self.data,
        }
    }
}

/// `model` is the name that the caller used, and `created` is in Unix seconds.
pub fn messages_answer_to_chat(body: &[u8], model: &str, created: u64) -> Result<Vec<u8>, Malformed> {
    let message: Message<'_> = serde_json::from_slice(body)?;
    let (mut text, mut reasoning) = (Text::default(), Text::default());
    let (mut calls, mut thinking_blocks) = (Vec::new(), Vec::new());
    for block in message.content {
        match block.kind {
            "text" => text.push(&block.text.ok_or(Malformed)?),
            "tool_use" => {
                let arguments = tool_arguments(block.input);
                calls.push(block.into_tool_call(None, arguments)?);
            }
            "thinking" | "redacted_thinking" => {
                block.thinking.iter().for_each(|thinking| reasoning.push(thinking));
                thinking_blocks.push(block.into_thinking_block(None));
            }
            _ => return Err(Malformed),
        }
    }
    let finish_reason = finish_reason(message.stop_reason.as_deref(), !calls.is_empty());
    let choice = object! {
        "index": 0,
        "message": object! {
            "role": "assistant",
            "content": Json::or_null((calls.is_empty() || !text.is_empty()).then_some(text)),
            "refusal": Json::or_null(message.stop_details.and_then(|details| details.explanation)),
            "reasoning_content": (!reasoning.is_empty()).then_some(reasoning),
            "thinking_blocks": Json::unless_empty(thinking_blocks),
            "tool_calls": Json::unless_empty(calls),
        },
        "logprobs": Json::NULL,
        "finish_reason": finish_reason,
    };
    let completion = object! {
        "id": message.id.unwrap_or_default(),
        "object": "chat.completion",
        "created": created,
        "model": model,
        "choices": vec![choice],
        "usage": message.usage.map(Usage::to_chat),
    };
    Ok(completion.to_vec())
}
