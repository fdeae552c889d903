//! A caller of chat completions, and a provider of messages.

mod answer;
mod request;
mod stream;
mod turns;

pub use answer::messages_answer_to_chat;
pub use request::chat_request_to_messages;
pub use stream::Stream;
