//! Keeping a process's unit in line with its record. Operations and the leader both do it, from the store alone.

use std::sync::Arc;
use std::time::Duration;

use pult_api::automation::remote::{ProcessOrder, ProcessSpec, ProcessState, ProcessStatus, Restart};
use pult_api::fleet::unit::{Order, Outcome};
use pult_api::resource::Phase;
use pult_api::secret::random_id;
use pult_api::time::Time;
use pult_store::{Address, Filter, Reader, Transaction};
use secrecy::ExposeSecret as _;

use super::process::{Marks, Process};
use crate::agents::Secret;
use crate::error::Result;
use crate::fleet::machines::{self, Machine};
use crate::fleet::units::{self, NewUnit, Status, Unit};
use crate::model::{Kind as _, Typed, find, save};
use crate::plane::Plane;

const LOOK: Duration = Duration::from_secs(1);
const PAGE: usize = 200;
const MOST_LOST: usize = 16;
const HOLDER_PREFIX: &str = "processes/";

pub fn holder(address: &Address) -> String {
    format!("{HOLDER_PREFIX}{}/{}", address.namespace, address.id)
}

pub fn is_holder(holder: &str) -> bool {
    holder.starts_with(HOLDER_PREFIX)
}

/// A process, and all that bears on it, in one view of the store.
pub struct Survey {
    pub process: Typed<Process>,
    pub unit: Option<Unit>,
    pub is_connected: bool,
    pub refusal: Option<String>,
    /// The refusal is that it may no longer have one of its secrets.
    pub has_lost_secret: bool,
    marks: Marks,
}

enum Move {
    Note(ProcessState),
    Stop,
    Start,
}

impl Survey {
    pub async fn of(plane: &Plane, reader: &mut Reader, address: &Address) -> Result<Option<Self>> {
        let Some(process) = find::<Process>(reader, address).await? else { return Ok(None) };
        let (spec, private) = (&process.spec, &process.private);
        let unit = match &private.unit {
            Some(id) => units::find(plane, reader, id).await?,
            None => None,
        };
        let machine = find::<Machine>(reader, &Machine::address(&spec.machine_id)).await?;
        // Of one that is being deleted, nothing is started or replaced any more.
        let marks = match process.phase.is_leaving() {
            true => private.marks.clone(),
            false => Box::pin(wanted_marks(plane, reader, &process)).await?,
        };
        let is_connected = machine.as_ref().is_some_and(machines::is_connected);
        let withdrawal = lost_secret(reader, &process).await?;
        let has_lost_secret = withdrawal.is_some();
        let refusal = withdrawal.or_else(|| machine.and_then(|machine| machines::refusal(&machine, &[])));
        Ok(Some(Self { process, unit, is_connected, refusal, has_lost_secret, marks }))
    }

    pub fn open_unit(&self) -> Option<&Unit> {
        self.unit.as_ref().filter(|unit| unit.status != Status::Ended)
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.unit.as_ref()?.outcome.as_ref()
    }

    /// Whether the state speaks of what is asked for now.
    pub fn is_current(&self) -> bool {
        let private = &self.process.private;
        // A secret's change does not run again what has finished.
        let has_finished = matches!(self.outcome(), Some(Outcome::Process(_)));
        self.unit.is_some()
            && !private.is_stopped
            && private.marks.spec == self.marks.spec
            && (has_finished || private.marks.secrets == self.marks.secrets)
    }

    /// Once the unit has ended: the units of which something may still run.
    pub fn lost(&self) -> Vec<String> {
        let mut lost = self.process.private.lost.clone();
        match self.outcome() {
            Some(Outcome::Process(_)) => lost.clear(),
            Some(Outcome::Withdrawn) => {}
            _ => lost.extend(self.process.private.unit.clone()),
        }
        if lost.len() > MOST_LOST {
            lost.remove(MOST_LOST / 2);
        }
        lost
    }

    /// A node that cannot even take the order, as an old one cannot, is not asked for ever.
    pub fn will_start_again(&self) -> bool {
        let has_hope = |unit: &Unit| unit.started_at.is_some() || self.process.private.lost.is_empty();
        matches!(self.outcome(), Some(Outcome::Lost { .. }))
            && self.process.spec.restart != Restart::Never
            && self.unit.as_ref().is_some_and(has_hope)
    }

    fn next_move(&self) -> Option<Move> {
        let (process, is_leaving) = (&self.process, self.process.phase.is_leaving());
        let state = |status, detail: &str| ProcessState {
            status,
            detail: Some(detail.into()),
            ..process.state.clone()
        };
        let has_rested =
            self.unit.as_ref().and_then(|it| it.ended_at).is_some_and(|at| Time::now().since(at) >= LOOK);
        let is_due = !is_leaving && (!self.is_current() || self.will_start_again() && has_rested);
        let seen = match (self.open_unit(), self.outcome(), &self.refusal) {
            (Some(_), ..) if self.has_lost_secret && !process.private.is_stopped => return Some(Move::Stop),
            // What runs is not stopped for a version that could not start.
            (Some(_), _, None) if is_due && !process.private.is_stopped => return Some(Move::Stop),
            (Some(_), ..) if self.is_connected => return None,
            (Some(unit), ..) => state(
                if unit.status == Status::Queued { ProcessStatus::Waiting } else { ProcessStatus::Unknown },
                &format!("the node of machines/{} is not connected", process.spec.machine_id),
            ),
            (None, _, None) if is_due => return Some(Move::Start),
            (None, _, Some(refusal)) if is_due => state(ProcessStatus::Waiting, refusal),
            (None, Some(Outcome::Process(last)), _) => last.clone(),
            (None, Some(Outcome::Lost { detail }), _) => state(ProcessStatus::Unknown, detail),
            (None, ..) => return None,
        };
        Some(tidied(seen)).filter(|seen| *seen != process.state).map(Move::Note)
    }

    /// Orders a new unit in place of one that has ended. For a process that is leaving, it only ends what was lost.
    pub async fn start(self, plane: &Plane, tx: &mut Transaction) -> Result<()> {
        let lost = self.lost();
        let Self { mut process, marks, .. } = self;
        let order = match process.phase.is_leaving() {
            true => ProcessOrder::default(),
            false => Box::pin(order_for(plane, tx, &process)).await?,
        };
        let (id, holder) = (random_id("process"), holder(&process.address));
        units::forget(tx, &holder).await?;
        let order = Order::Process(ProcessOrder { supersedes: lost.clone(), ..order });
        let machine = process.spec.machine_id.clone();
        units::send(plane, tx, NewUnit { id: id.clone(), machine, holder, order }).await?;
        let private = &mut process.private;
        (private.unit, private.marks, private.lost, private.is_stopped) = (Some(id), marks, lost, false);
        process.state = ProcessState::default();
        save::<Process>(tx, &process).await
    }

    pub async fn stop(mut self, tx: &mut Transaction) -> Result<()> {
        units::stop(tx, self.process.private.unit.as_deref().unwrap_or_default()).await?;
        self.process.private.is_stopped = true;
        save::<Process>(tx, &self.process).await
    }
}

async fn lost_secret(reader: &mut Reader, process: &Typed<Process>) -> Result<Option<String>> {
    let Some(loan) = process.private.loan.as_ref().filter(|_| !process.phase.is_leaving()) else {
        return Ok(None);
    };
    let mut ids = loan.secret_ids.clone();
    ids.retain(|id| process.spec.secret_environment.values().any(|named| named == id));
    Secret::refusal(reader, &process.address, loan.subject.parse().ok().as_ref(), &ids).await
}

async fn wanted_marks(plane: &Plane, reader: &mut Reader, process: &Typed<Process>) -> Result<Marks> {
    let spec = ProcessSpec { timeout_seconds: None, ..process.spec.clone() };
    let asked = serde_json::to_vec(&(&spec, process.private.generation))?;
    let mut secrets = String::new();
    for id in spec.secret_environment.values() {
        secrets += &Secret::mark(plane, reader, &Secret::address(&process.address.namespace, id)).await?;
    }
    Ok(Marks { spec: format!("{:.32}", plane.vault.digest(&asked)), secrets })
}

async fn order_for(plane: &Plane, reader: &mut Reader, process: &Typed<Process>) -> Result<ProcessOrder> {
    let (namespace, spec) = (&process.address.namespace, process.spec.clone());
    let ProcessSpec { command, environment, working_directory, readiness, restart, .. } = spec;
    let mut order =
        ProcessOrder { command, environment, working_directory, readiness, restart, ..Default::default() };
    order.environment.insert("PULT_MACHINE".into(), spec.machine_id);
    for (name, id) in spec.secret_environment {
        let (value, _) = Secret::open(plane, reader, &Secret::address(namespace, &id)).await?;
        order.secret_environment.0.insert(name, value.expose_secret().into());
    }
    Ok(order)
}

/// Makes moves until none is left, and returns how things then stand. It writes only if there is one.
pub async fn tend(plane: &Plane, address: &Address) -> Result<Option<Survey>> {
    loop {
        let survey = Survey::of(plane, &mut plane.store.read().await?, address).await?;
        if survey.as_ref().and_then(Survey::next_move).is_none() {
            return Ok(survey);
        }
        let mut tx = plane.store.write().await?;
        let Some(mut survey) = Survey::of(plane, &mut tx, address).await? else { return Ok(None) };
        match survey.next_move() {
            Some(Move::Start) => Box::pin(survey.start(plane, &mut tx)).await?,
            Some(Move::Stop) => Box::pin(survey.stop(&mut tx)).await?,
            Some(Move::Note(state)) => {
                survey.process.state = state;
                save::<Process>(&mut tx, &survey.process).await?;
            }
            None => {}
        }
        tx.commit().await?;
    }
}

/// The words are the node's, which must not be able to bloat the record.
fn tidied(state: ProcessState) -> ProcessState {
    let detail = state.detail.map(|text| text.chars().filter(|it| !it.is_control()).take(500).collect());
    ProcessState { detail, ..state }
}

/// What a node says of one of its open units.
pub async fn note_state(tx: &mut Transaction, holder: &str, unit: &str, state: ProcessState) -> Result<()> {
    let Some((namespace, id)) = holder.strip_prefix(HOLDER_PREFIX).and_then(|rest| rest.split_once('/'))
    else {
        return Ok(());
    };
    let found = find::<Process>(tx, &Address::new(Process::ABOUT.collection, namespace, id)).await?;
    let state = tidied(state);
    let Some(mut process) = found.filter(|it| it.private.unit.as_deref() == Some(unit) && it.state != state)
    else {
        return Ok(());
    };
    // Its creation may have given up waiting.
    if state.status == ProcessStatus::Ready && matches!(process.phase, Phase::Creating | Phase::CreateFailed)
    {
        process.phase = Phase::Ready;
    }
    process.state = state;
    save::<Process>(tx, &process).await
}

/// The leader's part: what happens without a command, such as a node that goes away. It never returns.
pub async fn keep(plane: &Arc<Plane>) {
    loop {
        let began = tokio::time::Instant::now();
        // An error has been logged where it arose.
        let _ = Box::pin(tend_all(plane)).await;
        tokio::time::sleep(LOOK.max(began.elapsed() * 4)).await;
    }
}

async fn tend_all(plane: &Plane) -> Result<()> {
    let (filter, mut after) = (Filter::collection(Process::ABOUT.collection), None);
    loop {
        let page = plane.store.read().await?.list(&filter, after.as_ref(), PAGE).await?;
        for record in &page {
            let _ = tend(plane, &record.address).await;
        }
        after = page.get(PAGE - 1).map(|last| last.address.clone());
        if after.is_none() {
            return Ok(());
        }
    }
}
