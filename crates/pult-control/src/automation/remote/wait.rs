//! Holding an operation until a node has seen its process ready, replaced or gone.

use std::collections::HashSet;
use std::time::Duration;

use pult_api::automation::remote::ProcessStatus;
use pult_api::fleet::unit::Outcome;
use pult_api::resource::Phase;
use pult_engine::{StepError, StepResult};
use pult_store::{Address, Subscription, Wake};
use tokio::time::Instant;

use super::Process;
use super::tend::{Survey, holder, tend};
use crate::fleet::units;
use crate::model::programs::Attempt;
use crate::model::{Kind as _, Typed, admission, find, save};

const READY_SECONDS: u32 = 300;
/// A process that exits this often before it is ready will not do better by the timeout.
const MOST_RESTARTS: u32 = 3;
/// A node takes up to 20 s to see a stubborn process gone.
const STOP_PATIENCE: Duration = Duration::from_secs(45);

async fn news(wakes: &mut Subscription, address: &Address) {
    let own = holder(address);
    let is_news = |wake: &Wake| match wake {
        Wake::Units(holder) => *holder == own,
        Wake::Collection(name) => *name == address.collection,
        _ => false,
    };
    wakes.wait(is_news).await;
}

fn standing(survey: &Survey) -> String {
    let (address, state) = (&survey.process.address, &survey.process.state);
    let detail = state.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
    match survey.is_current() || !survey.is_connected {
        true => format!("{address} is {}{detail}", state.status.name()),
        false => format!("{address} is being replaced"),
    }
}

pub async fn await_ready(attempt: &Attempt, process: &Typed<Process>) -> StepResult {
    let (address, seconds) = (&process.address, process.spec.timeout_seconds.unwrap_or(READY_SECONDS));
    let (deadline, mut wakes) =
        (Instant::now() + Duration::from_secs(seconds.into()), attempt.app.store.subscribe());
    let mut reported = String::new();
    loop {
        let survey = Box::pin(tend(&attempt.app, address)).await?;
        let Some(survey) = survey.filter(|it| !it.process.phase.is_leaving()) else {
            return Err(StepError::fail("deleted", format!("{address} was deleted")));
        };
        let (state, message) = (&survey.process.state, standing(&survey));
        let (code, cause) = match (survey.is_current(), state.status, &survey.refusal) {
            (false, _, Some(refusal)) => ("machine_refused", refusal.clone()),
            (true, ProcessStatus::Ready, _) => return Ok(()),
            (true, ProcessStatus::Restarting, _) if state.restarts >= MOST_RESTARTS => {
                ("keeps_exiting", message)
            }
            (true, ..) if survey.open_unit().is_none() && !survey.will_start_again() => {
                let detail = state.detail.as_deref().unwrap_or_default();
                ("not_running", format!("{address} does not run: {detail}"))
            }
            _ if Instant::now() >= deadline => ("not_ready", format!("after {seconds} s, {message}")),
            _ => {
                if message != reported {
                    attempt.report(&message).await?;
                    reported = message;
                }
                news(&mut wakes, address).await;
                continue;
            }
        };
        Box::pin(note_failed_creation(attempt, address)).await?;
        return Err(StepError::fail(code, cause));
    }
}

/// A process that has been ready keeps its phase when a change fails.
async fn note_failed_creation(attempt: &Attempt, address: &Address) -> StepResult {
    let mut tx = attempt.write().await?;
    let found = find::<Process>(&mut tx, address).await?;
    if let Some(mut process) = found.filter(|process| process.phase == Phase::Creating) {
        process.phase = Phase::CreateFailed;
        save::<Process>(&mut tx, &process).await?;
    }
    Ok(tx.commit().await?)
}

/// A change of a secret, or of who may use it, is done once no process runs with what it may no longer have.
pub async fn await_users_of(attempt: &Attempt, secret: &Address) -> StepResult {
    let (plane, mut wakes) = (&attempt.app, attempt.app.store.subscribe());
    let users = admission::users(&mut plane.store.read().await?, secret, &HashSet::new(), usize::MAX).await?;
    for user in users.iter().filter(|user| user.address.collection == Process::ABOUT.collection) {
        let (address, deadline) = (&user.address, Instant::now() + STOP_PATIENCE);
        let has_old_value = |survey: &Survey| survey.open_unit().is_some() && !survey.is_current();
        while let Some(survey) = Box::pin(tend(plane, address)).await?.filter(has_old_value) {
            if survey.refusal.is_some() && !survey.has_lost_secret || Instant::now() >= deadline {
                let cause = survey.refusal.clone().unwrap_or_else(|| standing(&survey));
                return Err(StepError::fail(
                    "not_replaced",
                    format!("{address} may still have the old value: {cause}"),
                ));
            }
            news(&mut wakes, address).await;
        }
    }
    Ok(())
}

/// The stop stands when this fails, so a node that comes back obeys it at once.
pub async fn await_gone(attempt: &Attempt, address: &Address) -> StepResult {
    let (plane, mut wakes) = (&attempt.app, attempt.app.store.subscribe());
    let (deadline, mut has_swept) = (Instant::now() + STOP_PATIENCE, false);
    let unconfirmed = |cause: &str| format!("{address} was not seen to stop: {cause}");
    loop {
        let mut tx = attempt.write().await?;
        let Some(survey) = Survey::of(plane, &mut tx, address).await? else { return Ok(()) };
        let (private, is_open) = (&survey.process.private, survey.open_unit().is_some());
        if private.is_abandoned || !is_open && survey.lost().is_empty() {
            units::forget(&mut tx, &holder(address)).await?;
            return Ok(tx.commit().await?);
        }
        // A sweep that is stopped might not happen.
        if is_open && !private.is_stopped && !has_swept {
            Box::pin(survey.stop(&mut tx)).await?;
            tx.commit().await?;
        } else if !survey.is_connected {
            let cause = format!(
                "the node of machines/{} is not connected; if it is gone for good, use `pult process abandon {}`",
                survey.process.spec.machine_id, address.id
            );
            return Err(StepError::retry("node_away", unconfirmed(&cause)));
        } else if !is_open && !has_swept {
            Box::pin(survey.start(plane, &mut tx)).await?;
            tx.commit().await?;
            has_swept = true;
        } else if let Some(Outcome::Lost { detail }) = survey.outcome() {
            return Err(StepError::fail("stop_unconfirmed", unconfirmed(&format!("{detail:.500}"))));
        } else if Instant::now() >= deadline {
            return Err(StepError::retry("stop_unconfirmed", unconfirmed("its node does not answer")));
        } else {
            drop(tx);
            news(&mut wakes, address).await;
        }
    }
}
