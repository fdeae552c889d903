//! The one write path: idempotency, the precondition, the handler, and a single commit.

use std::sync::Arc;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse as _, Response};
use pult_api::resource::{Accepted, etag};
use pult_store::{Address, Record, Remembered};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::endpoint::CommandFn;
use super::{Endpoint, Request, body, confirmed};
use crate::auth;
use crate::error::{Error, Result};
use crate::model::{Writer, view};

/// What a command's handler works with. It may read and write the store, and touch nothing else.
pub struct Command {
    pub request: Request,
    pub writer: Writer,
}

impl Command {
    /// The resource that the path names.
    pub async fn target(&mut self) -> Result<Record> {
        let address = self.request.address()?;
        self.writer.tx.get(&address).await?.ok_or_else(|| Error::not_found(&address))
    }
}

/// All that a replay needs. It never holds a secret.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub address: Address,
    pub operation_id: String,
}

enum Commit {
    First(Option<SecretString>),
    Replay,
}

pub async fn execute(endpoint: &Endpoint, handler: CommandFn, request: Request) -> Result<Response> {
    let plane = Arc::clone(&request.plane);
    let (receipt, commit) = commit(endpoint, handler, request).await?;
    let replayed = matches!(commit, Commit::Replay).to_string();
    let secret = if let Commit::First(secret) = commit { secret } else { None };
    let answer = match endpoint.confirmation {
        Some(confirmation) => confirmed::answer(&plane, confirmation, &receipt, secret).await.into_response(),
        None => accepted(receipt),
    };
    Ok(([("idempotency-replayed", replayed)], answer).into_response())
}

async fn commit(endpoint: &Endpoint, handler: CommandFn, mut request: Request) -> Result<(Receipt, Commit)> {
    let key = idempotency_key(&request)?;
    request.content = body::canonical(&request.body).into();
    let route = format!("{} {} {:?} {}\n", endpoint.method, endpoint.path, request.path, request.namespace);
    let digest = request.plane.vault.digest(&[route.as_bytes(), &request.content].concat());
    if let Some(prepare) = endpoint.prepare {
        request = tokio::task::spawn_blocking(move || prepare(&mut request).map(|()| request))
            .await
            .map_err(Error::internal)??;
    }

    let caller = request.caller.token.clone();
    let mut writer = Writer::for_caller(&request.plane, &request.caller).await?;
    // The token may have been revoked while the body was arriving.
    auth::confirm(&mut writer.tx, &request.caller).await?;
    if let Some(first) = writer.tx.remembered(&caller, &key).await? {
        if first.request != digest {
            return Err(Error::conflict(
                "idempotency_conflict",
                "this Idempotency-Key was used for another request; take a new one",
            ));
        }
        return Ok((serde_json::from_str(&first.answer)?, Commit::Replay));
    }
    let mut command = Command { request, writer };
    check_precondition(endpoint, &mut command).await?;
    let started = handler(&mut command).await?;
    let receipt = Receipt { address: started.address, operation_id: started.operation_id };
    let mut tx = command.writer.tx;
    tx.remember(&caller, &key, &Remembered { request: digest, answer: serde_json::to_string(&receipt)? })
        .await?;
    tx.commit().await?;
    Ok((receipt, Commit::First(started.secret)))
}

fn idempotency_key(request: &Request) -> Result<String> {
    let is_key = |key: &&str| {
        (16..=128).contains(&key.len())
            && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._~-".contains(&byte))
    };
    request.header("idempotency-key").filter(is_key).map(String::from).ok_or_else(|| {
        Error::invalid(
            "Idempotency-Key",
            "every write needs this header, with 16 to 128 of A-Za-z0-9._~- (a new UUID will do)",
        )
    })
}

/// Where the header is not required, one that is sent on a resource's route still counts.
async fn check_precondition(endpoint: &Endpoint, command: &mut Command) -> Result<()> {
    let is_sent = command.request.headers.contains_key(header::IF_MATCH);
    if !(endpoint.needs_if_match || is_sent && endpoint.kind.is_some() && !command.request.path.is_empty()) {
        return Ok(());
    }
    let current = etag(command.target().await?.revision);
    let detail = match command.request.header("if-match") {
        Some(sent) if sent.split(',').any(|tag| tag.trim() == current) => return Ok(()),
        Some(_) => format!(
            "the resource's ETag is now {current}; read it again, and send that as If-Match, quotes included"
        ),
        None => "this needs If-Match with the resource's ETag, so that nobody's change is overwritten".into(),
    };
    Err(Error::new(412, "precondition_failed", detail))
}

fn accepted(Receipt { address, operation_id }: Receipt) -> Response {
    let operation_link = view::operation_link(&operation_id);
    let location = [(header::LOCATION, operation_link.clone())];
    let answer = Accepted {
        operation_id,
        operation_link,
        resource_link: view::link(&address),
        resource_id: address.id,
    };
    (StatusCode::ACCEPTED, location, Json(answer)).into_response()
}
