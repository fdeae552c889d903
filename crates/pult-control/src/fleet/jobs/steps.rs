//! A job's task: one step that sends units and gathers their outcomes, and its undo, which stops them.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use pult_api::fleet::run::{JobResult, JobState, JobStatus, ResultStatus};
use pult_api::fleet::unit::Order;
use pult_api::resource::Phase;
use pult_api::time::Time;
use pult_engine::{Program, Step, StepError, StepResult};
use pult_store::{Address, Reader, Wake};
use tokio::time::{Instant, sleep};

use super::progress::{self, Move, Presence, Rules, Sight};
use super::{Job, unit_id};
use crate::error::Result;
use crate::fleet::machines::{self, Machine};
use crate::fleet::units::{self, NewUnit};
use crate::model::programs::Attempt;
use crate::model::{Kind as _, Typed, fetch, find, save};
use crate::plane::Plane;

const STORE_PAUSE: Duration = Duration::from_secs(1);

pub fn program() -> Program<Plane> {
    Program { name: "job", version: 1, steps: vec![Step::new("running", run).undone_by(stop)] }
}

async fn run(attempt: Attempt) -> StepResult {
    let job = Driver::new(&attempt).drive().await?;
    match job.state.status {
        JobStatus::Succeeded => Ok(()),
        _ => {
            Err(StepError::fail("job_failed", blame(&job.state, |status| status != ResultStatus::Succeeded)))
        }
    }
}

async fn stop(attempt: Attempt) -> StepResult {
    let mut tx = attempt.write().await?;
    let Some(mut job) = find::<Job>(&mut tx, attempt.resource()).await? else { return Ok(()) };
    if !job.state.status.has_ended() {
        (job.state.status, job.private.is_cancelled) = (JobStatus::Cancelling, true);
        save::<Job>(&mut tx, &job).await?;
        for (index, _) in
            job.state.results.iter().enumerate().filter(|(_, result)| !result.status.has_ended())
        {
            units::stop(&mut tx, &unit_id(&job.state, index)).await?;
        }
    }
    tx.commit().await?;
    let job = Driver::new(&attempt).drive().await?;
    if job.private.is_cancelled && job.state.status == JobStatus::Failed {
        return Err(StepError::fail(
            "stop_unconfirmed",
            blame(&job.state, |status| status == ResultStatus::Lost),
        ));
    }
    Ok(())
}

/// For a deletion, which has cancelled the job's task.
pub async fn clear(attempt: &Attempt, job: &Typed<Job>) -> StepResult {
    let (store, task) = (&attempt.app.store, &job.state.operation_id);
    let mut wakes = store.subscribe();
    loop {
        let journal = pult_engine::load(&mut store.read().await?, task).await?;
        if journal.is_none_or(|journal| journal.state.has_ended()) {
            break;
        }
        wakes.wait(|wake| matches!(wake, Wake::Operation(id) if id == task)).await;
    }
    let mut tx = attempt.write().await?;
    units::forget(&mut tx, task).await?;
    Ok(tx.commit().await?)
}

/// The summary, and the first few machines that went wrong.
fn blame(state: &JobState, is_wrong: fn(ResultStatus) -> bool) -> String {
    let name = |result: &JobResult| match (result.exit_code, result.status, &result.detail) {
        (Some(code), ..) => format!("{} exited with {code}", result.machine_id),
        (_, ResultStatus::Refused, Some(detail)) => detail.clone(),
        (_, status, _) => format!("{}: {}", result.machine_id, status.name().replace('_', " ")),
    };
    let named: Vec<_> = state.results.iter().filter(|it| is_wrong(it.status)).take(3).map(name).collect();
    format!("{} ({})", state.summary, named.join("; "))
}

struct Driver<'a> {
    attempt: &'a Attempt,
    /// It is not stored, so that the control plane's own downtime does not count against a node.
    away_since: HashMap<usize, Time>,
}

/// The job as it should be stored, and what to do along with that.
struct Look {
    job: Typed<Job>,
    is_changed: bool,
    moves: Vec<Move>,
    machines: HashMap<usize, Typed<Machine>>,
}

impl<'a> Driver<'a> {
    fn new(attempt: &'a Attempt) -> Self {
        Self { attempt, away_since: HashMap::new() }
    }

    /// Returns the job once it has ended.
    async fn drive(mut self) -> StepResult<Typed<Job>> {
        let (mut wakes, task) = (self.attempt.app.store.subscribe(), self.attempt.operation_id());
        loop {
            let start = Instant::now();
            match Box::pin(self.round()).await {
                Ok(job) if job.state.status.has_ended() => return Ok(job),
                // A large job rests in proportion, and so takes many outcomes in one round.
                Ok(_) => sleep(start.elapsed().min(STORE_PAUSE)).await,
                // A long job must not use up its tries on the database's outages.
                Err(StepError::Retry(_)) => sleep(STORE_PAUSE).await,
                Err(error) => return Err(error),
            }
            let awaits_nodes = !self.away_since.is_empty();
            wakes
                .wait(|wake| match wake {
                    Wake::Units(holder) => holder == task,
                    Wake::Collection(name) => awaits_nodes && name == Machine::ABOUT.collection,
                    _ => false,
                })
                .await;
        }
    }

    async fn round(&mut self) -> StepResult<Typed<Job>> {
        let (attempt, plane) = (self.attempt, &self.attempt.app);
        let Look { mut job, is_changed, moves, machines } = self.look(&mut plane.store.read().await?).await?;
        if !is_changed && moves.is_empty() {
            return Ok(job);
        }
        // Only this task changes the job's state. A deletion cancels the task, and changes the rest.
        let mut tx = attempt.write().await?;
        job = Typed::<Job> { state: job.state, ..fetch::<Job>(&mut tx, &job.address).await? };
        if job.phase == Phase::Creating && job.state.status.has_ended() {
            job.phase =
                if job.state.status == JobStatus::Succeeded { Phase::Ready } else { Phase::CreateFailed };
        }
        save::<Job>(&mut tx, &job).await?;
        for planned in moves {
            match planned {
                Move::Stop(index) => units::stop(&mut tx, &unit_id(&job.state, index)).await?,
                Move::Send(index) => {
                    let machine = &machines[&index];
                    let unit = NewUnit {
                        id: unit_id(&job.state, index),
                        machine: machine.address.id.clone(),
                        holder: attempt.operation_id().into(),
                        order: Order::Run(job.spec.order(&job.address.id, machine)),
                    };
                    units::send(plane, &mut tx, unit).await?;
                }
            }
        }
        tx.commit().await?;
        Ok(job)
    }

    async fn look(&mut self, reader: &mut Reader) -> Result<Look> {
        let (attempt, now) = (self.attempt, Time::now());
        let mut job = fetch::<Job>(reader, attempt.resource()).await?;
        let rules = rules(&job, reader.snapshot_head().await?.epoch);
        let units = units::of_holder(&attempt.app, reader, attempt.operation_id()).await?;
        // The first look takes in every machine, so that refusals are known before anything runs.
        let mut wanted = if units.is_empty() { usize::MAX } else { rules.parallelism };
        let units: HashMap<_, _> = units.iter().map(|unit| (unit.machine.as_str(), unit)).collect();
        let (mut sights, mut machines, mut away_since) = (BTreeMap::new(), HashMap::new(), HashMap::new());
        for (index, result) in job.state.results.iter().enumerate().filter(|(_, it)| !it.status.has_ended()) {
            let unit = units.get(result.machine_id.as_str()).copied();
            let mut sight = Sight { unit, presence: Presence::NotLookedAt, refusal: None };
            if unit.map_or(wanted > 0, |unit| unit.outcome.is_none()) {
                let address = Address::new(Machine::ABOUT.collection, "", &result.machine_id);
                let machine = find::<Machine>(reader, &address).await?;
                sight.presence = Presence::Deleted;
                if let Some(machine) = machine.filter(|machine| machine.phase != Phase::Deleting) {
                    sight.refusal = machines::refusal(&machine, &job.spec.needs);
                    sight.presence = if machines::is_connected(&machine) {
                        wanted -= usize::from(unit.is_none() && sight.refusal.is_none());
                        Presence::Connected
                    } else {
                        let since = self.away_since.get(&index).copied().unwrap_or(now);
                        away_since.insert(index, since);
                        Presence::AwaySince(since)
                    };
                    machines.insert(index, machine);
                }
            }
            sights.insert(index, sight);
        }
        self.away_since = away_since;

        let before = job.state.clone();
        let moves = progress::advance(&mut job.state.results, &sights, &rules, now);
        settle(&mut job.state, rules.is_cancelled, now);
        Ok(Look { is_changed: job.state != before, job, moves, machines })
    }
}

fn rules(job: &Typed<Job>, epoch: u64) -> Rules {
    let count = |limit: Option<u32>| limit.map_or(usize::MAX, |limit| limit as usize);
    Rules {
        timeout: Duration::from_secs(job.spec.timeout_seconds.into()),
        connect_timeout: Duration::from_secs(job.spec.connect_timeout_seconds.into()),
        parallelism: count(job.spec.parallelism),
        max_failures: count(job.spec.max_failures),
        is_cancelled: job.private.is_cancelled,
        is_restored: job.private.epoch != epoch,
    }
}

fn settle(state: &mut JobState, is_cancelled: bool, now: Time) {
    state.summary = progress::summary(&state.results);
    let all = |holds: fn(ResultStatus) -> bool| state.results.iter().all(|result| holds(result.status));
    if state.status.has_ended() || !all(ResultStatus::has_ended) {
        return;
    }
    state.status = match is_cancelled {
        true if all(|status| status != ResultStatus::Lost) => JobStatus::Cancelled,
        false if all(|status| status == ResultStatus::Succeeded) => JobStatus::Succeeded,
        _ => JobStatus::Failed,
    };
    state.ended_at = Some(now);
}
