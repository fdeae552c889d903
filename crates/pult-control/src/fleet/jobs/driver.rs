//! Looks at a job's units and machines round after round, and stores what follows from that.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use pult_api::fleet::run::{JobState, JobStatus, ResultStatus};
use pult_api::fleet::unit::Order;
use pult_api::resource::Phase;
use pult_api::time::Time;
use pult_engine::{StepError, StepResult};
use pult_store::{Address, Reader, Wake};
use tokio::time::{Instant, sleep};

use super::progress::{self, Move, Presence, Rules, Sight};
use super::{Job, unit_id};
use crate::automation::events;
use crate::clock::adjusted;
use crate::error::Result;
use crate::fleet::machines::{self, Machine};
use crate::fleet::units::{self, NewUnit};
use crate::model::programs::Attempt;
use crate::model::{Kind as _, Typed, fetch, find, save};

const STORE_PAUSE: Duration = Duration::from_secs(1);
const BATCH_UNITS: usize = 128;
const BATCH_BYTES: usize = 8 << 20;
/// Units are the durable progress. So a large job's record is saved only now and then: a second apart for this many machines.
const MACHINES_PER_SECOND: usize = 200;

pub struct Driver<'a> {
    attempt: &'a Attempt,
    /// They are not stored, so that the control plane's own downtime does not count against a node.
    presences: HashMap<usize, Presence>,
    /// It may be ahead of the record's.
    state: Option<JobState>,
    saved: Option<Instant>,
}

/// The job as it should be stored, and what to do along with that.
struct Look {
    job: Typed<Job>,
    is_changed: bool,
    moves: Vec<Move>,
    machines: HashMap<usize, Typed<Machine>>,
}

impl<'a> Driver<'a> {
    pub fn new(attempt: &'a Attempt) -> Self {
        Self { attempt, presences: HashMap::new(), state: None, saved: None }
    }

    /// Returns the job once it has ended.
    pub async fn drive(mut self) -> StepResult<Typed<Job>> {
        let (mut wakes, task) = (self.attempt.app.store.subscribe(), self.attempt.operation_id());
        loop {
            let start = Instant::now();
            match Box::pin(self.round()).await {
                Ok((job, _)) if job.state.status.has_ended() => return Ok(job),
                // More machines may be ready for their units.
                Ok((_, sent)) if sent > 0 => continue,
                // A large job rests in proportion, and so takes many outcomes in one round.
                Ok(_) => sleep(start.elapsed().min(STORE_PAUSE)).await,
                // A long job must not use up its tries on the database's outages.
                Err(StepError::Retry(_)) => sleep(STORE_PAUSE).await,
                Err(error) => return Err(error),
            }
            let awaits_nodes = self.presences.values().any(|it| matches!(it, Presence::AwaySince(_)));
            wakes
                .wait(|wake| match wake {
                    Wake::Units(holder) => holder == task,
                    Wake::Collection(name) => awaits_nodes && name == Machine::ABOUT.collection,
                    _ => false,
                })
                .await;
        }
    }

    /// Also says how many units it has sent.
    async fn round(&mut self) -> StepResult<(Typed<Job>, usize)> {
        let (attempt, plane) = (self.attempt, &self.attempt.app);
        let Look { mut job, is_changed, moves, machines } = self.look(&mut plane.store.read().await?).await?;
        let sent = moves.iter().filter(|planned| matches!(planned, Move::Send(_))).count();
        let pause = Duration::from_secs((job.state.results.len() / MACHINES_PER_SECOND) as u64);
        let is_urgent = job.state.status.has_ended() || sent < moves.len();
        let saves = is_changed && (is_urgent || self.saved.is_none_or(|saved| saved.elapsed() >= pause));
        if !saves && moves.is_empty() {
            self.state = Some(job.state.clone());
            return Ok((job, 0));
        }
        // Whatever else changes the job's state also cancels this step.
        let mut tx = attempt.write().await?;
        if saves {
            job = Typed::<Job> { state: job.state, ..fetch::<Job>(&mut tx, &job.address).await? };
            if job.phase == Phase::Creating && job.state.status.has_ended() {
                let has_succeeded = job.state.status == JobStatus::Succeeded;
                job.phase = if has_succeeded { Phase::Ready } else { Phase::CreateFailed };
            }
            save::<Job>(&mut tx, &job).await?;
            if job.state.status.has_ended() {
                let id = Some(format!("job.ended:{}", job.state.operation_id));
                let details = serde_json::json!({"outcome": job.state.status.name()});
                Box::pin(events::emit_once(&mut tx, id, "job.ended", &job.address, details)).await?;
            }
        }
        for planned in moves {
            match planned {
                Move::Stop(index) => units::stop(&mut tx, &unit_id(&job.state, index)).await?,
                Move::Send(index) => {
                    let machine = &machines[&index];
                    let unit = NewUnit {
                        id: unit_id(&job.state, index),
                        machine: machine.address.id.clone(),
                        holder: attempt.operation_id().into(),
                        order: Order::Run(job.spec.order(&job.address.id, &job.private.content, machine)),
                    };
                    units::send(plane, &mut tx, unit).await?;
                }
            }
        }
        tx.commit().await?;
        self.state = Some(job.state.clone());
        self.saved = saves.then(Instant::now).or(self.saved);
        Ok((job, sent))
    }

    async fn look(&mut self, reader: &mut Reader) -> Result<Look> {
        let (attempt, now) = (self.attempt, Time::now());
        let mut job = fetch::<Job>(reader, attempt.resource()).await?;
        let rules = rules(&job, reader.snapshot_head().await?.epoch)?;
        let stored = job.state.clone();
        job.state = self.state.clone().unwrap_or(job.state);
        let mut units = units::of_holder(&attempt.app, reader, attempt.operation_id()).await?;
        // A jump of the clock must not make a node look late.
        for unit in units.iter_mut().filter(|unit| unit.outcome.is_none()) {
            unit.started_at = unit.started_at.map(adjusted);
        }
        // The first look takes in every machine, so that refusals are known before anything runs.
        let mut wanted = if units.is_empty() { usize::MAX } else { rules.parallelism.min(rules.batch) };
        let units: HashMap<_, _> = units.iter().map(|unit| (unit.machine.as_str(), unit)).collect();
        let (mut sights, mut machines, mut presences) = (BTreeMap::new(), HashMap::new(), HashMap::new());
        for (index, result) in job.state.results.iter().enumerate().filter(|(_, it)| !it.status.has_ended()) {
            let unit = units.get(result.machine_id.as_str()).copied();
            let mut sight = Sight { unit, presence: Presence::NotLookedAt, refusal: None };
            if unit.map_or(wanted > 0, |unit| unit.outcome.is_none()) {
                let address = Address::new(Machine::ABOUT.collection, "", &result.machine_id);
                let machine = find::<Machine>(reader, &address).await?;
                sight.presence = Presence::Deleted;
                if let Some(machine) = machine.filter(|machine| !machine.phase.is_leaving()) {
                    sight.refusal = machines::refusal(&machine, &job.spec.needs);
                    let is_connected = machines::is_connected(&machine);
                    let presence = match (self.presences.get(&index), is_connected) {
                        (Some(&same @ Presence::AwaySince(_)), false) => same,
                        (Some(&same @ Presence::ConnectedSince(_)), true) if unit.is_some() => same,
                        (_, true) => Presence::ConnectedSince(now),
                        (_, false) => Presence::AwaySince(now),
                    };
                    wanted -= usize::from(is_connected && unit.is_none() && sight.refusal.is_none());
                    presences.insert(index, presence);
                    sight.presence = match presence {
                        Presence::AwaySince(since) => Presence::AwaySince(adjusted(since)),
                        Presence::ConnectedSince(since) => Presence::ConnectedSince(adjusted(since)),
                        other => other,
                    };
                    machines.insert(index, machine);
                }
            }
            sights.insert(index, sight);
        }
        self.presences = presences;

        let moves = progress::advance(&mut job.state.results, &sights, &rules, now);
        settle(&mut job.state, rules.is_cancelled, now);
        Ok(Look { is_changed: job.state != stored, job, moves, machines })
    }
}

fn rules(job: &Typed<Job>, epoch: u64) -> Result<Rules> {
    let count = |limit: Option<u32>| limit.map_or(usize::MAX, |limit| limit as usize);
    Ok(Rules {
        batch: (BATCH_BYTES / serde_json::to_vec(&job.spec)?.len()).clamp(1, BATCH_UNITS),
        timeout: Duration::from_secs(job.spec.timeout_seconds.into()),
        connect_timeout: Duration::from_secs(job.spec.connect_timeout_seconds.into()),
        parallelism: count(job.spec.parallelism),
        max_failures: count(job.spec.max_failures),
        is_cancelled: job.private.is_cancelled,
        is_restored: job.private.epoch != epoch,
    })
}

fn settle(state: &mut JobState, is_cancelled: bool, now: Time) {
    state.summary = progress::summary(&state.results);
    let all = |holds: fn(ResultStatus) -> bool| state.results.iter().all(|result| holds(result.status));
    if state.status.has_ended() || !all(ResultStatus::has_ended) {
        return;
    }
    state.status = match is_cancelled {
        // A cancel may come too late.
        _ if all(|status| status == ResultStatus::Succeeded) => JobStatus::Succeeded,
        true if all(|status| status != ResultStatus::Lost) => JobStatus::Cancelled,

        _ => JobStatus::Failed,
    };
    state.ended_at = Some(now);
}
