//! An activity's tries on one machine. It does no I/O.

use std::time::Duration;

use pult_api::automation::remote::ActivityOutcome;
use pult_api::automation::run::{MachineStep, Retry, StepStatus};
use pult_api::fleet::unit::Outcome;
use pult_api::time::Time;
use serde::{Deserialize, Serialize};

use super::brief;

const LONGEST_DELAY: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Try {
    /// The next one is sent then.
    Due(Time),
    /// Its unit is out. Of its output, the log has the first `copied` of the `seen` bytes.
    Sent {
        copied: u64,
        seen: u64,
    },
    Over,
}

pub fn fail(machine: &mut MachineStep, error: &str) -> Try {
    (machine.status, machine.error) = (StepStatus::Failed, Some(brief(error)));
    Try::Over
}

/// Takes in how the latest try ended. There is no `retry` once the run is ending.
pub fn conclude(machine: &mut MachineStep, outcome: Outcome, retry: Option<Retry>, now: Time) -> Try {
    let (error, is_retryable) = match outcome {
        Outcome::Activity(ActivityOutcome::Completed { value }) => {
            (machine.status, machine.result) = (StepStatus::Succeeded, value);
            return Try::Over;
        }
        Outcome::Activity(ActivityOutcome::Stopped) | Outcome::Withdrawn if retry.is_none() => {
            machine.status = StepStatus::Cancelled;
            return Try::Over;
        }
        Outcome::Activity(ActivityOutcome::Failed { message, is_retryable }) => (message, is_retryable),
        Outcome::Activity(ActivityOutcome::TimedOut) => ("its time ran out".into(), true),
        Outcome::Activity(ActivityOutcome::Stopped) => ("it was stopped".into(), true),
        Outcome::Activity(ActivityOutcome::NotStarted { detail }) => {
            (format!("it could not start: {detail}"), true)
        }
        Outcome::Withdrawn => ("the machine's node did not connect, so nothing was sent".into(), true),
        // It may have completed, or may still run.
        Outcome::Lost { detail } => (format!("how it ended is not known: {detail}"), false),
        _ => ("the node answered for other work".into(), false),
    };
    match retry.filter(|retry| is_retryable && machine.attempts < retry.attempts) {
        Some(retry) => {
            machine.error = Some(brief(&error));
            let first = Duration::from_millis(retry.delay_milliseconds.into());
            Try::Due(now + (first * (1 << machine.attempts.saturating_sub(1).min(20))).min(LONGEST_DELAY))
        }
        None => fail(machine, &error),
    }
}

/// The step's status and error, once every machine has ended.
pub fn sum_up(machines: &[MachineStep]) -> Option<(StepStatus, Option<String>)> {
    let count = |status| machines.iter().filter(|machine| machine.status == status).count();
    if count(StepStatus::Running) > 0 {
        return None;
    }
    let Some(first) = machines.iter().find(|machine| machine.status == StepStatus::Failed) else {
        return Some((
            if count(StepStatus::Cancelled) > 0 { StepStatus::Cancelled } else { StepStatus::Succeeded },
            None,
        ));
    };
    let share = match machines.len() {
        1 => String::new(),
        all => format!("{} of {all} machines failed; ", count(StepStatus::Failed)),
    };
    let error = first.error.as_deref().unwrap_or_default();
    Some((StepStatus::Failed, Some(format!("{share}on {}: {error}", first.machine_id))))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn outcome(choice: u8) -> Outcome {
        let failure = |is_retryable| ActivityOutcome::Failed { message: "no".into(), is_retryable };
        match choice {
            0 => Outcome::Activity(ActivityOutcome::Completed { value: 7.into() }),
            1 => Outcome::Activity(failure(false)),
            2 => Outcome::lost("gone"),
            3 => Outcome::Activity(failure(true)),
            4 => Outcome::Activity(ActivityOutcome::TimedOut),
            _ => Outcome::Withdrawn,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn tries_end_at_a_completion_a_final_failure_or_the_limit(
            choices in prop::collection::vec(prop_oneof![1 => 0..3u8, 20 => 3..6u8], 100),
            attempts in 1..=100u32,
            delay_milliseconds: u32,
        ) {
            let (mut machine, now, mut last) = (MachineStep::default(), Time::now(), Duration::ZERO);
            for &choice in &choices {
                machine.attempts += 1;
                let retry = Retry { attempts, delay_milliseconds };
                let Try::Due(at) = conclude(&mut machine, outcome(choice), Some(retry), now) else { break };
                prop_assert!((last..=LONGEST_DELAY).contains(&at.since(now)));
                last = at.since(now);
            }
            let decisive = choices.iter().position(|&choice| choice < 3).unwrap_or(100);
            let tries = (decisive + 1).min(attempts as usize);
            prop_assert_eq!(machine.attempts as usize, tries);
            let expected = if choices[tries - 1] == 0 { StepStatus::Succeeded } else { StepStatus::Failed };
            prop_assert_eq!(sum_up(&[machine]).unwrap().0, expected);
        }
    }
}
