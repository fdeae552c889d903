//! The configure operation. Its units are its only record of progress, so any worker can go on with it.

use std::time::Duration;

use pult_api::fleet::files::{FilesOrder, FilesOutcome, MachineResult, ResultStatus};
use pult_api::fleet::unit::{Order, Outcome};
use pult_api::operation::Failure;
use pult_api::secret::Sha256;
use pult_engine::{Journal, Program, Request, Step, StepError, StepResult};
use pult_store::{Reader, Wake};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::halt::halt;
use super::render::{Rendered, render};
use super::results::result_of;
use super::some_of;
use super::state::{note_error, note_outcome};
use crate::auth::{SYSTEM, spicedb};
use crate::error::{Error, Findings, Result};
use crate::fleet::machines::{self, Machine};
use crate::fleet::tasks;
use crate::fleet::units::{self, NewUnit, Status, Unit};
use crate::model::programs::Attempt;
use crate::model::{Started, Writer, fetch};
use crate::plane::Plane;

pub const PROGRAM: &str = "configure";
/// A larger transaction would hold up other writers, such as those who renew leases.
const BYTES_AT_ONCE: usize = 8 << 20;

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub batch_size: Option<u32>,
    pub timeout_seconds: Option<u32>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Input {
    pub machine_ids: Vec<String>,
    batch_size: u32,
    timeout_seconds: u32,
    epoch: u64,
}

pub fn programs() -> Vec<Program<Plane>> {
    vec![program()]
}

fn program() -> Program<Plane> {
    Program { name: PROGRAM, version: 1, steps: vec![Step::new("configuring", roll).undone_by(halt)] }
}

/// The operation's resource is the first of the machines, which are taken in the order of their ids.
pub async fn start(writer: &mut Writer, machine_ids: &[String], options: Options) -> Result<Started> {
    let mut input = Input {
        machine_ids: machine_ids.to_vec(),
        batch_size: options.batch_size.unwrap_or(10),
        timeout_seconds: options.timeout_seconds.unwrap_or(600),
        epoch: writer.tx.snapshot_head().await?.epoch,
    };
    let mut findings = Findings::default();
    findings.require((1..=1000).contains(&input.batch_size), "batchSize", "must be from 1 to 1,000");
    findings.require(
        (1..=86_400).contains(&input.timeout_seconds),
        "timeoutSeconds",
        "must be from 1 to 86,400",
    );
    findings.into_result()?;
    input.machine_ids.sort();
    input.machine_ids.dedup();
    let first =
        input.machine_ids.first().ok_or_else(|| Error::conflict("no_machines", "no machine matches"))?;
    refuse_unfit(&mut writer.tx, &input.machine_ids).await?;

    let request = Request {
        type_name: "machine.configure".into(),
        resource: Machine::address(first),
        home: None,
        requester: writer.caller.as_ref().map_or(SYSTEM, |caller| caller.subject.as_str()).into(),
        input: serde_json::to_value(&input)?,
        is_withdrawal: false,
    };
    let journal = Journal::new(&program(), request);
    pult_engine::enqueue(&mut writer.tx, &journal).await?;
    tasks::hold(&mut writer.tx, &journal.id, &input.machine_ids).await?;
    writer.audit(&journal.request.type_name, &journal, None, None).await?;
    spicedb::queue_requester(writer, &journal).await?;
    Ok(Started { address: journal.request.resource, operation_id: journal.id, secret: None })
}

async fn refuse_unfit(reader: &mut Reader, ids: &[String]) -> Result<()> {
    for id in ids {
        let machine = fetch::<Machine>(reader, &Machine::address(id)).await?;
        if let Some(refusal) = machines::refusal(&machine, &[]) {
            return Err(Error::conflict("needs_unmet", refusal));
        }
    }
    Ok(())
}

async fn roll(attempt: Attempt) -> StepResult {
    let (plane, input) = (&attempt.app, attempt.input::<Input>()?);
    let (ids, batch_size) = (&input.machine_ids, input.batch_size as usize);
    let rendering = render(plane, ids).await?;
    let files = all_or_none(ids, rendering.machines)?;
    // With the digest in its units' ids, a try after a restart sees whether it has rendered the same rules.
    let prefix = format!("{}-{:.8}-", attempt.operation_id(), rendering.rules_digest);
    refuse_another_version(&attempt, &input, &prefix, &files).await?;

    for first in (0..ids.len()).step_by(batch_size) {
        let batch = first..ids.len().min(first + batch_size);
        let unit_ids: Vec<_> = batch.clone().map(|index| format!("{prefix}{index}")).collect();
        let mut tx = attempt.write().await?;
        refuse_unfit(&mut tx, &ids[batch.clone()]).await?;
        let mut bytes = 0;
        for (index, id) in batch.zip(&unit_ids) {
            if bytes > BYTES_AT_ONCE {
                tx.commit().await?;
                (tx, bytes) = (attempt.write().await?, 0);
            }
            bytes += files[index].iter().map(|file| file.content().len()).sum::<usize>();
            let order = Order::Files(FilesOrder::Apply(files[index].iter().map(Rendered::file).collect()));
            let (machine, holder) = (ids[index].clone(), attempt.operation_id().into());
            units::send(plane, &mut tx, NewUnit { id: id.clone(), machine, holder, order }).await?;
        }
        tx.commit().await?;
        let ended = await_batch(&attempt, &input, first, unit_ids).await?;
        conclude_batch(&attempt, &input, first, &ended).await?;
    }
    Ok(())
}

/// One rollout sends one version of the files, however often it is interrupted.
async fn refuse_another_version(
    attempt: &Attempt,
    input: &Input,
    prefix: &str,
    files: &[Vec<Rendered>],
) -> StepResult {
    let mut reader = attempt.app.store.read().await?;
    // It may have been cancelled after the backup was made.
    if reader.snapshot_head().await?.epoch != input.epoch {
        return Err(StepError::fail("restored", "it is from before a restore, and does not go on"));
    }
    let earlier = units::of_holder(&attempt.app, &mut reader, attempt.operation_id()).await?;
    drop(reader);
    let is_same = |unit: &Unit| {
        let index = unit.id.strip_prefix(prefix).and_then(|index| index.parse::<usize>().ok());
        match (index.and_then(|index| files.get(index)), &unit.outcome) {
            (Some(now), Some(Outcome::Files(FilesOutcome::Applied(then)))) => {
                let now = now.iter().map(|file| Sha256::of(file.content()).to_string());
                now.eq(then.iter().map(|file| file.sha256.as_str()))
            }
            (now, _) => now.is_some(),
        }
    };
    if earlier.iter().all(is_same) {
        return Ok(());
    }
    Err(StepError::fail("model_changed", "it was interrupted, and its rules or the model have changed since"))
}

fn all_or_none(
    ids: &[String],
    rendered: Vec<Result<Vec<Rendered>, String>>,
) -> StepResult<Vec<Vec<Rendered>>> {
    let failed = ids.iter().zip(&rendered).filter(|(_, files)| files.is_err());
    let failed: Vec<_> = failed.map(|(id, _)| id.as_str()).collect();
    let names = some_of(&failed);
    let files: Result<_, String> = rendered.into_iter().collect();
    files.map_err(|error| StepError::fail("render_failed", format!("cannot render for {names}: {error}")))
}

/// Gives the units once all have ended, or as they are when the time is up.
async fn await_batch(
    attempt: &Attempt,
    input: &Input,
    done: usize,
    mut open: Vec<String>,
) -> StepResult<Vec<Unit>> {
    let (plane, began) = (&attempt.app, Instant::now());
    let (mut wakes, mut ended, mut said) = (plane.store.subscribe(), Vec::new(), String::new());
    loop {
        let (mut reader, mut running) = (plane.store.read().await?, Vec::new());
        for id in &open {
            let unit = units::find(plane, &mut reader, id).await?;
            let unit =
                unit.ok_or_else(|| StepError::fail("lost", "the work for a machine has been removed"))?;
            if unit.outcome.is_some() { ended.push(unit) } else { running.push(unit) }
        }
        drop(reader);
        if running.is_empty() || began.elapsed().as_secs() >= input.timeout_seconds.into() {
            ended.extend(running);
            ended.sort_by(|a, b| a.machine.cmp(&b.machine));
            return Ok(ended);
        }
        open = running.iter().map(|unit| unit.id.clone()).collect();
        let detail = progress(done + ended.len(), input.machine_ids.len(), &running);
        // Each report is a write, which a quick first batch can do without.
        let is_slow = began.elapsed() > Duration::from_millis(500);
        if detail != said && (is_slow || done > 0 && said.is_empty()) {
            attempt.report(&detail).await?;
            said = detail;
        }
        wakes.wait(|wake| matches!(wake, Wake::Units(holder) if holder == attempt.operation_id())).await;
    }
}

fn progress(done: usize, all: usize, running: &[Unit]) -> String {
    let names: Vec<_> = running.iter().map(|unit| unit.machine.as_str()).collect();
    let is_unsent = running.iter().all(|unit| unit.status == Status::Queued);
    format!(
        "{done} of {all} done; waiting for {}{}",
        if is_unsent { "the node of " } else { "" },
        some_of(&names)
    )
}

async fn conclude_batch(attempt: &Attempt, input: &Input, done: usize, batch: &[Unit]) -> StepResult {
    let (mut tx, mut failures) = (attempt.write().await?, Vec::new());
    for unit in batch {
        note_outcome(&mut tx, attempt.operation_id(), unit).await?;
        let failure = match result_of(&unit.machine, Some(unit)) {
            MachineResult { status: ResultStatus::Confirmed, .. } => continue,
            MachineResult { error: Some(failure), .. } => failure,
            _ if matches!(unit.outcome, Some(Outcome::Withdrawn)) => {
                Failure::new("withdrawn", "its work was withdrawn")
            }
            _ => {
                let what = if unit.status == Status::Queued { "connect" } else { "confirm the files" };
                let message = format!("its node did not {what} within {} s", input.timeout_seconds);
                note_error(&mut tx, attempt.operation_id(), &unit.machine, &message).await?;
                Failure::new("timeout", message)
            }
        };
        failures.push((unit.machine.as_str(), failure));
    }
    tx.commit().await?;
    let Some(((machine, Failure { code, message }), others)) = failures.split_first() else { return Ok(()) };
    let (mut message, all) = (format!("{machine}: {message}"), input.machine_ids.len());
    if !others.is_empty() {
        message +=
            &format!("; it also failed on {}", some_of(&others.iter().map(|it| it.0).collect::<Vec<_>>()));
    }
    if all > 1 {
        let (confirmed, rest) = (done + batch.len() - failures.len(), all - done - batch.len());
        message +=
            &format!("; of {all} machines, {confirmed} confirmed the new files and {rest} were not started");
    }
    Err(StepError::fail(code, message))
}
