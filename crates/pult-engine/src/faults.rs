//! Fault injection around every step. It is compiled out of all but test builds.
//!
//! `FAILPOINTS='agent.publish/verifying_route/before=return(hang)'` names an operation type, a
//! step, and `before` or `after` (for an undo, `before_undo` or `after_undo`; `by_handler` where a
//! handler completes the step). The fault is `fail`,
//! `retry` or `hang`; a step that hangs reports `hanging` as its detail.

use std::sync::Once;

use pult_store::Store;

use crate::journal::Task;
use crate::{Journal, StepError, StepResult, load, save};

pub async fn inject_fault(store: &Store, journal: &Journal, moment: &str) -> StepResult {
    if !fail::has_failpoints() {
        return Ok(());
    }
    static READ_ENVIRONMENT: Once = Once::new();
    READ_ENVIRONMENT.call_once(|| std::mem::forget(fail::FailScenario::setup()));
    let point = point(journal, moment);
    match fault_at(&point).as_deref() {
        None => Ok(()),
        Some("retry") => Err(StepError::retry("injected", point)),
        Some("hang") => hang(store, &journal.id).await,
        Some(_) => Err(StepError::fail("injected", point)),
    }
}

/// Whether a fault is to come between the step's work and the record of its success.
pub(crate) fn has_fault_after(journal: &Journal) -> bool {
    fail::has_failpoints() && fail::list().iter().any(|(name, _)| *name == point(journal, "after"))
}

fn point(journal: &Journal, moment: &str) -> String {
    let suffix = if matches!(journal.task(), Some(Task::Undo(_))) { "_undo" } else { "" };
    format!("{}/{}/{moment}{suffix}", journal.request.type_name, journal.phase())
}

fn fault_at(_point: &str) -> Option<String> {
    fail::fail_point!(_point, |fault| fault);
    None
}

async fn hang(store: &Store, id: &str) -> StepResult {
    let mut tx = store.write().await?;
    if let Some(mut journal) = load(&mut tx, id).await? {
        journal.report("hanging".into());
        save(&mut tx, &journal).await?;
    }
    tx.commit().await?;
    std::future::pending().await
}
