//! From what is seen of units and machines to a job's results and next moves. It does no I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use pult_api::fleet::run::{JobResult, ResultStatus, RunOutcome};
use pult_api::fleet::unit::Outcome;
use pult_api::time::Time;

use crate::fleet::units::{Status, Unit};

/// A cancel waits no longer for a node that is away. The stop still reaches it when it is back.
const CANCEL_PATIENCE: Duration = Duration::from_secs(30);

/// A node that is connected and has not answered by this long after its time never will, as when its disk hangs.
const ANSWER_PATIENCE: Duration = Duration::from_secs(180);

pub struct Rules {
    pub timeout: Duration,
    pub connect_timeout: Duration,
    pub parallelism: usize,
    pub max_failures: usize,
    /// How many units one round may send, since its transaction holds up all other writers.
    pub batch: usize,
    pub is_cancelled: bool,
    /// The store was restored from a backup since the job was made.
    pub is_restored: bool,
}

/// What is seen of one machine.
pub struct Sight<'a> {
    pub unit: Option<&'a Unit>,
    pub presence: Presence,
    /// Why nothing may be sent to it.
    pub refusal: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum Presence {
    ConnectedSince(Time),
    AwaySince(Time),
    Deleted,
    /// Its turn is far off, or it has answered already.
    NotLookedAt,
}

/// For the machine at this place among the results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Send(usize),
    Stop(usize),
}

/// `sights` has an entry for each result that has not ended, by its place.
pub fn advance(
    results: &mut [JobResult],
    sights: &BTreeMap<usize, Sight>,
    rules: &Rules,
    now: Time,
) -> Vec<Move> {
    let mut moves = Vec::new();
    for (&index, sight) in sights {
        let result = &mut results[index];
        match sight.unit {
            Some(unit) => {
                moves.extend(follow(result, unit, sight.presence, rules, now).then_some(Move::Stop(index)))
            }
            None => rule_out(result, sight, rules, now),
        }
    }
    let count = |wanted: fn(ResultStatus) -> bool| results.iter().filter(|it| wanted(it.status)).count();
    let failures = count(|status| status.has_ended() && status != ResultStatus::Succeeded);
    let mut room = rules
        .parallelism
        .saturating_sub(count(|status| matches!(status, ResultStatus::Sent | ResultStatus::Running)));
    for (&index, sight) in sights {
        let result = &mut results[index];
        if result.status != ResultStatus::Waiting {
            continue;
        }
        if failures > rules.max_failures {
            end(result, ResultStatus::Skipped, "more machines had failed than maxFailures allows", now);
        } else if room > 0
            && moves.len() < rules.batch
            && matches!(sight.presence, Presence::ConnectedSince(_))
        {
            (result.status, room) = (ResultStatus::Sent, room - 1);
            moves.push(Move::Send(index));
        }
    }
    moves
}

fn end(result: &mut JobResult, status: ResultStatus, detail: &str, now: Time) {
    (result.status, result.ended_at) = (status, Some(now));
    result.detail = Some(detail.to_owned()).filter(|detail| !detail.is_empty());
}

/// Ends the result of a machine that has been sent nothing, if it never will be.
fn rule_out(result: &mut JobResult, sight: &Sight, rules: &Rules, now: Time) {
    let (status, detail) = match (sight.presence, &sight.refusal) {
        _ if rules.is_restored => {
            (ResultStatus::Lost, "the store was restored from a backup, so it may have run")
        }
        _ if result.status != ResultStatus::Waiting => (ResultStatus::Lost, "the record of its work is gone"),
        _ if rules.is_cancelled => (ResultStatus::Cancelled, "it had not started"),
        (Presence::Deleted, _) => (ResultStatus::Refused, "the machine was deleted"),
        (_, Some(refusal)) => (ResultStatus::Refused, refusal.as_str()),
        (Presence::AwaySince(since), _) if now.since(since) >= rules.connect_timeout => {
            (ResultStatus::Unreachable, AWAY)
        }
        (Presence::AwaySince(_), _) => return result.detail = Some(AWAY.into()),
        (Presence::ConnectedSince(_) | Presence::NotLookedAt, _) => return result.detail = None,
    };
    end(result, status, detail, now);
}

const AWAY: &str = "its node is not connected";

/// Says whether the unit is to be stopped.
fn follow(result: &mut JobResult, unit: &Unit, presence: Presence, rules: &Rules, now: Time) -> bool {
    result.started_at = unit.started_at;
    if let Some(outcome) = &unit.outcome {
        conclude(result, outcome, rules, unit.ended_at.unwrap_or(now));
        return false;
    }
    result.status = if unit.status == Status::Started { ResultStatus::Running } else { ResultStatus::Sent };
    result.detail = matches!(presence, Presence::AwaySince(_)).then(|| AWAY.into());
    let is_given_up = match presence {
        Presence::NotLookedAt => false,
        Presence::ConnectedSince(since) if rules.is_cancelled => now.since(since) >= ANSWER_PATIENCE,
        Presence::ConnectedSince(since) => {
            now.since(since.max(unit.started_at.unwrap_or(since) + rules.timeout)) >= ANSWER_PATIENCE
        }
        Presence::Deleted => true,
        Presence::AwaySince(since) if rules.is_cancelled => {
            now.since(since) >= rules.connect_timeout.min(CANCEL_PATIENCE)
        }
        // It goes on without its link, so it is waited for until its time is over.
        Presence::AwaySince(since) => {
            let is_over =
                unit.status == Status::Queued || now >= unit.started_at.unwrap_or(since) + rules.timeout;
            is_over && now.since(since) >= rules.connect_timeout
        }
    };
    // A unit that is still queued ends as withdrawn, which the next look finds.
    if is_given_up && unit.status != Status::Queued {
        let detail = match presence {
            Presence::Deleted => "the machine was deleted while the job ran",
            Presence::ConnectedSince(_) => "its node is connected, and does not answer",
            _ => "its node went away; if the job still runs, it is stopped when the node is back",
        };
        end(result, ResultStatus::Lost, detail, now);
    }
    is_given_up
}

fn conclude(result: &mut JobResult, outcome: &Outcome, rules: &Rules, at: Time) {
    let (status, detail) = match outcome {
        Outcome::Run(RunOutcome::Exited { code }) => {
            result.exit_code = Some(*code);
            (if *code == 0 { ResultStatus::Succeeded } else { ResultStatus::Failed }, "")
        }
        Outcome::Run(RunOutcome::TimedOut) => (ResultStatus::TimedOut, ""),
        Outcome::Run(RunOutcome::Stopped) => (ResultStatus::Cancelled, ""),
        Outcome::Run(RunOutcome::NotStarted { detail } | RunOutcome::Idle { detail }) => {
            (ResultStatus::Failed, detail.as_str())
        }
        Outcome::Withdrawn if rules.is_cancelled => (ResultStatus::Cancelled, "it had not started"),
        Outcome::Withdrawn => (ResultStatus::Unreachable, AWAY),
        Outcome::Lost { detail } => (ResultStatus::Lost, detail.as_str()),
        _ => (ResultStatus::Lost, "the node answered for other work"),
    };
    // The words are the node's, which must not be able to bloat the record.
    end(result, status, &format!("{:.500}", detail.replace('\0', "")), at);
}

/// `2 succeeded, 1 timed out`
pub fn summary(results: &[JobResult]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for result in results {
        *counts.entry(result.status).or_default() += 1;
    }
    let parts: Vec<_> =
        counts.iter().map(|(status, count)| format!("{count} {}", status.name().replace('_', " "))).collect();
    parts.join(", ")
}
