//! `GET /jobs/ID/logs`: whole lines, each with its machine.

use std::collections::HashMap;
use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::fleet::run::{JobLog, JobState, LogLine};
use pult_store::{Reader, Wake};
use tokio::time::{Instant, sleep};

use super::cursor::Cursor;
use super::{Job, unit_id};
use crate::auth::Right;
use crate::error::{Error, Result};
use crate::fleet::units;
use crate::http::{Endpoint, Request};
use crate::model::{Kind as _, fetch};

const PAGE_BYTES: usize = 512 << 10;
/// Of one machine on one page. A longer line is given in pieces.
pub const PIECE_BYTES: usize = 64 << 10;
const FOLLOW_WAIT: Duration = Duration::from_secs(5);

pub fn endpoint() -> Endpoint {
    Endpoint::query("GET /jobs/{id}/logs", Right::SeeInstallation, |request| Box::pin(answer(request)))
        .summary("Read what a job has written to its standard output and error")
        .parameter("machine", "Only this machine's lines.")
        .parameter("cursor", "The `nextCursor` of the answer before, for the lines since.")
        .parameter("follow", "With `true`, wait up to 5 s for a line, or for the job's end.")
        .parameter("tail", "Begin each machine's output at most this many bytes before its end.")
        .answers::<JobLog>(200)
}

async fn answer(request: Request) -> Result<Response> {
    let cursor = request.parameter_with("cursor", |text| {
        Cursor::parse(text).ok_or("must be the nextCursor of an earlier answer")
    })?;
    let follows = request.parameter_with("follow", |text| text.parse().or(Err("must be true or false")))?;
    let tail = request.parameter_with("tail", |text| text.parse().or(Err("must be a number of bytes")))?;
    let (plane, mut cursor) = (&request.plane, cursor.unwrap_or_default());
    let (deadline, mut wakes) = (Instant::now() + FOLLOW_WAIT, plane.store.subscribe());
    loop {
        let (start, mut reader) = (Instant::now(), plane.store.read().await?);
        let state = fetch::<Job>(&mut reader, &request.address()?).await?.state;
        let page = read(&request, &mut reader, &state, &mut cursor, tail).await?;
        drop(reader);
        let has_news = !page.items.is_empty() || page.next_cursor.is_none();
        if follows != Some(true) || has_news || Instant::now() >= deadline || plane.draining.is_cancelled() {
            return Ok(Json(page).into_response());
        }
        sleep(start.elapsed()).await;
        wakes
            .wait(|wake| match wake {
                Wake::Units(holder) => *holder == state.operation_id,
                Wake::Collection(name) => name == Job::ABOUT.collection,
                _ => false,
            })
            .await;
    }
}

async fn read(
    request: &Request,
    reader: &mut Reader,
    state: &JobState,
    cursor: &mut Cursor,
    tail: Option<u64>,
) -> Result<JobLog> {
    let only = request.parameter("machine");
    let wanted: Vec<_> = state
        .results
        .iter()
        .enumerate()
        .filter(|(_, it)| only.is_none_or(|id| id == it.machine_id))
        .collect();
    if wanted.is_empty() {
        return Err(Error::invalid("machine", "is not one of the job's machines"));
    }
    let units = units::of_holder(&request.plane, reader, &state.operation_id).await?;
    let sizes: HashMap<_, _> = units.iter().map(|unit| (unit.machine.as_str(), unit.output_bytes)).collect();
    let (mut page, mut taken) = (JobLog::default(), 0);
    for &(index, result) in &wanted {
        let size = sizes.get(result.machine_id.as_str()).copied().unwrap_or_default();
        let known = cursor.offset(index);
        let offset = known.unwrap_or_else(|| tail.map_or(0, |tail| size.saturating_sub(tail)));
        let can_end = result.status.has_ended() && size <= offset + PIECE_BYTES as u64;
        if cursor.is_finished(index) || taken >= PAGE_BYTES || !(can_end || cursor.has_room_for(index)) {
            continue;
        }
        let bytes = match offset < size {
            true => units::output(reader, &unit_id(state, index), offset, PIECE_BYTES).await?,
            false => Vec::new(),
        };
        let is_all = offset + bytes.len() as u64 >= size;
        let is_last = is_all && result.status.has_ended();
        let piece = Piece { bytes: &bytes, is_cut: known.is_none() && offset > 0, is_all, is_last };
        let given = piece.add_to(&mut page, &result.machine_id);
        taken += given;
        if is_last {
            cursor.finish(index);
        } else if given > 0 {
            cursor.advance(index, offset + given as u64);
        }
    }
    page.next_cursor =
        wanted.iter().any(|(index, _)| !cursor.is_finished(*index)).then(|| cursor.to_string());
    Ok(page)
}

/// Some of a unit's output.
pub struct Piece<'a> {
    pub bytes: &'a [u8],
    /// It begins somewhere within a line.
    pub is_cut: bool,
    /// Nothing comes after it so far.
    pub is_all: bool,
    /// Nothing ever will.
    pub is_last: bool,
}

impl Piece<'_> {
    /// Gives how many bytes it has used up.
    pub fn add_to(&self, page: &mut JobLog, machine_id: &str) -> usize {
        let Self { bytes, is_cut, is_all, is_last } = *self;
        let (whole, rest) = bytes.split_at(if is_last { bytes.len() } else { whole_lines(bytes) });
        let line = |line: &str| LogLine { machine_id: machine_id.into(), line: line.into() };
        page.items.extend(String::from_utf8_lossy(whole).lines().skip(is_cut.into()).map(line));
        if is_all && !rest.is_empty() {
            page.unfinished.push(line(&String::from_utf8_lossy(&rest[rest.len().saturating_sub(1024)..])));
        }
        whole.len()
    }
}

/// How many of the bytes can be given while more may follow.
pub fn whole_lines(bytes: &[u8]) -> usize {
    match bytes.iter().rposition(|byte| *byte == b'\n') {
        Some(at) => at + 1,
        None if bytes.len() < PIECE_BYTES => 0,
        // The last character may be incomplete, and goes with the next piece.
        None => (bytes.len() - 4..bytes.len()).rfind(|at| bytes[*at] & 0xc0 != 0x80).unwrap_or(bytes.len()),
    }
}
