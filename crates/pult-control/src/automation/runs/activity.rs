//! Activities: each try on each machine is one unit.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use pult_api::automation::artifact::Digest;
use pult_api::automation::remote::{self, ActivityOrder};
use pult_api::automation::run::{ActivityCall, MOST_MACHINES, MachineStep, StepStatus};
use pult_api::time::Time;
use pult_store::{Reader, Transaction, UnitRow};

use super::history::Entry;
use super::logs::{self, SERVER};
use super::tries::{self, Try};
use super::work::read_needs;
use super::{Run, guard, say, validate_value};
use crate::agents::Secret;
use crate::auth::Caller;
use crate::automation::remote::order_for;
use crate::error::{Error, Findings, Result};
use crate::fleet::machines::{self, Machine};
use crate::fleet::units::{self, NewUnit, Status, Unit};
use crate::model::{Typed, Writer, find, save, typed};
use crate::plane::Plane;

const TIMEOUT_SECONDS: u32 = 3600;
/// The longest that a try waits for a node that is away.
const CONNECT_PATIENCE: Duration = Duration::from_secs(300);
const MOST_SECRETS: usize = 64;
const MOST_BINARIES: usize = 64;
/// Of all machines together.
const MOST_RESULT_BYTES: usize = 16 << 20;
/// Other writers wait while a transaction sends units or copies output.
const UNITS_A_TURN: usize = 64;
const OUTPUT_A_TURN: usize = 512 << 10;

fn validate(call: &ActivityCall) -> Result<()> {
    let mut findings = Findings::default();
    findings.require(!call.function.is_empty(), "function", "must not be empty");
    findings.require_line(&call.function, "function");
    validate_value(&call.input, "input", &mut findings);
    let distinct = call.machine_ids.iter().collect::<HashSet<_>>().len();
    let are_machines = (1..=MOST_MACHINES).contains(&distinct) && distinct == call.machine_ids.len();
    findings.require(are_machines, "machineIds", "must name 1 to 1,000 machines, each once");
    findings.require(call.secrets.len() <= MOST_SECRETS, "secrets", "may name at most 64 secrets");
    let is_timeout = call.timeout_seconds.is_none_or(|seconds| (1..=30 * 86_400).contains(&seconds));
    findings.require(is_timeout, "timeoutSeconds", "must be from 1 second to 30 days");
    findings.require((1..=100).contains(&call.retry.attempts), "retry.attempts", "must be from 1 to 100");
    findings.into_result()?;
    read_needs(&call.needs).map(drop)
}

async fn check_secrets(
    reader: &mut Reader,
    caller: &Caller,
    run: &Typed<Run>,
    call: &ActivityCall,
) -> Result<()> {
    for id in &call.secrets {
        guard::check_named(reader, caller, "secrets", &Secret::address(&run.address.namespace, id)).await?;
    }
    Ok(())
}

pub async fn begin(
    tx: &mut Transaction,
    caller: &Caller,
    run: &mut Typed<Run>,
    entry: &mut Entry,
    call: &ActivityCall,
) -> Result<()> {
    validate(call)?;
    hold_binary(tx, run, &call.binary).await?;
    check_secrets(tx, caller, run, call).await?;
    for id in &call.machine_ids {
        guard::check_named(tx, caller, "machineIds", &Machine::address(id)).await?;
        entry.step.machines.push(MachineStep { machine_id: id.clone(), ..MachineStep::default() });
        entry.tries.push(Try::Due(Time::from_millis(0)));
    }
    Ok(())
}

fn unit_id(holder: &str, index: usize, machine: &MachineStep) -> String {
    format!("{holder}-{index}-{}", machine.attempts)
}

pub fn until_next_try(entry: &Entry) -> Duration {
    let (now, far) = (Time::now(), Duration::from_secs(60));
    let waits = entry.tries.iter().map(|it| if let Try::Due(at) = it { at.since(now) } else { far });
    waits.min().unwrap_or(far)
}

/// Whether a unit has waited long enough for a node that is away. Only the node counts a try's time.
async fn is_overdue(reader: &mut Reader, unit: &UnitRow, call: &ActivityCall) -> Result<bool> {
    let timeout = Duration::from_secs(call.timeout_seconds.unwrap_or(TIMEOUT_SECONDS).into());
    let (patience, now) = (timeout.min(CONNECT_PATIENCE), Time::now());
    let due_at = match unit.status {
        Status::Ended => return Ok(false),
        Status::Queued => unit.created_at + patience,
        _ => unit.started_at.unwrap_or(unit.created_at) + timeout + patience,
    };
    if due_at > now {
        return Ok(false);
    }
    let Some(machine) = find::<Machine>(reader, &Machine::address(&unit.machine)).await? else {
        return Ok(true);
    };
    // A node that has only just lost its link may hold the result.
    Ok(!machines::is_connected(&machine)
        && (unit.status == Status::Queued || machine.updated_at + patience <= now))
}

async fn units_by_id(reader: &mut Reader, holder: &str) -> Result<HashMap<String, UnitRow>> {
    Ok(reader.units_of(holder).await?.into_iter().map(|unit| (unit.id.clone(), unit)).collect())
}

pub async fn has_news(
    reader: &mut Reader,
    run: &Typed<Run>,
    entry: &Entry,
    call: &ActivityCall,
) -> Result<bool> {
    if until_next_try(entry).is_zero() {
        return Ok(true);
    }
    let holder = entry.holder(run);
    let units = units_by_id(reader, &holder).await?;
    for (index, (machine, current)) in entry.step.machines.iter().zip(&entry.tries).enumerate() {
        let (Try::Sent { seen, .. }, Some(unit)) = (current, units.get(&unit_id(&holder, index, machine)))
        else {
            continue;
        };
        if unit.status == Status::Ended || unit.output_bytes > *seen || is_overdue(reader, unit, call).await?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Takes in what the nodes have reported, and sends the tries that are due.
pub async fn advance(
    writer: &mut Writer,
    caller: &Caller,
    run: &mut Typed<Run>,
    entry: &mut Entry,
    call: &ActivityCall,
) -> Result<()> {
    validate(call)?;
    if entry.tries.iter().any(|it| matches!(it, Try::Sent { .. })) {
        gather(&writer.plane, &mut writer.tx, run, entry, Some(call)).await?;
    }
    let now = Time::now();
    let is_due = |index: &usize| matches!(entry.tries[*index], Try::Due(at) if at <= now);
    let due: Vec<_> = (0..entry.tries.len()).filter(is_due).take(UNITS_A_TURN).collect();
    for index in due {
        entry.tries[index] = match send(writer, caller, run, entry, index, call).await {
            Ok(()) => Try::Sent { copied: 0, seen: 0 },
            // A right, a secret or the machine has gone since the step began.
            Err(error) if error.0.status < 500 => {
                tries::fail(&mut entry.step.machines[index], &error.0.detail)
            }
            Err(error) => return Err(error),
        };
    }
    settle(&mut writer.tx, run, entry).await
}

/// For a run that is ending. The step ends when the nodes have confirmed it.
pub async fn stop(plane: &Plane, tx: &mut Transaction, run: &Typed<Run>, entry: &mut Entry) -> Result<()> {
    let holder = entry.holder(run);
    for (index, (machine, current)) in entry.step.machines.iter_mut().zip(&mut entry.tries).enumerate() {
        match current {
            Try::Due(_) => (machine.status, *current) = (StepStatus::Cancelled, Try::Over),
            Try::Sent { .. } => units::stop(tx, &unit_id(&holder, index, machine)).await?,
            Try::Over => {}
        }
    }
    gather(plane, tx, run, entry, None).await?;
    settle(tx, run, entry).await
}

async fn hold_binary(tx: &mut Transaction, run: &mut Typed<Run>, digest: &str) -> Result<()> {
    if run.private.binaries.contains(digest) {
        return Ok(());
    }
    if digest.parse::<Digest>().is_err() || tx.blob_size(&run.address.namespace, digest).await?.is_none() {
        return Err(Error::invalid("binary", "must be the digest of a blob in the run's namespace"));
    }
    if run.private.binaries.len() >= MOST_BINARIES {
        return Err(Error::invalid("binary", "a run uses at most 64 different binaries"));
    }
    run.private.binaries.insert(digest.into());
    Run::hold_binaries(tx, run).await?;
    save::<Run>(tx, run).await
}

async fn send(
    Writer { plane, tx, .. }: &mut Writer,
    caller: &Caller,
    run: &mut Typed<Run>,
    entry: &mut Entry,
    index: usize,
    call: &ActivityCall,
) -> Result<()> {
    let (holder, step) = (entry.holder(run), entry.step.key.clone());
    let machine = &mut entry.step.machines[index];
    let record = guard::check_named(tx, caller, "machineIds", &Machine::address(&machine.machine_id)).await?;
    if let Some(refusal) = machines::refusal(&typed::<Machine>(&record)?, &read_needs(&call.needs)?) {
        return Err(Error::conflict("refused", refusal));
    }
    check_secrets(tx, caller, run, call).await?;
    hold_binary(tx, run, &call.binary).await?;
    let order = ActivityOrder {
        binary: call.binary.clone(),
        timeout_seconds: call.timeout_seconds.unwrap_or(TIMEOUT_SECONDS),
        call: remote::ActivityCall {
            activity: call.function.clone(),
            input: call.input.clone(),
            namespace: run.address.namespace.clone(),
            run_id: run.address.id.clone(),
            run_input: run.spec.input.clone(),
            step,
            machine_id: machine.machine_id.clone(),
            attempt: machine.attempts + 1,
            ..remote::ActivityCall::default()
        },
    };
    let order = order_for(plane, tx, order, &call.secrets).await?;
    machine.attempts += 1;
    let id = unit_id(&holder, index, machine);
    units::send(plane, tx, NewUnit { id, machine: machine.machine_id.clone(), holder, order }).await
}

/// Copies new output into the run's log, and concludes each try whose output is all there.
/// There is no `call` once the run is ending.
async fn gather(
    plane: &Plane,
    tx: &mut Transaction,
    run: &Typed<Run>,
    entry: &mut Entry,
    call: Option<&ActivityCall>,
) -> Result<()> {
    let (holder, name, mut room) = (entry.holder(run), entry.step.key.clone(), OUTPUT_A_TURN);
    let rows = units_by_id(tx, &holder).await?;
    for (index, (machine, current)) in entry.step.machines.iter_mut().zip(&mut entry.tries).enumerate() {
        let Try::Sent { copied, seen } = current else { continue };
        let Some(row) = rows.get(&unit_id(&holder, index, machine)) else {
            *current = tries::fail(machine, "its unit is gone");
            continue;
        };
        if let Some(call) = call
            && is_overdue(tx, row, call).await?
        {
            // The stop stands, for a node that comes back.
            units::stop(tx, &row.id).await?;
            if row.status != Status::Queued {
                *current =
                    tries::fail(machine, "its time is up and its node is away, so how it ended is not known");
                continue;
            }
        } else if row.status != Status::Ended && row.output_bytes <= *seen {
            continue;
        }
        let Some(Unit { id, outcome, output_bytes, .. }) = units::find(plane, tx, &row.id).await? else {
            continue;
        };
        if room > 0 && (*seen < output_bytes || outcome.is_some() && *copied < output_bytes) {
            let bytes = units::output(tx, &id, *copied, OUTPUT_A_TURN).await?;
            *seen = *copied + bytes.len() as u64;
            let is_last = outcome.is_some() && *seen >= output_bytes;
            let whole = &bytes[..if is_last { bytes.len() } else { logs::whole_lines(&bytes) }];
            logs::append(tx, run, &name, Some(&machine.machine_id), &String::from_utf8_lossy(whole)).await?;
            (*copied, room) = (*copied + whole.len() as u64, room.saturating_sub(bytes.len()));
        }
        let Some(outcome) = outcome.filter(|_| *copied >= output_bytes) else { continue };
        *current = tries::conclude(machine, outcome, call.map(|call| call.retry), Time::now());
        let size = machine.result.to_string().len();
        if entry.result_bytes + size > MOST_RESULT_BYTES {
            machine.result.take();
            tries::fail(machine, "it completed, but the results of all machines take more than 16 MiB");
        } else {
            entry.result_bytes += size;
        }
        if let (Try::Due(_), Some(error)) = (&current, &machine.error) {
            let MachineStep { machine_id, attempts, .. } = &machine;
            say(tx, run, SERVER, &format!("try {attempts} of {name} on {machine_id} failed: {error}"))
                .await?;
        }
    }
    Ok(())
}

async fn settle(tx: &mut Transaction, run: &Typed<Run>, entry: &mut Entry) -> Result<()> {
    let Some((status, error)) = tries::sum_up(&entry.step.machines) else { return Ok(()) };
    entry.step.error = error;
    entry.end(status);
    units::forget(tx, &entry.holder(run)).await
}
