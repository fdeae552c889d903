//! Operations, spelt as tasks.

use std::time::Duration;

use pult_api::operation::OperationState;
use pult_engine::Journal;
use pult_store::Address;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::read::{Page, Window};
use super::{ModelApi, write};
use crate::error::{Error, Result};
use crate::fleet::tasks;
use crate::model::{Writer, view};

const DEFAULT_LIMIT: usize = 100;
/// Long enough for an undo that waits for no absent node.
const WAIT_FOR_UNDO: Duration = Duration::from_secs(2);

/// `REVOKED` says that it goes no further. Only `state` says whether it has been undone.
fn status(journal: &Journal) -> &'static str {
    let is_cancelled = journal.error.as_ref().is_some_and(|error| error.code == "cancelled");
    match journal.state {
        OperationState::Queued => "QUEUED",
        OperationState::Compensating | OperationState::Failed if is_cancelled => "REVOKED",
        OperationState::Running | OperationState::RetryWait | OperationState::Compensating => "STARTED",
        OperationState::Succeeded => "SUCCESS",
        OperationState::Failed => "FAILURE",
        OperationState::Cancelled => "REVOKED",
    }
}

pub fn document(journal: &Journal) -> Value {
    json!({
        "guid": journal.id,
        "name": journal.request.type_name,
        "status": status(journal),
        "state": journal.state,
        "resource": journal.request.resource.to_string(),
        "detail": journal.steps.iter().find_map(|step| step.detail.as_ref()),
        "error": journal.error,
        "requester": journal.request.requester,
        "operationLink": view::operation_link(&journal.id),
        "createdAt": journal.created_at,
        "updatedAt": journal.updated_at,
    })
}

fn not_found(guid: &str) -> Error {
    Error::not_found(&Address::new("tasks", "", &format!("{guid:.100}")))
}

pub async fn list(api: &ModelApi, window: Window) -> Result<Page> {
    let before =
        window.cursor.as_deref().map_or(Ok(i64::MAX), str::parse).map_err(|_| Window::bad_cursor())?;
    let limit = window.limit.unwrap_or(DEFAULT_LIMIT);
    let rows = api.plane.store.read().await?.tasks(before, limit + 1).await?;
    Page::of(&rows, limit, |row| row.sequence.to_string(), |row| Ok(document(&pult_engine::parse(row)?)))
}

pub async fn get(api: &ModelApi, guid: &str) -> Result<Value> {
    let row = api.plane.store.read().await?.task(guid).await?.ok_or_else(|| not_found(guid))?;
    Ok(document(&pult_engine::parse(&row)?))
}

pub async fn terminate(api: &ModelApi, guid: &str) -> Result<Value> {
    let mut writer = Writer::for_caller(&api.plane, &write::caller()).await?;
    tasks::terminate(&mut writer, guid).await?;
    writer.tx.commit().await?;
    let journal =
        pult_engine::wait_for(&api.plane.store, guid, Instant::now() + WAIT_FOR_UNDO, |_| false).await?;
    Ok(document(&journal.ok_or_else(|| not_found(guid))?))
}
