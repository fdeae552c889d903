//! A run's end, whatever its outcome: an operation that is never cancelled, and says so only when nothing is left.

use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::automation::run::{Finish, RunState, RunStatus, StepKind, StepStatus, WAIT_SECONDS};
use pult_api::time::Time;
use pult_engine::{Program, Step, StepError, StepResult};
use pult_store::{Address, Reader, Transaction, Wake};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::history::Entry;
use super::logs::SERVER;
use super::{Run, activity, brief, lease, say, validate_value};
use crate::auth::Right;
use crate::automation::{events, hub, managed, ownership};
use crate::error::{Error, Findings, Result};
use crate::http::{Command, Endpoint, Request};
use crate::model::programs::Attempt;
use crate::model::{Nothing, Started, Typed, Writer, fetch, save, untyped};
use crate::plane::Plane;

/// A wait shorter than this is not worth reporting.
const NOTEWORTHY: Duration = Duration::from_secs(20);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(3);
const PAUSE_WHILE_BLOCKED: Duration = Duration::from_secs(1);

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::query("POST /runs/{id}:finish", Right::Admin, |request| Box::pin(finish(request)))
            .summary("End a run as its leader, and wait up to 10 s for what it owns to be gone")
            .takes::<Finish>()
            .answers::<RunState>(200),
        Endpoint::command("POST /runs/{id}:cancel", Right::Admin, |command| Box::pin(cancel(command)))
            .summary("Stop a run's activities, and delete what it owns"),
    ]
}

/// What it owns goes first, so that a node that is away cannot keep a key alive.
pub fn program() -> Program<Plane> {
    let steps = vec![Step::new("deleting_what_it_owns", clear), Step::new("confirming_stop", conclude)];
    Program { name: "end_run", version: 1, steps }
}

/// Begins the end. The first outcome stands.
pub async fn end(
    writer: &mut Writer,
    run: &Address,
    outcome: RunStatus,
    error: Option<String>,
) -> Result<()> {
    let mut run = fetch::<Run>(&mut writer.tx, run).await?;
    if !run.state.status.is_open() {
        return Ok(());
    }
    (run.state.status, run.state.outcome) = (RunStatus::Ending, Some(outcome));
    run.state.error = error.as_deref().map(brief);
    let verb = if outcome == RunStatus::Cancelled { "cancel" } else { "end" };
    start(writer, verb, run).await
}

async fn start(writer: &mut Writer, verb: &str, mut run: Typed<Run>) -> Result<()> {
    let (record, input) = (untyped::<Run>(&run)?, json!({"outcome": run.state.outcome}));
    let started = Box::pin(writer.start(verb, (Some(&record), &record), &program(), input, true)).await?;
    run.state.operation_id = Some(started.operation_id);
    save::<Run>(&mut writer.tx, &run).await?;
    Box::pin(stop_steps(&writer.plane, &mut writer.tx, &run)).await.map(drop)
}

/// Whether it is ending, and the operation that should see to that has failed.
pub async fn is_stalled(reader: &mut Reader, run: &Typed<Run>) -> Result<bool> {
    let Some(id) = run.state.operation_id.as_ref().filter(|_| run.state.status == RunStatus::Ending) else {
        return Ok(false);
    };
    let journal = pult_engine::load(reader, id).await?;
    Ok(journal.is_none_or(|it| it.state.has_ended() && it.updated_at + PAUSE_AFTER_FAILURE <= Time::now()))
}

pub async fn start_again(writer: &mut Writer, run: Typed<Run>) -> Result<()> {
    start(writer, "end", run).await
}

/// Gives the activities whose nodes have yet to confirm it.
async fn stop_steps(plane: &Plane, tx: &mut Transaction, run: &Typed<Run>) -> Result<Vec<Entry>> {
    let mut open = Vec::new();
    for row in tx.open_steps(&run.private.uid).await? {
        let before = Entry::parse(&row)?;
        let mut entry = before.clone();
        match entry.step.kind {
            StepKind::Activity => activity::stop(plane, tx, run, &mut entry).await?,
            _ => entry.end(StepStatus::Cancelled),
        }
        if entry != before {
            entry.save(tx, run).await?;
        }
        open.extend((!entry.step.status.has_ended()).then_some(entry));
    }
    Ok(open)
}

/// Shows on the run, and on its operation, what stands in the way.
async fn report(attempt: &Attempt, obstacle: Option<String>) -> StepResult {
    let run = fetch::<Run>(&mut attempt.app.store.read().await?, attempt.resource()).await?;
    if run.state.cleanup == obstacle {
        return Ok(());
    }
    let mut tx = attempt.write().await?;
    let mut run = fetch::<Run>(&mut tx, attempt.resource()).await?;
    run.state.cleanup.clone_from(&obstacle);
    save::<Run>(&mut tx, &run).await?;
    say(&mut tx, &run, SERVER, obstacle.as_deref().unwrap_or_default()).await?;
    tx.commit().await?;
    attempt.report(obstacle.unwrap_or_default()).await
}

async fn clear(attempt: Attempt) -> StepResult {
    loop {
        match Box::pin(ownership::clear(&attempt, attempt.resource())).await {
            Err(StepError::Fail(failure)) => report(&attempt, Some(failure.message)).await?,
            Ok(()) => return report(&attempt, None).await,
            Err(error) => return Err(error),
        }
        sleep(PAUSE_WHILE_BLOCKED).await;
    }
}

async fn conclude(attempt: Attempt) -> StepResult {
    let (plane, began) = (&attempt.app, Instant::now());
    Box::pin(managed::await_gone(&attempt, attempt.resource())).await?;
    let mut wakes = plane.store.subscribe();
    loop {
        let mut tx = attempt.write().await?;
        let run = fetch::<Run>(&mut tx, attempt.resource()).await?;
        if run.state.status.has_ended() {
            return Ok(());
        }
        let open = Box::pin(stop_steps(plane, &mut tx, &run)).await?;
        let Some(Entry { step, .. }) = open.first() else {
            Box::pin(declare_ended(&mut tx, run)).await?;
            return Ok(tx.commit().await?);
        };
        tx.commit().await?;
        if began.elapsed() > NOTEWORTHY
            && let Some(machine) = step.machines.iter().find(|machine| !machine.status.has_ended())
        {
            let obstacle =
                format!("machines/{} has yet to confirm that {} has stopped", machine.machine_id, step.name);
            report(&attempt, Some(obstacle)).await?;
        }
        wakes.wait(|wake| matches!(wake, Wake::Units(holder) if holder.starts_with(&run.private.uid))).await;
    }
}

async fn declare_ended(tx: &mut Transaction, mut run: Typed<Run>) -> Result<()> {
    let outcome = run.state.outcome.unwrap_or(RunStatus::Failed);
    (run.state.status, run.state.ended_at, run.state.cleanup) = (outcome, Some(Time::now()), None);
    save::<Run>(tx, &run).await?;
    hub::uses::release(tx, &run.address).await?;
    let cause = run.state.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    say(tx, &run, SERVER, &format!("the run has ended as {}{cause}", outcome.name())).await?;
    let details = json!({"pipelineId": run.spec.pipeline_id, "outcome": outcome});
    events::emit(tx, "run.ended", &run.address, details).await.map(drop)
}

async fn cancel(command: &mut Command) -> Result<Started> {
    command.request.body_as::<Nothing>()?;
    let (address, writer) = (command.target().await?.address, &mut command.writer);
    let reason = format!("{} asked for it", writer.actor());
    end(writer, &address, RunStatus::Cancelled, Some(reason)).await?;
    // To ask again is to wait for the end that has begun.
    let state = fetch::<Run>(&mut writer.tx, &address).await?.state;
    match state.operation_id.filter(|_| !state.status.has_ended()) {
        Some(operation_id) => Ok(Started { address, operation_id, secret: None }),
        None => {
            Err(Error::conflict("not_cancellable", format!("{address} has ended: {}", state.status.name())))
        }
    }
}

async fn finish(request: Request) -> Result<Response> {
    lease::scope(&request.caller)?;
    let (Finish { output, error }, mut findings) = (request.body_as()?, Findings::default());
    validate_value(&output, "output", &mut findings);
    findings.into_result()?;
    let (plane, deadline) = (&request.plane, Instant::now() + Duration::from_secs(WAIT_SECONDS));
    let mut wakes = plane.store.subscribe();
    let (mut writer, _, mut run) = lease::as_leader(&request).await?;
    if run.state.status.is_open() {
        run.state.output = output;
        save::<Run>(&mut writer.tx, &run).await?;
        let outcome = if error.is_some() { RunStatus::Failed } else { RunStatus::Succeeded };
        end(&mut writer, &run.address, outcome, error).await?;
    }
    writer.tx.commit().await?;
    loop {
        let state = fetch::<Run>(&mut plane.store.read().await?, &run.address).await?.state;
        if state.status.has_ended() || Instant::now() >= deadline || plane.draining.is_cancelled() {
            return Ok(Json(state).into_response());
        }
        wakes.wait(|wake| matches!(wake, Wake::History(uid) if *uid == run.private.uid)).await;
    }
}
