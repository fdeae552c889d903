//! The steps that every kind shares.
//!
//! A command has already put its change into the record and the snapshot. What is left is to see it
//! confirmed, or to take it back.

use std::time::Duration;

use pult_api::resource::{Labels, Phase, VerifiedState};
use pult_api::time::Time;
use pult_engine::{Program, Step, StepError, StepResult};
use pult_store::{Address, Record, Transaction};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{admission, kind_of, put};
use crate::error::{Error, Findings};
use crate::plane::Plane;
use crate::replicas::{self, Demand};

pub type Attempt = pult_engine::Attempt<Plane>;

/// The step that waits for the command's handler to show the secret.
pub const HANDOVER: &str = "handing_over_secret";

pub fn all() -> Vec<Program<Plane>> {
    let mut programs = vec![create(), update(), confirm_only(), withdraw(), issue(), converge()];
    programs.extend(crate::automation::ownership::programs());
    programs
}

pub fn create() -> Program<Plane> {
    Program {
        name: "create",
        version: 1,
        steps: vec![Step::new("confirming", confirm_grant).undone_by(fail_creation)],
    }
}

pub fn update() -> Program<Plane> {
    Program {
        name: "update",
        version: 1,
        steps: vec![Step::new("confirming", confirm_grant).undone_by(restore_previous)],
    }
}

pub fn confirm_only() -> Program<Plane> {
    Program { name: "confirm", version: 1, steps: vec![Step::new("confirming", confirm_grant)] }
}

pub fn converge() -> Program<Plane> {
    Program { name: "converge", version: 1, steps: vec![Step::new("converging", confirm_grant)] }
}

pub fn withdraw() -> Program<Plane> {
    Program {
        name: "withdraw",
        version: 1,
        steps: vec![Step::new("confirming_withdrawal", confirm_withdrawal)],
    }
}

/// Creates a resource whose secret is shown once. If it is not shown, the resource never was.
pub fn issue() -> Program<Plane> {
    let steps = vec![
        Step::new("confirming_secret", confirm_secret).undone_by(discard),
        Step::new(HANDOVER, await_handover),
    ];
    Program { name: "issue", version: 1, steps }
}

#[derive(Serialize, Deserialize)]
pub struct Change {
    /// The revision that the command made. Its undo touches no other.
    pub revision: i64,
}

#[derive(Serialize, Deserialize)]
pub struct Issue {
    /// By then the handler has either shown the secret or died.
    pub deadline: Time,
}

impl Issue {
    pub fn starting_now(plane: &Plane) -> Self {
        Self { deadline: Time::now() + plane.settings.verification_timeout + Duration::from_secs(1) }
    }
}

/// It rests on the record, not in the journal, which may hold no address and no secret.
#[derive(Serialize, Deserialize)]
pub struct Previous {
    spec: Value,
    labels: Labels,
    private: Option<Value>,
}

impl Previous {
    pub fn of(before: &Record, after: &Record) -> Self {
        let private = (before.private != after.private).then(|| before.private.clone());
        Self { spec: before.spec.clone(), labels: before.labels.clone(), private }
    }
}

/// Waits for the replicas, and then lets the record say what they have confirmed.
pub async fn verify(attempt: &Attempt, address: &Address, demand: Demand) -> StepResult {
    Ok(verified(attempt, address, demand).await?.commit().await?)
}

/// The same for the operation's own resource, as the last thing that a step does.
async fn verify_and_finish(attempt: Attempt, demand: Demand) -> StepResult {
    let tx = verified(&attempt, attempt.resource(), demand).await?;
    attempt.finish(tx).await
}

async fn verified(attempt: &Attempt, address: &Address, mut demand: Demand) -> StepResult<Transaction> {
    let kind = kind_of(address)?;
    let record = attempt.app.store.glance(|mut reader| async move { reader.get(address).await }).await?;
    if let Some(record) = record {
        kind.brief(attempt, &record).await?;
        crate::auth::spicedb::confirm(attempt, &record).await?;
    }
    let mut tx = loop {
        let confirmed = replicas::confirm(attempt, address, demand).await?;
        let mut tx = attempt.write().await?;
        // A later change has its own operation, which will speak for it.
        if replicas::last_change(&mut tx, address).await? != confirmed {
            return Ok(tx);
        }
        // The entry also holds what an open withdrawal took away, and a grant's wait does not prove that.
        let open = tx.open_operations(address).await?;
        let is_withdrawing =
            open.iter().any(|row| pult_engine::parse(row).is_ok_and(|other| other.is_irrevocable()));
        if matches!(demand, Demand::Withdrawal) || !is_withdrawing {
            break tx;
        }
        demand = Demand::Withdrawal;
    };
    let Some(before) = tx.get(address).await? else { return Ok(tx) };
    let mut after = before.clone();
    if kind.about().verified {
        let facts = kind.facts(&after)?;
        after.verified_state = Some(match (facts.is_enabled, facts.is_degraded) {
            (false, _) => VerifiedState::Disabled,
            (true, true) => VerifiedState::Degraded,
            (true, false) => VerifiedState::Enabled,
        });
    }
    // What has a secret is ready only once the secret has been handed over.
    let has_secret = matches!(kind.about().creation, super::Creation::WithSecret(_));
    if after.phase == Phase::Creating && !has_secret && !kind.about().observed {
        after.phase = Phase::Ready;
    }
    // A replaced credential is kept no longer than its undo needs it.
    if attempt.input::<Change>().is_ok_and(|change| change.revision == after.revision) {
        after.previous = None;
    }
    if after != before {
        put(&mut tx, after).await?;
    }
    Ok(tx)
}

pub async fn confirm_grant(attempt: Attempt) -> StepResult {
    verify_and_finish(attempt, Demand::grant()).await
}

pub async fn confirm_withdrawal(attempt: Attempt) -> StepResult {
    verify_and_finish(attempt, Demand::Withdrawal).await
}

pub async fn confirm_secret(attempt: Attempt) -> StepResult {
    let Issue { deadline } = attempt.input()?;
    verify_and_finish(attempt, Demand::Grant { deadline }).await
}

pub async fn await_handover(attempt: Attempt) -> StepResult {
    let Issue { deadline } = attempt.input()?;
    tokio::time::sleep(deadline.since(Time::now())).await;
    Err(StepError::fail(
        "secret_not_handed_over",
        "the request ended before the secret could be shown, so nobody holds it",
    ))
}

/// Nobody holds the secret, so there is no withdrawal to wait for.
async fn discard(attempt: Attempt) -> StepResult {
    let mut tx = attempt.write().await?;
    if let Some(record) = tx.get(attempt.resource()).await?.filter(|record| record.phase == Phase::Creating) {
        put(&mut tx, Record { phase: Phase::CreateFailed, ..record }).await?;
        if tx.children(attempt.resource()).await?.is_empty() {
            tx.remove(attempt.resource()).await?;
        }
    }
    Ok(tx.commit().await?)
}

/// For an undo that comes too late. It must not say "undone" of a change that is in force.
fn left_standing(record: &Record) -> StepResult {
    if !kind_of(&record.address)?.facts(record)?.is_enabled {
        return Ok(());
    }
    Err(StepError::fail("superseded", format!("the change stands, as part of revision {}", record.revision)))
}

async fn fail_creation(attempt: Attempt) -> StepResult {
    let Change { revision } = attempt.input()?;
    let mut tx = attempt.write().await?;
    let Some(record) = tx.get(attempt.resource()).await? else { return Ok(()) };
    if record.revision != revision {
        return left_standing(&record);
    }
    put(&mut tx, Record { phase: Phase::CreateFailed, ..record }).await?;
    tx.commit().await?;
    confirm_withdrawal(attempt).await
}

async fn restore_previous(attempt: Attempt) -> StepResult {
    let Change { revision } = attempt.input()?;
    // It takes the place of what was restored, and tells a second try that the first got this far.
    let mark = Some(Value::from(attempt.operation_id()));
    let mut tx = attempt.write().await?;
    let Some(current) = tx.get(attempt.resource()).await? else { return Ok(()) };
    if current.previous != mark {
        let Some(previous) = current.previous.as_ref().filter(|_| current.revision == revision) else {
            return left_standing(&current);
        };
        let Previous { spec, labels, private } = Previous::deserialize(previous).map_err(Error::from)?;
        let private = private.unwrap_or_else(|| current.private.clone());
        let restored =
            Record { spec, labels, private, revision: revision + 1, previous: mark, ..current.clone() };
        admission::admit(&mut tx, &restored, Some(&current), Findings::default()).await?;
        put(&mut tx, restored).await?;
    }
    tx.commit().await?;
    confirm_withdrawal(attempt).await
}
