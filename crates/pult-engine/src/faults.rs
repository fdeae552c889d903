//! Fault injection around every step. It is compiled out of all but test builds.
//!
//! `FAILPOINTS='agent.publish/verifying_route/before=return(hang)'` names an operation type, a
//! step, and `before` or `after` (for an undo, `before_undo` or `after_undo`). The fault is `fail`,
//! `retry` or `hang`; a step that hangs reports `hanging` as its detail.

use std::sync::Once;

use crate::attempt::Hold;
use crate::journal::Task;
use crate::{StepError, StepResult};

pub(crate) async fn inject(hold: &Hold, moment: &str) -> StepResult {
    if !fail::has_failpoints() {
        return Ok(());
    }
    static READ_ENVIRONMENT: Once = Once::new();
    READ_ENVIRONMENT.call_once(|| std::mem::forget(fail::FailScenario::setup()));
    let suffix = if matches!(hold.task(), Some(Task::Undo(_))) { "_undo" } else { "" };
    let point = format!("{}/{}/{moment}{suffix}", hold.journal.request.type_name, hold.journal.phase());
    match fault_at(&point).as_deref() {
        None => Ok(()),
        Some("retry") => Err(StepError::retry("injected", point)),
        Some("hang") => {
            hold.report("hanging".into()).await?;
            std::future::pending().await
        }
        Some(_) => Err(StepError::fail("injected", point)),
    }
}

fn fault_at(_point: &str) -> Option<String> {
    fail::fail_point!(_point, |fault| fault);
    None
}
