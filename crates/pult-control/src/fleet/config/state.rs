//! A machine's `state.config`, which says only what its node has reported.

use pult_api::fleet::files::{ConfigState, ConfigStatus, DriftReport, FilesOutcome, MOST_FILES, ManagedFile};
use pult_api::fleet::unit::Outcome;
use pult_store::Transaction;

use super::results::result_of;
use crate::error::Result;
use crate::fleet::machines::Machine;
use crate::fleet::tasks;
use crate::fleet::units::{self, Unit};
use crate::model::{find, save};
use crate::plane::Plane;

pub async fn note_drift(tx: &mut Transaction, machine: &str, report: &DriftReport) -> Result<()> {
    let files = report.files.iter().filter(|file| file.path.len() <= 1024).take(MOST_FILES);
    let (drift, unit) = (files.cloned().collect(), format!("{:.100}", report.unit));
    edit(tx, machine, |state| (state.drift, state.drift_since) = (drift, Some(unit))).await
}

/// It may be repeated, and does nothing once a later configure has been confirmed.
pub async fn note_outcome(tx: &mut Transaction, operation: &str, unit: &Unit) -> Result<()> {
    edit(tx, &unit.machine, |state| {
        if state.confirmed_at >= unit.ended_at {
            return;
        }
        let Some(Outcome::Files(FilesOutcome::Applied(files))) = &unit.outcome else {
            let error = result_of(&unit.machine, Some(unit)).error;
            state.error = error.map(|error| error.message).or(state.error.take());
            return;
        };
        let managed = files.iter().take(MOST_FILES).map(|file| ManagedFile {
            path: format!("{:.1024}", file.path),
            rule: format!("{:.63}", file.rule),
            sha256: format!("{:.64}", file.sha256),
            mode: format!("{:04o}", file.mode),
        });
        state.files = managed.collect();
        (state.confirmed_at, state.confirmed_by, state.error) = (unit.ended_at, Some(operation.into()), None);
        // The node may already have reported an edit of these very files.
        if state.drift_since.as_ref() != Some(&unit.id) {
            (state.drift, state.drift_since) = (Vec::new(), Some(unit.id.clone()));
        }
    })
    .await
}

/// For a unit that has just ended after a stop. Its operation may have given up waiting for that.
pub async fn note_late_outcome(plane: &Plane, tx: &mut Transaction, id: &str, holder: &str) -> Result<()> {
    match units::find(plane, tx, id).await? {
        Some(unit) if matches!(unit.outcome, Some(Outcome::Files(_))) => {
            note_outcome(tx, holder, &unit).await
        }
        _ => Ok(()),
    }
}

/// It does nothing once the machine has gone to a later task.
pub async fn note_error(tx: &mut Transaction, operation: &str, machine: &str, message: &str) -> Result<()> {
    if tasks::holders(tx, &[machine]).await?.values().any(|holder| holder != operation) {
        return Ok(());
    }
    let began = pult_engine::load(tx, operation).await?.map(|journal| journal.created_at);
    edit(tx, machine, |state| {
        if state.confirmed_at < began {
            state.error = Some(message.into());
        }
    })
    .await
}

async fn edit(
    tx: &mut Transaction,
    machine: &str,
    change: impl FnOnce(&mut ConfigState) + Send,
) -> Result<()> {
    let Some(mut machine) = find::<Machine>(tx, &Machine::address(machine)).await? else { return Ok(()) };
    let mut state = machine.state.config.clone();
    change(&mut state);
    state.status = match &state {
        ConfigState { error: Some(_), .. } => ConfigStatus::Failed,
        ConfigState { drift, .. } if !drift.is_empty() => ConfigStatus::Drifted,
        ConfigState { confirmed_at: Some(_), .. } => ConfigStatus::Confirmed,
        _ => ConfigStatus::Unconfigured,
    };
    if state == machine.state.config {
        return Ok(());
    }
    machine.state.config = state;
    save::<Machine>(tx, &machine).await
}
