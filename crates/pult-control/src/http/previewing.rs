//! Idempotency for a write that stores a preview and starts no operation.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse as _, Response};
use pult_store::{Reader, Remembered, Transaction};
use serde::Serialize;
use serde_json::Value;

use super::command::{idempotency_conflict, idempotency_key};
use super::{Request, body};
use crate::error::Result;

pub struct Previewing {
    caller: String,
    key: String,
    digest: String,
}

impl Previewing {
    /// `what` tells this route from the others.
    pub fn of(request: &Request, what: &str) -> Result<Self> {
        let route = format!("preview {what} {}\n", request.namespace);
        Ok(Self {
            caller: request.caller.fingerprint(),
            key: idempotency_key(request)?,
            digest: request.plane.vault.digest(&[route.into(), body::canonical(&request.body)].concat()),
        })
    }

    /// The first answer, if this request has had one.
    pub async fn replay(&self, reader: &mut Reader) -> Result<Option<Response>> {
        match reader.remembered(&self.caller, &self.key).await? {
            None => Ok(None),
            Some(first) if first.request != self.digest => Err(idempotency_conflict()),
            Some(first) => Ok(Some(created(true, &serde_json::from_str::<Value>(&first.answer)?))),
        }
    }

    /// Commits the preview with its answer, unless the same request has got there first.
    pub async fn finish(self, mut tx: Transaction, answer: &(impl Serialize + Sync)) -> Result<Response> {
        if let Some(first) = self.replay(&mut tx).await? {
            return Ok(first);
        }
        let remembered = Remembered { request: self.digest, answer: serde_json::to_string(answer)? };
        tx.remember(&self.caller, &self.key, &remembered).await?;
        tx.commit().await?;
        Ok(created(false, answer))
    }
}

fn created(is_replay: bool, answer: &impl Serialize) -> Response {
    (StatusCode::CREATED, [("idempotency-replayed", is_replay.to_string())], Json(answer)).into_response()
}
