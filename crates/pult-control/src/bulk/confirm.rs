//! An execution's operation, which ends when those of all its items have.

use std::time::Duration;

use pult_api::operation::OperationState;
use pult_engine::{Journal, Program, Step, StepError, StepResult};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::error::Error;
use crate::model::programs::Attempt;
use crate::plane::Plane;

const REPORT_EVERY: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub struct Parts {
    pub operations: Vec<String>,
}

pub fn program() -> Program<Plane> {
    Program { name: "bulk", version: 1, steps: vec![Step::new("confirming_items", confirm_items)] }
}

async fn confirm_items(attempt: Attempt) -> StepResult {
    let Parts { operations } = attempt.input()?;
    let (mut failures, mut reported) = (Vec::new(), String::new());
    for (ended, id) in operations.iter().enumerate() {
        let part = loop {
            let part =
                pult_engine::wait_for(&attempt.app.store, id, Instant::now() + REPORT_EVERY, |_| false);
            let part = part.await?.ok_or_else(|| Error::internal("a bulk item's operation is missing"))?;
            if part.state.has_ended() {
                break part;
            }
            let waiting = part.steps.iter().find_map(|step| step.detail.as_deref()).unwrap_or("waiting");
            let detail =
                format!("item {} of {}, {}: {waiting}", ended + 1, operations.len(), part.request.resource);
            if detail != reported {
                attempt.report(&detail).await?;
                reported = detail;
            }
        };
        if part.state != OperationState::Succeeded {
            failures.push(part);
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(failure(&failures, operations.len())) }
}

fn failure(parts: &[Journal], of: usize) -> StepError {
    const NAMED: usize = 10;
    let describe = |part: &Journal| {
        let why = part.error.as_ref().map(|error| error.message.as_str()).unwrap_or_default();
        format!("{} ({}): {why}", part.request.resource, part.id)
    };
    let named: Vec<_> = parts.iter().take(NAMED).map(describe).collect();
    let more = if parts.len() > NAMED { "; and more" } else { "" };
    let message = format!(
        "{} of {of} items were not confirmed, and the others stand: {}{more}",
        parts.len(),
        named.join("; ")
    );
    StepError::fail("items_not_confirmed", message)
}
