//! Reading the log, by pages or as one CSV file.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse as _, Response};
use futures_util::{StreamExt as _, TryStreamExt as _, stream};
use pult_api::audit::Outcome;
use pult_api::csv;
use pult_api::resource::resource_name;
use pult_api::time::Time;
use pult_store::{AuditFilter, AuditRow};
use serde::{Deserialize as _, Serialize};
use serde_json::Value;

use super::chain::BATCH;
use super::entry::present;
use crate::auth::Right;
use crate::error::{Error, Result};
use crate::http::{Paging, Request};
use crate::plane::Plane;
use crate::usage::parameters;

type Position = (Time, i64);

const COLUMNS: [&str; 17] = [
    "sequence",
    "at",
    "namespace",
    "actor",
    "tokenId",
    "action",
    "resource",
    "outcome",
    "route",
    "status",
    "code",
    "operationId",
    "changes",
    "before",
    "after",
    "input",
    "hash",
];

pub async fn answer(request: Request) -> Result<Response> {
    let filter = filter(&request)?;
    let paging = Paging::<Position>::of(&request)?;
    match request.parameter("format") {
        None | Some("json") => {}
        Some("csv") => {
            let most = request.parameter("limit").map_or(usize::MAX, |_| paging.to_fetch() - 1);
            return Ok(export(request.plane, filter, paging.after, most));
        }
        Some(_) => return Err(Error::invalid("format", "must be json or csv")),
    }
    let rows =
        request.plane.store.read_at_length().await?.audit(&filter, paging.after, paging.to_fetch()).await?;
    Ok(Json(paging.page(&rows, position, present)?).into_response())
}

fn position(row: &AuditRow) -> Position {
    (row.at, row.sequence)
}

fn filter(request: &Request) -> Result<AuditFilter> {
    let text = |name| request.parameter(name).map(String::from);
    let filter = AuditFilter {
        namespace: request.reach(Right::ReadAudit)?,
        actor: text("actor"),
        action: text("action"),
        resource: request.parameter("resource").map(|link| resource_name(link).into()),
        outcome: request.parameter_with("outcome", |text| {
            Outcome::deserialize(Value::from(text)).map_err(|_| "must be accepted or refused")
        })?,
        from: parameters::time(request, "from")?,
        to: parameters::time(request, "to")?,
    };
    if filter.from.zip(filter.to).is_some_and(|(from, to)| from > to) {
        return Err(Error::invalid("from", "must not be later than to"));
    }
    Ok(filter)
}

/// In a query, the plus sign of an offset that was not escaped arrives as a space.
/// A slow reader holds no connection. An error breaks the transfer off, so no file looks whole that is not.
fn export(plane: Arc<Plane>, filter: AuditFilter, after: Option<Position>, most: usize) -> Response {
    let pages = stream::try_unfold((after, most), move |(after, left)| {
        let (plane, filter) = (Arc::clone(&plane), filter.clone());
        async move {
            let rows = plane.store.read_at_length().await?.audit(&filter, after, left.min(BATCH)).await?;
            let Some(last) = rows.last() else { return Ok(None) };
            let lines = rows.iter().map(line).collect::<Result<Vec<_>>>()?.concat();
            Ok::<_, Error>(Some((lines, (Some(position(last)), left - rows.len()))))
        }
    });
    let pages = pages.map_err(|Error(problem)| std::io::Error::other(problem.detail));
    let body = Body::from_stream(stream::iter([Ok(csv::row(COLUMNS))]).chain(pages));
    let name = "attachment; filename=\"audit.csv\"";
    ([(header::CONTENT_TYPE, csv::CONTENT_TYPE), (header::CONTENT_DISPOSITION, name)], body).into_response()
}

fn line(row: &AuditRow) -> Result<Vec<u8>> {
    let entry = present(row)?;
    let refusal = entry.refusal.as_ref();
    let cells: [String; COLUMNS.len()] = [
        row.sequence.to_string(),
        row.at.to_string(),
        row.namespace.clone(),
        row.actor.clone(),
        entry.token_id.unwrap_or_default(),
        row.action.clone(),
        row.resource.clone(),
        row.outcome.clone(),
        refusal.map(|refusal| refusal.route.clone()).unwrap_or_default(),
        refusal.map(|refusal| refusal.status.to_string()).unwrap_or_default(),
        refusal.map(|refusal| refusal.code.clone()).unwrap_or_default(),
        entry.operation_id,
        json_cell(&entry.changes)?,
        json_cell(&entry.before)?,
        json_cell(&entry.after)?,
        json_cell(&entry.input)?,
        entry.hash,
    ];
    Ok(csv::row(cells))
}

fn json_cell(value: &impl Serialize) -> Result<String> {
    let json = serde_json::to_string(value)?;
    Ok(if matches!(&*json, "null" | "[]") { String::new() } else { json })
}
