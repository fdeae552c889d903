//! Translates between OpenAI's chat completions and Anthropic's messages.
//!
//! The crate does no I/O and reads no clock. Upstream errors, usage records and the decision that a
//! stream has ended belong to the gateway. `docs/models/translation.md` lists what becomes of each field.

mod call_id;
mod chat_caller;
mod json;
mod messages_caller;
mod read;
#[cfg(test)]
mod tests;

pub use chat_caller::{chat_request_to_messages, messages_answer_to_chat};
pub use messages_caller::{chat_answer_to_messages, messages_request_to_chat};

/// Anthropic requires `max_tokens`. This is for a call and a model that both leave it out.
pub const DEFAULT_MAX_TOKENS: u64 = 4096;

/// What one stream may make the translator hold.
const MAX_HELD_BYTES: usize = 32 << 20;
const MAX_BLOCKS: usize = 4096;

/// A request that is invalid, or asks for what the other protocol cannot say.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{field}`: {message}")]
pub struct Untranslatable {
    /// A path such as `messages[1].content[0].type`.
    pub field: String,
    pub message: String,
}

/// It says no more than that, because the rest would quote the upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the provider's answer cannot be translated")]
pub struct Malformed;

impl From<serde_json::Error> for Malformed {
    fn from(_: serde_json::Error) -> Self {
        Self
    }
}

/// The field that caps a chat answer. OpenAI's reasoning models refuse the first, and Ollama ignores
/// the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CapField {
    MaxTokens,
    MaxCompletionTokens,
}

/// Turns one upstream's events into whole server-sent events of the other protocol.
pub struct Stream(Direction);

enum Direction {
    ToChat(chat_caller::Stream),
    ToMessages(messages_caller::Stream),
}

impl Stream {
    /// `model` is the name that the caller used, and `created` is in Unix seconds.
    pub fn messages_to_chat(model: &str, created: u64, wants_usage: bool) -> Self {
        Self(Direction::ToChat(chat_caller::Stream::new(model, created, wants_usage)))
    }

    pub fn chat_to_messages(model: &str) -> Self {
        Self(Direction::ToMessages(messages_caller::Stream::new(model)))
    }

    /// Takes the data of every event, other than errors and `[DONE]`.
    pub fn push(&mut self, event_json: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
        match &mut self.0 {
            Direction::ToChat(stream) => stream.push(event_json, out),
            Direction::ToMessages(stream) => stream.push(event_json, out),
        }
    }

    /// Writes the events that tell the caller that the answer is whole, the last one included.
    pub fn finish(&mut self, out: &mut Vec<u8>) -> Result<(), Malformed> {
        match &mut self.0 {
            Direction::ToChat(stream) => stream.finish(out),
            Direction::ToMessages(stream) => stream.finish(out),
        }
    }
}
