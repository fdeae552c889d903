//! What a unit says about its machine.

use pult_api::fleet::files::{Aftermath, FilesOutcome, MachineResult, ResultStatus};
use pult_api::fleet::unit::Outcome;
use pult_api::operation::Failure;

use crate::fleet::units::{Status, Unit};

/// A node's words go into journals and records, so they are cut to this.
const LONGEST_MESSAGE: usize = 1500;

pub fn result_of(machine: &str, unit: Option<&Unit>) -> MachineResult {
    let mut result = MachineResult {
        machine_id: machine.into(),
        status: ResultStatus::NotStarted,
        changed: Vec::new(),
        error: None,
        output: String::new(),
    };
    let Some(unit) = unit.filter(|unit| unit.status != Status::Queued) else { return result };
    let failure = |code: &str, message: String| {
        Some(Failure::new(&format!("{code:.40}"), format!("{message:.LONGEST_MESSAGE$}")))
    };
    let unknown = |cause: &str| failure("lost", format!("{cause}, so what its files are now is not known"));
    (result.status, result.error) = match &unit.outcome {
        None => (ResultStatus::Running, None),
        Some(Outcome::Withdrawn) => (ResultStatus::NotStarted, None),
        Some(Outcome::Files(FilesOutcome::Applied(files))) => {
            result.changed =
                files.iter().filter(|file| file.is_changed).map(|file| file.path.clone()).collect();
            (ResultStatus::Confirmed, None)
        }
        Some(Outcome::Files(FilesOutcome::Failed(fault, aftermath))) => {
            result.output.clone_from(&fault.output);
            let (status, sequel) = match aftermath {
                Aftermath::Untouched => (ResultStatus::Untouched, "none of its files was replaced".into()),
                Aftermath::Restored => (ResultStatus::Restored, "its old files were restored".into()),
                Aftermath::NotRestored(why) => {
                    (ResultStatus::NotRestored, format!("it may not be as it was: {why}"))
                }
            };
            (status, failure(&fault.code, format!("{}; {sequel}", fault.message)))
        }
        Some(Outcome::Lost { detail }) => (ResultStatus::NotRestored, unknown(detail)),
        Some(_) => (ResultStatus::NotRestored, unknown("its node answered something else")),
    };
    result
}
