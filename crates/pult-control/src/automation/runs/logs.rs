//! A run's one log: the lines of its leader, of its activities and of pult.

use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::automation::run::{LogBatch, MOST_BATCH_LINES, MOST_LINE_BYTES, RunLine, RunLog};
use pult_api::time::Time;
use pult_store::history::HistoryRow;
use pult_store::{Transaction, Wake};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Run, lease, start_of};
use crate::auth::Right;
use crate::error::{Error, Result};
use crate::http::{Endpoint, Request};
use crate::model::{Nothing, Typed, fetch, untyped};

pub const SERVER: &str = "pult";
const LEADER: &str = "leader";
const MOST_LOG_BYTES: u64 = 64 << 20;
/// For pult's own lines, which say how the run ended.
const RESERVE_BYTES: u64 = 1 << 20;
/// A piece ends with the line that takes it past this.
const PIECE_BYTES: usize = 32 << 10;
/// More than any piece takes, even with every character escaped.
const PAGE_BYTES: u64 = 512 << 10;
const FOLLOW_WAIT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct Piece {
    at: Time,
    source: String,
    machine: Option<String>,
    lines: Vec<String>,
}

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::query("GET /runs/{id}/logs", Right::Admin, |request| Box::pin(read(request)))
            .summary("Read what a run's leader and activities have written")
            .parameter("cursor", "The `nextCursor` of the answer before, for the lines since.")
            .parameter("follow", "With `true`, wait up to 5 s for a line, or for the run's end.")
            .parameter("tail", "Begin about this many bytes before the end.")
            .answers::<RunLog>(200),
        Endpoint::query("POST /runs/{id}/logs", Right::Admin, |request| Box::pin(write(request)))
            .summary("Add the leader's lines to a run's log")
            .takes::<LogBatch>()
            .answers::<Nothing>(200),
    ]
}

pub async fn say(tx: &mut Transaction, run: &Typed<Run>, source: &str, text: &str) -> Result<()> {
    append(tx, run, source, None, text).await
}

pub async fn append(
    tx: &mut Transaction,
    run: &Typed<Run>,
    source: &str,
    machine: Option<&str>,
    text: &str,
) -> Result<()> {
    let most = MOST_LOG_BYTES + if source == SERVER && machine.is_none() { RESERVE_BYTES } else { 0 };
    let (mut lines, mut size) = (text.lines().peekable(), tx.log_size(&run.private.uid).await?);
    while lines.peek().is_some() && size < most {
        let mut piece = Piece {
            at: Time::now(),
            source: source.into(),
            machine: machine.map(String::from),
            lines: Vec::new(),
        };
        let mut taken = 0;
        while let Some(line) = lines.next_if(|_| taken < PIECE_BYTES) {
            let line = start_of(line, MOST_LINE_BYTES);
            taken += line.len() + 8;
            piece.lines.push(line.into());
        }
        let was_open = size < MOST_LOG_BYTES;
        size = store(tx, run, size, &piece).await?;
        if was_open && size >= MOST_LOG_BYTES {
            let lines = vec!["the log has reached 64 MiB, and further output is dropped".into()];
            size =
                store(tx, run, size, &Piece { source: SERVER.into(), machine: None, lines, ..piece }).await?;
        }
    }
    Ok(())
}

async fn store(tx: &mut Transaction, run: &Typed<Run>, size: u64, piece: &Piece) -> Result<u64> {
    let document = serde_json::to_string(piece)?;
    let row = HistoryRow { position: size + document.len() as u64, document };
    tx.append_log(&run.private.uid, &row).await?;
    Ok(row.position)
}

/// How many of the bytes can be taken while more may follow.
pub fn whole_lines(bytes: &[u8]) -> usize {
    let whole = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
    if bytes.len() - whole > MOST_LINE_BYTES { bytes.len() } else { whole }
}

async fn write(request: Request) -> Result<Response> {
    lease::scope(&request.caller)?;
    let LogBatch { number, lines } = request.body_as()?;
    if lines.len() > MOST_BATCH_LINES {
        return Err(Error::invalid("lines", "may hold at most 1,000 lines"));
    }
    let (mut writer, _, mut run) = lease::as_leader(&request).await?;
    // A reader that has seen the run's end has been told that no more comes.
    if number > run.private.batch && !run.state.status.has_ended() {
        run.private.batch = number;
        writer.tx.touch(&untyped::<Run>(&run)?).await?;
        let text: String = lines.iter().flat_map(|line| [line.as_str(), "\n"]).collect();
        say(&mut writer.tx, &run, LEADER, &text).await?;
        writer.tx.commit().await?;
    }
    Ok(Json(Nothing {}).into_response())
}

async fn read(request: Request) -> Result<Response> {
    let cursor = request.parameter_with("cursor", |text| {
        text.parse::<u32>().map(u64::from).or(Err("must be the nextCursor of an earlier answer"))
    })?;
    let follows = request.parameter_with("follow", |text| text.parse().or(Err("must be true or false")))?;
    let tail =
        request.parameter_with("tail", |text| text.parse::<u64>().or(Err("must be a number of bytes")))?;
    let (plane, deadline) = (&request.plane, Instant::now() + FOLLOW_WAIT);
    let mut wakes = plane.store.subscribe();
    loop {
        let mut reader = plane.store.read().await?;
        let run = fetch::<Run>(&mut reader, &request.address()?).await?;
        let (uid, has_ended) = (&run.private.uid, run.state.status.has_ended());
        let size = reader.log_size(uid).await?;
        let from = cursor.or(tail.map(|tail| size.saturating_sub(tail))).unwrap_or(0);
        let rows = reader.log_between(uid, from, from + PAGE_BYTES).await?;
        drop(reader);
        let is_time = follows != Some(true) || Instant::now() >= deadline || plane.draining.is_cancelled();
        if is_time || has_ended || !rows.is_empty() {
            let reached = rows.last().map_or(from, |row| row.position);
            let next_cursor = (reached < size || !has_ended).then(|| reached.to_string());
            return Ok(Json(RunLog { items: lines_of(&rows)?, next_cursor }).into_response());
        }
        wakes.wait(|wake| matches!(wake, Wake::History(own) if own == uid)).await;
    }
}

fn lines_of(rows: &[HistoryRow]) -> Result<Vec<RunLine>> {
    let mut items = Vec::new();
    for row in rows {
        let Piece { at, source, machine, lines } = serde_json::from_str(&row.document)?;
        let item = |line| RunLine { at, source: source.clone(), machine_id: machine.clone(), line };
        items.extend(lines.into_iter().map(item));
    }
    Ok(items)
}
