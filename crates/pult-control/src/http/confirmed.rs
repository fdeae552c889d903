//! Answers that wait for the data planes: those of keys and tokens.
//!
//! A secret exists only in the memory of the handler that made it. So the operation waits at its
//! handover step for that handler, and undoes itself if the handler never comes.

use std::time::Duration;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse as _, Response};
use pult_api::operation::{Failure, OperationState};
use pult_api::resource::{Confirmed, Phase, etag};
use pult_engine::Journal;
use pult_store::{Address, Record};
use tokio::time::Instant;

use super::command::Receipt;
use crate::after_restore::{UNCONFIRMED, unconfirmed_since};
use crate::error::{Error, Result};
use crate::model::programs::HANDOVER;
use crate::model::{put, view};
use crate::plane::Plane;
use crate::replicas::{Demand, unconfirmed};

const TIMEOUT_CODE: &str = "verification_timeout";
/// An undo only writes to the store.
const UNDO_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Confirmation {
    pub status: StatusCode,
    pub shows_secret: bool,
    /// Changes the record in the transaction that commits pult to showing the secret.
    pub on_handover: fn(Record, &Journal) -> Result<Record>,
}

impl Confirmation {
    pub const CREATION: Self = Self {
        status: StatusCode::CREATED,
        shows_secret: true,
        on_handover: |record, _| Ok(Record { phase: Phase::Ready, ..record }),
    };
    pub const WITHDRAWAL: Self =
        Self { status: StatusCode::OK, shows_secret: false, on_handover: |record, _| Ok(record) };
}

pub async fn answer(
    plane: &Plane,
    confirmation: Confirmation,
    receipt: &Receipt,
    holds_secret: bool,
) -> Result<Confirmed> {
    let deadline = Instant::now() + plane.settings.verification_timeout;
    if !holds_secret {
        return outcome(plane, receipt, deadline).await;
    }
    let journal = wait(plane, receipt, deadline, |journal| journal.is_running(HANDOVER)).await?;
    let _ = pult_engine::inject_fault(&plane.store, &journal, "by_handler").await;
    let at_handover = hand_over(plane, confirmation, receipt).await?;
    // Nobody can show the secret later, so a database that fails now must not swallow it.
    outcome(plane, receipt, deadline)
        .await
        .or_else(|error| if error.0.status == 503 { Ok(at_handover) } else { Err(error) })
}

async fn outcome(plane: &Plane, receipt: &Receipt, deadline: Instant) -> Result<Confirmed> {
    let journal = wait(plane, receipt, deadline, |_| false).await?;
    let mut reader = plane.store.read().await?;
    let mut unconfirmed_replicas = None;
    if journal.state != OperationState::Succeeded {
        if journal.error.is_some() {
            return Err(failure(&journal, Vec::new()));
        }
        let demand = if journal.is_irrevocable() { Demand::Withdrawal } else { Demand::grant() };
        let behind = unconfirmed(&mut reader, &receipt.address, demand).await?;
        // Past its handover a rotation must show the secret, whatever is left to confirm.
        if journal.request.is_withdrawal || !journal.is_irrevocable() {
            let mut error = failure(&journal, behind);
            if journal.request.is_withdrawal && unconfirmed_since(&mut reader).await?.is_some() {
                let what = subject_of(&journal);
                error.0.detail = format!("{what} is in force, but cannot be confirmed: {UNCONFIRMED}");
            }
            return Err(error);
        }
        unconfirmed_replicas = Some(behind);
    }
    // By the time of a replay, the id may be another resource's.
    let record = reader.get(&receipt.address).await?.filter(|record| record.created_at <= journal.created_at);
    let record = record.ok_or_else(|| Error::not_found(&receipt.address))?;
    confirmed(&record, &journal, unconfirmed_replicas)
}

fn confirmed(
    record: &Record,
    journal: &Journal,
    unconfirmed_replicas: Option<Vec<String>>,
) -> Result<Confirmed> {
    Ok(Confirmed {
        resource: view::resource(record)?,
        operation_link: view::operation_link(&journal.id),
        one_time_secret: None,
        unconfirmed_replicas,
    })
}

pub fn response(confirmation: Confirmation, (address, answer): (Address, Confirmed)) -> Response {
    let headers = [(header::ETAG, etag(answer.resource.revision)), (header::LOCATION, view::link(&address))];
    (confirmation.status, headers, Json(answer)).into_response()
}

async fn wait(
    plane: &Plane,
    receipt: &Receipt,
    deadline: Instant,
    condition: impl Fn(&Journal) -> bool,
) -> Result<Journal> {
    pult_engine::wait_for(&plane.store, &receipt.operation_id, deadline, condition).await?.ok_or_else(lost)
}

fn lost() -> Error {
    Error::internal("a command's operation is missing")
}

/// Either completes the handover step or turns the operation back, in one transaction.
async fn hand_over(plane: &Plane, confirmation: Confirmation, receipt: &Receipt) -> Result<Confirmed> {
    let mut tx = plane.store.write().await?;
    let mut journal = pult_engine::load(&mut tx, &receipt.operation_id).await?.ok_or_else(lost)?;
    let answer = match tx.get(&receipt.address).await? {
        Some(record) if journal.complete(HANDOVER) => {
            put(&mut tx, (confirmation.on_handover)(record, &journal)?).await?;
            let record = tx.get(&receipt.address).await?.ok_or_else(lost)?;
            let behind = match journal.state {
                OperationState::Succeeded => None,
                _ => Some(unconfirmed(&mut tx, &receipt.address, Demand::Withdrawal).await?),
            };
            Ok(confirmed(&record, &journal, behind)?)
        }
        _ => {
            let behind = unconfirmed(&mut tx, &receipt.address, Demand::grant()).await?;
            let is_gated = tx.has_relationship_updates(&journal.id).await?;
            let cause = match journal.state {
                OperationState::Queued if is_gated => "SpiceDB did not confirm its requester in time".into(),
                OperationState::Queued if tx.lease_in_turn(&journal.id).await?.is_some() => {
                    "no worker started it in time".into()
                }
                OperationState::Queued => "an earlier operation on it is still open".into(),
                _ => describe(&behind),
            };
            journal.abort(Failure::new(TIMEOUT_CODE, format!("{cause}, so the change is undone")));
            Err(failure(&journal, behind))
        }
    };
    pult_engine::save(&mut tx, &journal).await?;
    tx.commit().await?;
    if answer.is_err() {
        wait(plane, receipt, Instant::now() + UNDO_WAIT, |_| false).await?;
    }
    answer
}

fn describe(behind: &[String]) -> String {
    match behind {
        [] => "no replica confirmed it in time".into(),
        names => format!("{} did not confirm it in time", names.join(", ")),
    }
}

fn subject_of(journal: &Journal) -> String {
    format!("{} of {}", journal.request.type_name, journal.request.resource)
}

fn failure(journal: &Journal, behind: Vec<String>) -> Error {
    let what = subject_of(journal);
    let mut error = match &journal.error {
        None => Error::new(
            504,
            TIMEOUT_CODE,
            format!(
                "{what}: {}; it may still accept the secret, and pult waits until it confirms, its lease ends or it is deleted as dead",
                describe(&behind)
            ),
        ),
        Some(Failure { code, message }) => {
            Error::new(if code == TIMEOUT_CODE { 504 } else { 409 }, code, format!("{what}: {message}"))
        }
    };
    error.0.operation_link = Some(view::operation_link(&journal.id));
    error.0.unconfirmed_replicas = (error.0.status == 504).then_some(behind);
    error
}
