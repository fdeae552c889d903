//! The one write path: idempotency, the precondition, the handler, and a single commit.

use std::sync::Arc;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse as _, Response};
use pult_api::resource::{Accepted, Confirmed, etag};
use pult_store::{Address, Record, Remembered, Transaction};
use secrecy::{ExposeSecret as _, SecretString};
use serde::{Deserialize, Serialize};

use super::endpoint::CommandFn;
use super::{Confirmation, Endpoint, Request, body, confirmed};
use crate::error::{Error, Result};
use crate::model::{Writer, view};
use crate::plane::Plane;

/// What a command's handler works with. It may read and write the store, and touch nothing else.
pub struct Command {
    pub request: Request,
    pub writer: Writer,
}

impl Command {
    /// The resource that the path names, if the caller may see and change it.
    pub async fn target(&mut self) -> Result<Record> {
        let address = self.request.address()?;
        let record = self.request.caller.reveal(&address, self.writer.tx.get(&address).await?)?;
        self.request.kind()?.authorize(&record, &self.request.caller)?;
        Ok(record)
    }
}

/// All that a replay needs. It never holds a secret.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub address: Address,
    pub operation_id: String,
    /// Of a command that showed a secret, without the secret.
    pub first_answer: Option<Confirmed>,
}

/// Where a receipt is kept.
#[derive(Clone)]
struct Memo {
    caller: String,
    key: String,
    digest: String,
}

impl Memo {
    async fn store(self, mut tx: Transaction, receipt: &Receipt) -> Result<()> {
        let remembered = Remembered { request: self.digest, answer: serde_json::to_string(receipt)? };
        tx.remember(&self.caller, &self.key, &remembered).await?;
        Ok(tx.commit().await?)
    }
}

enum Commit {
    First(Memo, Option<SecretString>),
    Replay,
}

pub async fn execute(endpoint: &Endpoint, handler: CommandFn, request: Request) -> Result<Response> {
    let plane = Arc::clone(&request.plane);
    let (receipt, commit) = commit(endpoint, handler, request).await?;
    let replayed = matches!(commit, Commit::Replay).to_string();
    let answer = match endpoint.confirmation {
        Some(confirmation) => {
            let answer = confirm(plane, confirmation, receipt, commit).await;
            answer.map(|answer| confirmed::response(confirmation, answer)).into_response()
        }
        None => accepted(receipt),
    };
    Ok(([("idempotency-replayed", replayed)], answer).into_response())
}

/// A revocation's replay tells how it stands now. Any other replay is the first answer again.
async fn confirm(
    plane: Arc<Plane>,
    confirmation: Confirmation,
    mut receipt: Receipt,
    commit: Commit,
) -> Result<(Address, Confirmed)> {
    let address = receipt.address.clone();
    let Commit::First(memo, Some(secret)) = commit else {
        return match receipt.first_answer.take() {
            Some(first) => Ok((address, first)),
            None => Ok((address, confirmed::answer(&plane, confirmation, &receipt, false).await?)),
        };
    };
    let answer = confirmed::answer(&plane, confirmation, &receipt, true).await?;
    receipt.first_answer = Some(answer.clone());
    // Nothing may stand between the handover and the answer. Until this is stored, a replay reads the resource.
    tokio::spawn(async move { memo.store(plane.store.write().await?, &receipt).await });
    Ok((address, Confirmed { one_time_secret: Some(secret.expose_secret().into()), ..answer }))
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

    let memo = Memo { caller: request.caller.fingerprint(), key, digest };
    let mut writer = Writer::for_caller(&request.plane, &request.caller).await?;
    // The token or a right may have been withdrawn while the body was arriving.
    request.caller = request.caller.as_of(&mut writer.tx).await?;
    endpoint.admit(&request.caller, &request.namespace, request.path.first().map(String::as_str))?;
    if let Some(first) = writer.tx.remembered(&memo.caller, &memo.key).await? {
        if first.request != memo.digest {
            return Err(idempotency_conflict());
        }
        return Ok((serde_json::from_str(&first.answer)?, Commit::Replay));
    }
    let mut command = Command { request, writer };
    check_precondition(endpoint, &mut command).await?;
    let started = handler(&mut command).await?;
    let receipt =
        Receipt { address: started.address, operation_id: started.operation_id, first_answer: None };
    memo.clone().store(command.writer.tx, &receipt).await?;
    Ok((receipt, Commit::First(memo, started.secret)))
}

pub(super) fn idempotency_conflict() -> Error {
    Error::conflict(
        "idempotency_conflict",
        "this Idempotency-Key was used for another request; take a new one",
    )
}

pub(super) fn idempotency_key(request: &Request) -> Result<String> {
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

fn accepted(Receipt { address, operation_id, .. }: Receipt) -> Response {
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
