//! The steps of an operation, as they happen.
//!
//! Whatever is settled is a plain line, the same in a terminal and in a log. A terminal also gets one
//! live line for the step in hand.

use std::time::Duration;

use console::style;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use pult_api::operation::{Operation, Step, StepState};

use super::{elapsed, hint, line, note};
use crate::failure::DEAD_REPLICA_HINT;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    EveryStep,
    /// Steps that simply succeed leave no line.
    TroubleOnly,
}

/// Shows a spinner in a terminal, for as long as the result lives.
pub fn waiting(message: &str) -> ProgressBar {
    let look = ProgressStyle::with_template("  {spinner:.cyan} {wide_msg}");
    let spinner = ProgressBar::new_spinner()
        .with_style(look.unwrap_or_else(|_| ProgressStyle::default_spinner()))
        .with_finish(ProgressFinish::AndClear)
        .with_message(line(message));
    spinner.enable_steady_tick(Duration::from_millis(80));
    spinner
}

pub struct Progress {
    spinner: ProgressBar,
    log: Log,
    has_hinted: bool,
}

impl Progress {
    pub fn new(detail: Detail) -> Self {
        let spinner = waiting("queued");
        Self {
            log: Log { detail, tells_waits: spinner.is_hidden(), said: Vec::new() },
            spinner,
            has_hinted: false,
        }
    }

    pub fn show(&mut self, operation: &Operation) {
        let steps = &operation.steps;
        for text in self.log.news(steps) {
            self.spinner.suspend(|| note(text));
        }
        let waits_for_others =
            ["service", "profile", "run", "process"].iter().any(|noun| operation.type_name.starts_with(noun));
        // Grants stop waiting for a silent replica by themselves. This is a wait that may last a day.
        let is_held_up = |step: &Step| step.detail.is_some() && !operation.cancellable && !waits_for_others;
        if steps.iter().any(is_held_up) && !std::mem::replace(&mut self.has_hinted, true) {
            self.spinner.suspend(|| hint(DEAD_REPLICA_HINT));
        }
        let in_hand = |step: &Step| matches!(step.state, StepState::Running | StepState::Undoing);
        if let Some((index, step)) = steps.iter().enumerate().find(|(_, step)| in_hand(step)) {
            let verb = if step.state == StepState::Undoing { "undoing " } else { "" };
            let aside = format!("{}/{}  {}", index + 1, steps.len(), delay(step).unwrap_or_default());
            self.spinner.set_message(format!("{verb}{}  {}", title(step), style(aside).for_stderr().dim()));
        }
    }
}

/// Turns successive views of the steps into lines, each said once.
struct Log {
    detail: Detail,
    /// Where there is no live line, a wait would otherwise look like a hang.
    tells_waits: bool,
    said: Vec<String>,
}

impl Log {
    fn news(&mut self, steps: &[Step]) -> Vec<String> {
        let forward = steps.iter().filter_map(|step| self.of_doing(step));
        let lines: Vec<_> = forward.chain(steps.iter().rev().filter_map(of_undoing)).collect();
        let fresh: Vec<_> = lines.into_iter().filter(|text| !self.said.contains(text)).collect();
        self.said.extend(fresh.iter().cloned());
        fresh
    }

    fn of_doing(&self, step: &Step) -> Option<String> {
        let (mark, aside) = match step.state {
            StepState::Succeeded if self.detail == Detail::EveryStep => {
                let took = step.ended_at.zip(step.started_at).map(|(end, start)| elapsed(end.since(start)));
                (style("✓").green(), took.unwrap_or_default())
            }
            StepState::Running if self.tells_waits => (style("…").yellow(), delay(step)?),
            StepState::Pending | StepState::Running | StepState::Succeeded => return None,
            // The operation's own error says why.
            _ => step.error.as_ref().map(|error| (style("✗").red(), line(&error.code)))?,
        };
        Some(format!("  {} {:<34} {}", mark.for_stderr(), title(step), style(aside).for_stderr().dim()))
    }
}

fn of_undoing(step: &Step) -> Option<String> {
    match (step.state, &step.undo_error) {
        (StepState::Undone, _) => {
            Some(format!("  {} undid {}", style("↩").for_stderr().yellow(), title(step)))
        }
        (StepState::UndoFailed, Some(error)) => {
            let mark = style("✗").for_stderr().red();
            Some(format!("  {mark} could not undo {}: {}", title(step), line(&error.message)))
        }
        _ => None,
    }
}

fn title(step: &Step) -> String {
    line(&step.name.replace('_', " "))
}

/// What holds a step up.
fn delay(step: &Step) -> Option<String> {
    let retry = step.error.as_ref().map(|error| format!("trying again: {}", error.message));
    step.detail.clone().or(retry).map(|text| line(&text))
}

#[cfg(test)]
mod tests {
    use pult_api::operation::Failure;

    use super::*;

    fn step(name: &str, state: StepState, error: Option<&str>) -> Step {
        Step {
            name: name.into(),
            state,
            attempts: 1,
            detail: None,
            error: error.map(|code| Failure::new(code, "no answer")),
            undo_error: None,
            started_at: None,
            ended_at: None,
        }
    }

    #[test]
    fn each_event_is_said_once_and_undoing_runs_backwards() {
        let mut log = Log { detail: Detail::EveryStep, tells_waits: true, said: Vec::new() };
        let mut news = |first, second, error| -> Vec<String> {
            let lines = log.news(&[step("mint_key", first, None), step("probe", second, error)]);
            let words = |text: &String| {
                console::strip_ansi_codes(text).split_whitespace().collect::<Vec<_>>().join(" ")
            };
            lines.iter().map(words).collect()
        };
        use StepState::*;
        assert_eq!(news(Succeeded, Running, None), ["✓ mint key"]);
        assert_eq!(news(Succeeded, Running, Some("silent")), ["… probe trying again: no answer"]);
        assert!(news(Succeeded, Running, Some("silent")).is_empty());
        assert_eq!(
            news(Undone, Undone, Some("silent")),
            ["✗ probe silent", "↩ undid probe", "↩ undid mint key"]
        );
    }
}
