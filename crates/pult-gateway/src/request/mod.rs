//! The few fields of a request that the gateway acts on.

mod form;
mod guard;
mod json_body;
mod other_models;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use smallvec::SmallVec;

pub use self::form::Form;
pub use self::json_body::JsonBody;
use crate::operation::Operation;

/// A body to send on, as the parts that it is made of.
pub type Pieces<'a> = SmallVec<[&'a [u8]; 10]>;

#[derive(Debug)]
pub struct Request<'a> {
    pub operation: Operation,
    pub model: Cow<'a, str>,
    pub stream: bool,
    /// The caller itself asked for a stream's usage chunk.
    pub wants_usage: bool,
    /// An estimate.
    pub input_tokens: u64,
    /// For each choice.
    pub max_output_tokens: Option<u64>,
    /// How many choices the answer will have.
    pub choices: u64,
    pub content: Content<'a>,
}

#[derive(Debug)]
pub enum Content<'a> {
    Json(JsonBody<'a>),
    Form(Form),
}

impl Request<'_> {
    /// Without a cap on its output, a call reserves its input alone and pays for the rest at its end.
    pub fn tokens_to_reserve(&self) -> u64 {
        self.input_tokens.saturating_add(self.max_output_tokens.unwrap_or(0).saturating_mul(self.choices))
    }

    /// As the caller sent it. A form has none.
    pub const fn json(&self) -> &[u8] {
        match &self.content {
            Content::Json(json) => json.bytes,
            Content::Form(_) => &[],
        }
    }
}
