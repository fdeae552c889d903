//! An activity: the pipeline's binary, run as a job's command is, with its call and its result in files.

use std::fs::{self, File};
use std::io::{self, Read as _, Write as _};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::Path;

use pult_api::automation::remote::{
    ActivityOrder, ActivityOutcome, ActivityResult, CALL_FILE, MACHINE_ROLE, MOST_RESULT_BYTES, RESULT_FILE,
    RESULT_UNWRITTEN, ROLE,
};
use pult_api::fleet::run::{RunOrder, RunOutcome};
use pult_api::fleet::unit::Outcome;

use crate::mask::Mask;
use crate::run::{self, processes};
use crate::{Work, output};

pub async fn perform(order: &ActivityOrder, work: &Work, mask: &Mask) -> Outcome {
    let (call, result) = (work.folder.join("call.json"), work.folder.join("result.json"));
    if !work.is_resumed {
        match prepare(order, work, &call).await {
            Ok(()) => {}
            Err(_) if work.stop.is_cancelled() => return Outcome::Withdrawn,
            Err(error) => {
                return Outcome::Activity(ActivityOutcome::NotStarted { detail: error.to_string() });
            }
        }
    }
    let environment = [
        (ROLE, MACHINE_ROLE.to_owned()),
        (CALL_FILE, call.display().to_string()),
        (RESULT_FILE, result.display().to_string()),
        ("PULT_MACHINE", order.call.machine_id.clone()),
    ];
    let command = RunOrder {
        environment: environment.map(|(name, value)| (name.into(), value)).into(),
        timeout_seconds: order.timeout_seconds,
        ..RunOrder::command([work.blob(&order.binary).display().to_string()])
    };
    let ran = run::perform(&command, work).await;
    // The unit's folder goes later, whatever comes of this.
    let _ = fs::remove_file(&call);
    // A daemon that has left the process group is found by its mark.
    let ended = processes::end(&work.id, None).await;
    if let Err(error) = &ended {
        let output = File::options().append(true).open(work.output_file());
        let _ = output
            .and_then(|mut file| writeln!(file, "pult: the activity has left processes behind: {error}"));
    }
    // A function that has returned must not run again, whatever became of its process afterwards.
    let outcome = match (read_result(&result, mask), ran) {
        (Some(outcome), _) => outcome,
        (None, Outcome::Run(RunOutcome::Exited { code })) if code == i32::from(RESULT_UNWRITTEN) => {
            unwritten()
        }
        (None, Outcome::Run(RunOutcome::Exited { code })) => crash(code, work, mask),
        (None, Outcome::Run(RunOutcome::TimedOut)) => ActivityOutcome::TimedOut,
        (None, Outcome::Run(RunOutcome::Stopped)) => ActivityOutcome::Stopped,
        (None, Outcome::Run(RunOutcome::NotStarted { detail })) => ActivityOutcome::NotStarted { detail },
        // Only here is it known that nothing of it runs, and that it left no result.
        (None, Outcome::Lost { detail }) if ended.is_ok() => {
            ActivityOutcome::Failed { message: detail, is_retryable: true }
        }
        (None, other) => return other,
    };
    Outcome::Activity(match outcome {
        // Another try would run beside what is left of this one.
        ActivityOutcome::Failed { message, .. } if ended.is_err() => unusable(message),
        other => other,
    })
}

const fn unusable(message: String) -> ActivityOutcome {
    ActivityOutcome::Failed { message, is_retryable: false }
}

fn unwritten() -> ActivityOutcome {
    unusable("the activity ran, and its result could not be written; the machine's disk may be full".into())
}

async fn prepare(order: &ActivityOrder, work: &Work, call: &Path) -> io::Result<()> {
    work.fetch(&order.binary).await?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(call)?;
    file.write_all(&serde_json::to_vec(&order.call)?)
}

/// None if the binary has not begun to write it.
fn read_result(file: &Path, mask: &Mask) -> Option<ActivityOutcome> {
    // Opening a pipe would wait for ever.
    file.is_file().then_some(())?;
    let mut json = Vec::new();
    File::open(file).ok()?.take(MOST_RESULT_BYTES + 1).read_to_end(&mut json).ok()?;
    if json.len() as u64 > MOST_RESULT_BYTES {
        let limit = MOST_RESULT_BYTES >> 20;
        return Some(unusable(format!(
            "the activity ran, and its result takes more than {limit} MiB as JSON"
        )));
    }
    match serde_json::from_slice(&json) {
        Ok(ActivityResult::Completed { value }) => {
            Some(ActivityOutcome::Completed { value: mask.value(value) })
        }
        Ok(ActivityResult::Failed { message, is_retryable }) => {
            Some(ActivityOutcome::Failed { message: mask.text(&message), is_retryable })
        }
        Err(error) if error.is_eof() => Some(unwritten()),
        // The parser's own words may quote the result.
        Err(error) => Some(unusable(format!(
            "the activity ran, and its result cannot be read at line {}, column {}",
            error.line(),
            error.column()
        ))),
    }
}

fn crash(code: i32, work: &Work, mask: &Mask) -> ActivityOutcome {
    let mut message = format!("the pipeline's binary exited with {code} and left no result");
    if let Some(line) = output::last_line(&work.output_file(), mask) {
        message += &format!(": {line}");
    }
    // A shell's codes for a program that cannot be loaded.
    if matches!(code, 126 | 127) {
        let machine = std::env::consts::ARCH;
        message +=
            &format!("; it must be built for this machine ({machine} Linux), and find its libraries there");
    }
    ActivityOutcome::Failed { message, is_retryable: true }
}
