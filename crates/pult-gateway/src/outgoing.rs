//! A request in the form that one target understands.

use std::borrow::Cow;

use http::StatusCode;
use pult_api::snapshot::Adapter;
use pult_translate::{CapField, DEFAULT_MAX_TOKENS};
use pult_upstream::{Answer, Attempt, Call, JSON, Target};

use crate::echo;
use crate::fault::Fault;
use crate::headers::RequestId;
use crate::operation::Operation;
use crate::request::{Content, Pieces, Request};
use crate::route::CallHead;

pub enum Outgoing {
    AsItCame,
    /// Into the other chat protocol, whose operation this is.
    Translated(Operation, Vec<u8>),
    /// Only Anthropic's protocol can count tokens. For other providers the gateway answers itself.
    Estimate,
}

impl Outgoing {
    /// Whether it fails depends on the target's adapter alone.
    pub fn prepare(request: &Request<'_>, target: &Target) -> Result<Self, Fault> {
        use Operation::{Chat, Completion, Embedding, Message, Response, TokenCount};
        let (json, model) = (request.json(), &target.upstream_model);
        // Only these build a tree of the body.
        if let (Chat, Adapter::Anthropic)
        | (Message, Adapter::Openai | Adapter::AzureOpenai)
        | (_, Adapter::Echo) = (request.operation, target.adapter)
        {
            pult_api::json::check_values(json)
                .map_err(|rule| Fault::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", rule))?;
        }
        Ok(match (request.operation, target.adapter) {
            (Message | TokenCount, Adapter::Anthropic) => Self::AsItCame,
            (TokenCount, _) => Self::Estimate,
            (Chat, Adapter::Anthropic) => {
                let cap = target.default_max_tokens.unwrap_or(DEFAULT_MAX_TOKENS);
                Self::Translated(Message, pult_translate::chat_request_to_messages(json, model, cap)?)
            }
            (Message, _) => {
                let newer = target.wants_max_completion_tokens;
                let cap = if newer { CapField::MaxCompletionTokens } else { CapField::MaxTokens };
                Self::Translated(Chat, pult_translate::messages_request_to_chat(json, model, cap)?)
            }
            (_, Adapter::Openai | Adapter::AzureOpenai)
            | (Chat | Completion | Embedding | Response, Adapter::Echo) => Self::AsItCame,
            (operation, Adapter::Anthropic | Adapter::Echo) => {
                let message = format!(
                    "the provider of `{}` has no /v1{}; call it at /v1/chat/completions or /v1/messages",
                    request.model,
                    operation.path(),
                );
                return Err(Fault::new(StatusCode::BAD_REQUEST, "unsupported_route", message).about("model"));
            }
        })
    }

    /// What the provider is asked for.
    pub const fn operation(&self, request: &Request<'_>) -> Operation {
        match self {
            Self::Translated(operation, _) => *operation,
            Self::AsItCame | Self::Estimate => request.operation,
        }
    }

    /// Waits for the head of the answer.
    pub async fn send(
        &self,
        attempt: &Attempt,
        head: &CallHead,
        request: &Request<'_>,
        id: &RequestId,
    ) -> Result<Answer, Fault> {
        let operation = self.operation(request);
        if attempt.adapter == Adapter::Echo {
            return match self {
                Self::Translated(_, json) => echo::answer(&Request::scan(operation, json, usize::MAX)?, id),
                _ => echo::answer(request, id),
            };
        }
        let priority =
            attempt.priority.map(|priority| format!(r#","priority":{priority}"#)).unwrap_or_default();
        let (content_type, body) = match (self, &request.content) {
            (Self::Translated(_, json), _) => {
                let (members, closing_brace) = json.split_at(json.len() - 1);
                (JSON, Pieces::from_slice(&[members, priority.as_bytes(), closing_brace]))
            }
            (_, Content::Json(json)) => (JSON, json.for_upstream(&attempt.upstream_model_json, &priority)),
            (_, Content::Form(form)) => {
                (form.content_type.as_bytes(), form.for_upstream(&attempt.upstream_model))
            }
        };
        let (mut path, mut headers) = (Cow::Borrowed(operation.path()), Vec::new());
        if operation == head.operation {
            headers.extend(head.anthropic_headers.iter().map(|(name, value)| (*name, value.as_bytes())));
            if head.is_beta {
                path += "?beta=true";
            }
        }
        let request_id = id.as_bytes();
        Ok(attempt
            .send(Call { path: &path, content_type, body: &body, request_id, headers: &headers })
            .await?)
    }
}
