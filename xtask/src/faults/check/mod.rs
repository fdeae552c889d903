//! The checker: a function from a history to the guarantees that it breaks. It does no I/O.

mod commands;
mod remains;
mod secrets;
mod tally;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Deref;

use pult_api::operation::OperationState;

use self::tally::Tally;
use super::history::{Answer, Command, Event, Fact, Micros, Operation, Record, Verb};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Broken {
    WithdrawnSecretWorked,
    Lost,
    AppliedTwice,
    Unended,
    HalfMade,
    Orphan,
    OpenWorkflow,
    StrayProcess,
    WatchAstray,
    AuditChain,
    WrongAnswer,
    Crash,
    NoProgress,
}

#[derive(Debug)]
pub struct Violation {
    pub broken: Broken,
    detail: String,
    /// The lines of the history that show it, from 1.
    lines: Vec<usize>,
}

impl Violation {
    pub fn shown_in(&self, events: &[Event]) -> String {
        let lines = self.lines.iter().map(|&line| format!("\n  line {line}: {}", events[line - 1].to_line()));
        format!("{:?}: {}{}", self.broken, self.detail, lines.collect::<String>())
    }
}

pub struct Report {
    /// By kind.
    pub violations: Vec<Violation>,
    pub tally: Tally,
}

pub fn check(events: &[Event]) -> Report {
    let (run, mut found) = (Run::of(events), Findings::default());
    let checked = secrets::check_withdrawn(&run, &mut found);
    commands::check_answers(&run, &mut found);
    remains::check_reports(&run, &mut found);
    if run.is_inspected {
        commands::check_effects(&run, &mut found);
        secrets::check_live(&run, &mut found);
        remains::check_store(&run, &mut found);
        remains::check_watch(&run, &mut found);
    } else {
        found.add(Broken::NoProgress, "the history ends without an inspection", []);
    }
    let tally = Tally::of(&run, checked);
    tally.check_progress(&mut found);
    found.0.sort_by_key(|violation| violation.broken);
    Report { violations: found.0, tally }
}

#[derive(Default)]
struct Findings(Vec<Violation>);

impl Findings {
    fn add(&mut self, broken: Broken, detail: impl Into<String>, lines: impl IntoIterator<Item = usize>) {
        let mut lines: Vec<_> = lines.into_iter().collect();
        lines.sort_unstable();
        lines.dedup();
        self.0.push(Violation { broken, detail: detail.into(), lines });
    }
}

/// A part of an event, and where that stands in the history.
struct Seen<'a, T> {
    line: usize,
    at: Micros,
    what: &'a T,
}

impl<'a, T> Seen<'a, T> {
    fn part<U>(&self, what: &'a U) -> Seen<'a, U> {
        Seen { line: self.line, at: self.at, what }
    }
}

impl<T> Deref for Seen<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.what
    }
}

/// A command, with all its answers.
struct Exchange<'a> {
    command: Seen<'a, Command>,
    answers: Vec<Seen<'a, Answer>>,
}

impl Exchange<'_> {
    /// The first answer that names an operation.
    fn acceptance(&self) -> Option<(&Seen<'_, Answer>, &str)> {
        self.answers.iter().find_map(|answer| Some((answer, answer.operation.as_deref()?)))
    }

    fn is_decided(&self) -> bool {
        self.acceptance().is_some() || self.answers.iter().any(|answer| answer.is_refusal())
    }

    /// Its own line, and those of the tries that were answered with more than an outage.
    fn lines(&self) -> Vec<usize> {
        let telling = self.answers.iter().filter(|answer| !matches!(answer.status, None | Some(503)));
        telling.map(|answer| answer.line).chain([self.command.line]).collect()
    }
}

/// A history, indexed.
#[derive(Default)]
struct Run<'a> {
    facts: Vec<Seen<'a, Fact>>,
    gateways: &'a [String],
    /// By number, which on a resource of one client is the order of sending.
    exchanges: BTreeMap<u64, Exchange<'a>>,
    /// How many facts come before the last inspection.
    settled: usize,
    is_inspected: bool,
    /// As the last inspection found them.
    operations: BTreeMap<&'a str, Seen<'a, Operation>>,
    records: BTreeMap<&'a str, Seen<'a, Record>>,
}

impl<'a> Run<'a> {
    fn of(events: &'a [Event]) -> Self {
        let mut run = Self::default();
        for (event, line) in events.iter().zip(1..) {
            let seen = Seen { line, at: event.at, what: &event.fact };
            match seen.what {
                Fact::Planned { gateways, .. } => run.gateways = gateways,
                Fact::Sent(command) => {
                    run.is_inspected = false;
                    run.exchanges.insert(
                        command.number,
                        Exchange { command: seen.part(command), answers: Vec::new() },
                    );
                }
                Fact::Answered(answer) => {
                    run.exchanges
                        .entry(answer.command)
                        .and_modify(|known| known.answers.push(seen.part(answer)));
                }
                Fact::Settled => {
                    (run.settled, run.is_inspected) = (line, false);
                    run.operations.clear();
                    run.records.clear();
                }
                Fact::Operation(operation) => run.operations.extend([(&*operation.id, seen.part(operation))]),
                Fact::Record(record) => run.records.extend([(&*record.resource, seen.part(record))]),
                Fact::Inspected => run.is_inspected = true,
                _ => {}
            }
            run.facts.push(seen);
        }
        run
    }

    fn inspection(&self) -> &[Seen<'a, Fact>] {
        &self.facts[self.settled..]
    }

    fn by_resource(&self) -> BTreeMap<&str, Vec<&Exchange<'a>>> {
        let mut resources = BTreeMap::<_, Vec<_>>::new();
        for exchange in self.exchanges.values() {
            resources.entry(exchange.command.resource.as_str()).or_default().push(exchange);
        }
        resources
    }

    fn operation_of(&self, exchange: &Exchange) -> Option<&Seen<'a, Operation>> {
        self.operations.get(exchange.acceptance()?.1)
    }

    fn has_succeeded(&self, exchange: &Exchange) -> bool {
        self.operation_of(exchange).is_some_and(|operation| operation.state == OperationState::Succeeded)
    }
}

/// A withdrawal takes effect when it is accepted, and is never undone.
fn is_withdrawn_by(verb: Verb, exchanges: &[&Exchange]) -> bool {
    exchanges.iter().any(|exchange| exchange.command.verb == verb && exchange.acceptance().is_some())
}
