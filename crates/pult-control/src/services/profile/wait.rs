//! Holding an operation until the leader has looked at the profile afresh, and has found it done or failed.

use std::time::Duration;

use pult_engine::{StepError, StepResult};
use pult_store::{Address, Wake};
use tokio::time::Instant;

use super::ClusterProfile;
use super::keeper::SERVICE_UNDERWAY;
use super::state::ProfileStatus;
use crate::model::programs::Attempt;
use crate::model::{Typed, find, save};
use crate::services::verdict::is_deletion;

/// For manifests to become ready, or to go. Services have timeouts of their own.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    Ready,
    Applied,
    Removed,
}

pub async fn await_profile(attempt: &Attempt, profile: &Typed<ClusterProfile>) -> StepResult {
    if is_deletion(attempt, profile.phase) {
        return Ok(());
    }
    wait(attempt, &profile.address, Goal::Ready).await
}

pub async fn await_removal(attempt: &Attempt, profile: &Typed<ClusterProfile>) -> StepResult {
    wait(attempt, &profile.address, Goal::Removed).await
}

/// A secret's new value is confirmed once the cluster has it.
pub async fn await_profiles_using(attempt: &Attempt, secret: &Address) -> StepResult {
    let users = ClusterProfile::using(&mut attempt.app.store.read().await?, secret).await?;
    for profile in &users {
        wait(attempt, profile, Goal::Applied).await?;
    }
    Ok(())
}

async fn wait(attempt: &Attempt, address: &Address, goal: Goal) -> StepResult {
    let gone = || match goal {
        Goal::Ready => Err(StepError::fail("deleted", format!("{address} was deleted"))),
        Goal::Applied | Goal::Removed => Ok(()),
    };
    let mut wakes = attempt.app.store.subscribe();
    let Some(asked) = ask(attempt, address).await? else { return gone() };
    let (mut deadline, mut reported) = (Instant::now() + PATIENCE, String::new());
    loop {
        let found = find::<ClusterProfile>(&mut attempt.app.store.read().await?, address).await?;
        let Some(profile) = found.filter(|it| it.phase.is_leaving() == (goal == Goal::Removed)) else {
            return gone();
        };
        let state = &profile.state;
        if profile.private.answered >= asked && state.status != ProfileStatus::Pending {
            let reason = state.reason.as_deref().unwrap_or_default();
            let message = format!("{}: {}", address.id, state.message.as_deref().unwrap_or_default());
            if reason == SERVICE_UNDERWAY {
                deadline = Instant::now() + PATIENCE;
            }
            match (goal, state.status) {
                (_, ProfileStatus::NoCluster) | (Goal::Ready, ProfileStatus::Ready) => return Ok(()),
                (Goal::Removed, _) if profile.private.objects.is_empty() => return Ok(()),
                (Goal::Removed, ProfileStatus::Blocked | ProfileStatus::Unreachable) => {
                    return Err(StepError::retry(reason, message));
                }
                (Goal::Removed, _) if Instant::now() > deadline => {
                    return Err(StepError::fail("not_removed", message));
                }
                (Goal::Removed, _) => {}
                (_, ProfileStatus::Blocked | ProfileStatus::Unreachable)
                | (Goal::Ready, ProfileStatus::Failed) => {
                    return Err(StepError::fail(reason, message));
                }
                (Goal::Applied, _) => return Ok(()),
                (Goal::Ready, _) if Instant::now() > deadline => {
                    return Err(StepError::fail("not_ready", message));
                }
                (Goal::Ready, _) => {}
            }
            if message != reported {
                attempt.report(&message).await?;
                reported = message;
            }
        }
        wakes.wait(|wake| matches!(wake, Wake::Collection(name) if *name == address.collection)).await;
    }
}

/// So that a verdict from before, such as on a right that has been granted since, does not count.
async fn ask(attempt: &Attempt, address: &Address) -> StepResult<Option<u64>> {
    let mut tx = attempt.write().await?;
    let Some(mut profile) = find::<ClusterProfile>(&mut tx, address).await? else { return Ok(None) };
    profile.private.asked += 1;
    save::<ClusterProfile>(&mut tx, &profile).await?;
    tx.commit().await?;
    Ok(Some(profile.private.asked))
}
