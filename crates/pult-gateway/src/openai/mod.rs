//! OpenAI's protocol, as callers speak it and as providers answer in it.

mod answer;
mod errors;
mod models;
mod relay;
mod request;

pub use self::answer::pass_on;
pub use self::errors::refusal;
pub(crate) use self::models::describe_models;
pub use self::relay::Relay;
pub use self::request::Request;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Chat,
    Completion,
    Embedding,
}

impl Operation {
    pub fn at(path: &str) -> Option<Self> {
        [Self::Chat, Self::Completion, Self::Embedding].into_iter().find(|operation| operation.path() == path)
    }

    /// Below `/v1` here, and below its base URL at a provider.
    pub const fn path(self) -> &'static str {
        match self {
            Self::Chat => "/chat/completions",
            Self::Completion => "/completions",
            Self::Embedding => "/embeddings",
        }
    }
}
