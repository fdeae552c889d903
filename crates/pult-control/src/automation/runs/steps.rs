//! Taking a step, and reading the history.

use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::automation::run::{
    CODE_CHANGED, MOST_AFTER, MOST_KEY_BYTES, MOST_STEPS, RUN_ENDING, Step, StepRequest, WAIT_SECONDS, Work,
};
use pult_api::resource::{Page, wire_name};
use pult_store::Wake;
use serde::Deserialize as _;
use tokio::time::{Instant, sleep, timeout};

use super::history::Entry;
use super::{Run, activity, keeper, lease, readiness, work};
use crate::auth::Right;
use crate::error::{Error, Findings, Result};
use crate::http::{Endpoint, Paging, Request};
use crate::model::{Typed, fetch, untyped};

const PAGE_BYTES: usize = 4 << 20;
const MOST_HISTORY_BYTES: usize = 256 << 20;
/// The limit on steps bounds these, so counting them is not worth a write.
const SMALL_STEP_BYTES: usize = 1 << 10;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::query("GET /runs/{id}/steps", Right::Admin, |request| Box::pin(list(request)))
            .summary("Read a run's history, oldest first")
            .paged()
            .answers::<Page<Step>>(200),
        Endpoint::query("POST /runs/{id}/steps", Right::Admin, |request| Box::pin(take(request)))
            .summary("Take a step once, or learn how it went. It waits up to 10 s for the step's end")
            .takes::<StepRequest>()
            .answers::<Step>(200),
    ]
}

async fn list(request: Request) -> Result<Response> {
    let (paging, mut reader) = (Paging::<u64>::of(&request)?, request.plane.store.read().await?);
    let uid = fetch::<Run>(&mut reader, &request.address()?).await?.private.uid;
    let rows = reader.steps_after(&uid, paging.after.unwrap_or(0), paging.to_fetch() - 1, PAGE_BYTES).await?;
    let count = reader.step_count(&uid).await?;
    drop(reader);
    let last = rows.last().map(|row| row.position).filter(|&last| last < count);
    let items = rows.iter().map(|row| Ok(Entry::parse(row)?.step)).collect::<Result<_>>()?;
    Ok(Json(Page { items, next_cursor: last.as_ref().map(Paging::cursor).transpose()? }).into_response())
}

fn validate(asked: &StepRequest) -> Result<()> {
    let mut findings = Findings::default();
    let is_key =
        |text: &String| (1..=MOST_KEY_BYTES).contains(&text.len()) && !text.chars().any(char::is_control);
    findings.require(is_key(&asked.key), "key", "must be one line of 1 to 256 bytes");
    findings.require_line(&asked.name, "name");
    findings.require(asked.fingerprint.len() <= 128, "fingerprint", "must be at most 128 bytes");
    let are_keys = asked.after.len() <= MOST_AFTER && asked.after.iter().all(is_key);
    findings.require(are_keys, "after", "must be at most 256 keys of steps");
    findings.into_result()
}

async fn take(request: Request) -> Result<Response> {
    lease::scope(&request.caller)?;
    // The slower way is needed only to say what is wrong.
    let asked = StepRequest::deserialize(&request.body).or_else(|_| request.body_as())?;
    validate(&asked)?;
    let (plane, deadline) = (&request.plane, Instant::now() + Duration::from_secs(WAIT_SECONDS));
    let mut wakes = plane.store.subscribe();
    let (run, mut entry) = Box::pin(advance(&request, &asked)).await?;
    let holder = entry.holder(&run);
    let is_wanted = |wake: &Wake| match (&asked.work, wake) {
        (Work::Activity(_), Wake::Units(own)) => *own == holder,
        (Work::Ready { collection, .. } | Work::Delete { collection, .. }, Wake::Collection(name)) => {
            name == collection
        }
        (Work::Ready { .. }, Wake::Operation(_)) => true,
        _ => false,
    };
    let mut may_have_more = false;
    while !entry.step.status.has_ended() && Instant::now() < deadline && !plane.draining.is_cancelled() {
        if !may_have_more {
            let _ = timeout(activity::until_next_try(&entry), wakes.wait(is_wanted)).await;
        }
        may_have_more = Box::pin(has_news(&request, &asked)).await?;
        if may_have_more {
            let began = Instant::now();
            entry = Box::pin(advance(&request, &asked)).await?.1;
            // A talkative activity leaves the store to others for as long as it had it.
            if !entry.step.status.has_ended() {
                sleep(began.elapsed()).await;
            }
        }
    }
    Ok(Json(entry.step).into_response())
}

/// Whether [`advance`] is worth a write transaction.
async fn has_news(request: &Request, asked: &StepRequest) -> Result<bool> {
    let mut reader = request.plane.store.read().await?;
    let run = fetch::<Run>(&mut reader, &request.address()?).await?;
    let entry = Entry::find(&mut reader, &run, &asked.key).await?;
    let Some(entry) = entry.filter(|it| !it.step.status.has_ended() && run.state.status.is_open()) else {
        return Ok(true);
    };
    match &asked.work {
        Work::Activity(call) => activity::has_news(&mut reader, &run, &entry, call).await,
        work => Ok(readiness::verdict(&mut reader, &request.caller, work).await?.is_some()),
    }
}

/// Begins the step if it is new, and takes it as far as it goes now, in one transaction.
async fn advance(request: &Request, asked: &StepRequest) -> Result<(Typed<Run>, Entry)> {
    let (mut writer, caller, mut run) = lease::as_leader(request).await?;
    lease::scope(&caller)?.check_open()?;
    if let Some(reason) = keeper::loss(&mut writer.tx, &run).await? {
        return Err(Error::conflict(RUN_ENDING, reason));
    }
    let stored = Entry::find(&mut writer.tx, &run, &asked.key).await?;
    let mut entry = match &stored {
        Some(entry) => check_same(&entry.step, asked).map(|()| entry.clone())?,
        None => {
            let mut entry = Entry::new(writer.tx.step_count(&run.private.uid).await? + 1, asked);
            if entry.number > MOST_STEPS || run.private.history_bytes > MOST_HISTORY_BYTES {
                let detail = "a run's history holds at most 100,000 steps, and 256 MiB of results";
                return Err(Error::conflict("history_full", detail));
            }
            Box::pin(work::begin(&mut writer, &caller, &mut run, &mut entry, &asked.work)).await?;
            entry
        }
    };
    match &asked.work {
        _ if entry.step.status.has_ended() => {}
        Work::Activity(call) => {
            Box::pin(activity::advance(&mut writer, &caller, &mut run, &mut entry, call)).await?;
        }
        _ if !entry.tries.is_empty() => {
            return Err(Error::invalid("work", "must be the activity's call, since that has begun"));
        }
        work => {
            if let Some(verdict) = readiness::verdict(&mut writer.tx, &caller, work).await? {
                entry.settle(verdict);
            }
        }
    }
    if stored.as_ref() != Some(&entry) {
        let size = entry.save(&mut writer.tx, &run).await?;
        if entry.step.status.has_ended() && size > SMALL_STEP_BYTES {
            run.private.history_bytes += size;
            writer.tx.touch(&untyped::<Run>(&run)?).await?;
        }
        writer.tx.commit().await?;
    }
    Ok((run, entry))
}

fn check_same(step: &Step, asked: &StepRequest) -> Result<()> {
    if step.fingerprint == asked.fingerprint && step.kind == asked.work.kind() {
        return Ok(());
    }
    let detail = format!(
        "the step {} ({} {}) now asks for something else than the history has; resume with the code that began the run, or start a new run",
        step.key,
        wire_name(&step.kind),
        step.name
    );
    Err(Error::conflict(CODE_CHANGED, detail))
}
