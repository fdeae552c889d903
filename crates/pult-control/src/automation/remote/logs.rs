//! `GET /processes/ID/logs`: the latest lines, in the shape of a job's.

use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::fleet::run::{JobLog, LogLine};
use pult_store::{Reader, Wake};
use tokio::time::Instant;

use super::Process;
use super::tend::{Survey, holder};
use crate::error::{Error, Result};
use crate::fleet::jobs::{PIECE_BYTES, Piece};
use crate::fleet::units;
use crate::http::{Endpoint, Request};
use crate::model::Kind as _;

const FOLLOW_WAIT: Duration = Duration::from_secs(5);

/// A unit, and an offset in its output.
type Cursor = (String, u64);

pub fn endpoint() -> Endpoint {
    Endpoint::query("GET /processes/{id}/logs", Process::ABOUT.rights.see, |request| {
        Box::pin(answer(request))
    })
    .summary("Read the last 1 MiB that a process has written to its standard output and error")
    .parameter("cursor", "The `nextCursor` of the answer before, for the lines since.")
    .parameter("follow", "With `true`, wait up to 5 s for a line, or for the process's end.")
    .parameter("tail", "Begin at most this many bytes before the end.")
    .answers::<JobLog>(200)
}

async fn answer(request: Request) -> Result<Response> {
    let cursor = request.parameter_with("cursor", |text| {
        let parsed = text.rsplit_once('.').and_then(|(unit, at)| Some((unit.to_owned(), at.parse().ok()?)));
        parsed.ok_or("must be the nextCursor of an earlier answer")
    })?;
    let follows = request.parameter_with("follow", |text| text.parse().or(Err("must be true or false")))?;
    let tail = request.parameter_with("tail", |text| text.parse().or(Err("must be a number of bytes")))?;
    let (plane, address) = (&request.plane, request.address()?);
    let (deadline, mut wakes, own) =
        (Instant::now() + FOLLOW_WAIT, plane.store.subscribe(), holder(&address));
    loop {
        let mut reader = plane.store.read().await?;
        request.caller.reveal(&address, reader.get(&address).await?)?;
        let survey = Box::pin(Survey::of(plane, &mut reader, &address)).await?;
        let page =
            read(&mut reader, &survey.ok_or_else(|| Error::not_found(&address))?, cursor.as_ref(), tail)
                .await?;
        drop(reader);
        let has_news = !page.items.is_empty() || page.next_cursor.is_none();
        if follows != Some(true) || has_news || Instant::now() >= deadline || plane.draining.is_cancelled() {
            return Ok(Json(page).into_response());
        }
        wakes.wait(|wake| matches!(wake, Wake::Units(holder) if *holder == own)).await;
    }
}

async fn read(
    reader: &mut Reader,
    survey: &Survey,
    cursor: Option<&Cursor>,
    tail: Option<u64>,
) -> Result<JobLog> {
    let (unit, size) = survey.unit.as_ref().map_or(("", 0), |unit| (unit.id.as_str(), unit.output_bytes));
    let asked = match cursor {
        Some((of, offset)) if of == unit => size.min(*offset),
        Some(_) => 0,
        None => tail.map_or(0, |tail| size.saturating_sub(tail)),
    };
    let offset = asked.max(reader.unit_output_start(unit).await?.unwrap_or_default());
    let bytes = units::output(reader, unit, offset, PIECE_BYTES).await?;
    let is_all = offset + bytes.len() as u64 >= size;
    let is_over = survey.open_unit().is_none()
        && (survey.process.phase.is_leaving() || survey.is_current() && !survey.will_start_again());
    let (machine_id, is_last, mut page) =
        (&survey.process.spec.machine_id, is_all && is_over, JobLog::default());
    if offset > asked {
        let line = format!("[pult: {} bytes of output are left out here]", offset - asked);
        page.items.push(LogLine { machine_id: machine_id.clone(), line });
    }
    let is_cut = offset > asked || cursor.is_none() && offset > 0;
    let given = Piece { bytes: &bytes, is_cut, is_all, is_last }.add_to(&mut page, machine_id);
    page.next_cursor = (!is_last).then(|| format!("{unit}.{}", offset + given as u64));
    Ok(page)
}
