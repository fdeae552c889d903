//! A caller of messages, and a provider of chat completions.

mod answer;
mod request;
mod stream;
mod turns;

pub use answer::chat_answer_to_messages;
pub use request::messages_request_to_chat;
pub use stream::Stream;

/// Starts the signature of a thinking block made here. The rest names the field that the provider put
/// its reasoning in, which is where it wants it back.
const SIGNED: &str = "pult:";
