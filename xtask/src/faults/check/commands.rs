//! No accepted command is lost or applied twice.
//!
//! Clients send each command until they know its fate, and ETags put a resource's changes in order. So
//! there is one state that a resource may be in, and no search among orders is needed.

use std::collections::{BTreeMap, BTreeSet};

use pult_api::operation::OperationState;
use pult_api::resource::Phase;

use super::{Broken, Exchange, Findings, Run, is_withdrawn_by};
use crate::faults::history::{Answer, Fact, Verb};

/// What the answers show by themselves.
pub fn check_answers(run: &Run, found: &mut Findings) {
    let mut by_etag = BTreeMap::new();
    for (number, exchange) in &run.exchanges {
        let (command, answers) = (&exchange.command, &exchange.answers);
        let accepted = || answers.iter().filter(|answer| answer.operation.is_some());
        let operations: BTreeSet<_> = accepted().map(|answer| &answer.operation).collect();
        if operations.len() > 1 || accepted().filter(|answer| !answer.is_replay).count() > 1 {
            found.add(Broken::AppliedTwice, format!("command {number} was accepted twice"), exchange.lines());
        }
        if !exchange.is_decided() {
            found.add(Broken::Unended, format!("command {number} was never decided"), exchange.lines());
        }
        let is_accepted = !operations.is_empty();
        for answer in answers.iter().filter(|answer| !is_possible(command.verb, answer, is_accepted)) {
            let detail = format!("command {number} got an answer that it cannot have earned");
            found.add(Broken::WrongAnswer, detail, exchange.lines().into_iter().chain([answer.line]));
        }
        if let Some(revision) = command.if_match.filter(|_| is_accepted)
            && let Some(rival) = by_etag.insert((&command.resource, revision), exchange)
        {
            let detail = format!("two commands were accepted on revision {revision} of {}", command.resource);
            found.add(Broken::Lost, detail, [rival.lines(), exchange.lines()].concat());
        }
    }
}

/// Revisions only rise and ids are not used again, so a command that is refused once is refused always.
fn is_possible(verb: Verb, answer: &Answer, is_accepted: bool) -> bool {
    match answer.status {
        None | Some(503) => true,
        Some(200..300 | 409 | 504) if answer.operation.is_some() => !(answer.is_replay && answer.has_secret),
        Some(412) => !is_accepted && matches!(verb, Verb::Change | Verb::Delete),
        Some(409) => !is_accepted && answer.code.as_deref() == Some("create_failed"),
        _ => false,
    }
}

/// Holds the answers against the store.
pub fn check_effects(run: &Run, found: &mut Findings) {
    for exchange in run.exchanges.values() {
        check_operation(run, exchange, found);
    }
    for fact in &run.facts {
        if let Fact::Ended { operation, state } = fact.what {
            let stored = run.operations.get(operation.as_str());
            if stored.is_none_or(|stored| stored.state != *state) {
                let lines = stored.map(|stored| stored.line).into_iter().chain([fact.line]);
                found.add(Broken::Lost, format!("{operation} is not as a client saw it end"), lines);
            }
        }
    }
    let mut resources = run.by_resource();
    // Of the others nothing can be said, and that has been reported.
    resources.retain(|_, exchanges| exchanges.iter().all(|exchange| exchange.is_decided()));
    let known: BTreeSet<_> =
        run.exchanges.values().filter_map(|exchange| Some(exchange.acceptance()?.1)).collect();
    for operation in run.operations.values().filter(|operation| !known.contains(operation.id.as_str())) {
        if let Some(exchanges) = resources.get(operation.resource.as_str()) {
            let detail = format!("{} has more operations than accepted commands", operation.resource);
            let lines = exchanges.iter().flat_map(|exchange| exchange.lines());
            found.add(Broken::AppliedTwice, detail, lines.chain([operation.line]));
        }
    }
    for (resource, exchanges) in &resources {
        check_resource(run, resource, exchanges, found);
    }
}

fn check_operation(run: &Run, exchange: &Exchange, found: &mut Findings) {
    let (number, mut lines) = (exchange.command.number, exchange.lines());
    if exchange.acceptance().is_none() {
        return;
    }
    let Some(operation) = run.operation_of(exchange) else {
        return found.add(
            Broken::Lost,
            format!("command {number} was accepted, and has no operation"),
            lines,
        );
    };
    lines.push(operation.line);
    let must_succeed = matches!(exchange.command.verb, Verb::Revoke | Verb::Delete)
        || exchange.answers.iter().any(|answer| answer.is_confirmation());
    if must_succeed && matches!(operation.state, OperationState::Failed | OperationState::Cancelled) {
        found.add(
            Broken::Lost,
            format!("command {number} was past undoing, and did not succeed"),
            lines.clone(),
        );
    }
    if operation.audit_entries != 1 {
        let broken = if operation.audit_entries == 0 { Broken::Lost } else { Broken::AppliedTwice };
        found.add(broken, format!("command {number} has {} audit entries", operation.audit_entries), lines);
    }
}

fn check_resource(run: &Run, resource: &str, exchanges: &[&Exchange], found: &mut Findings) {
    let mut accepted: Vec<_> = exchanges.iter().filter_map(|&it| Some((it, run.operation_of(it)?))).collect();
    if accepted.iter().any(|(_, operation)| !operation.state.has_ended()) {
        return;
    }
    let record = run.records.get(resource);
    let mut report = |broken, problem: String| {
        let lines = exchanges.iter().flat_map(|exchange| exchange.lines());
        found.add(broken, format!("{resource} {problem}"), lines.chain(record.map(|record| record.line)));
    };
    let creation = exchanges.iter().find(|exchange| exchange.command.verb == Verb::Create);
    let Some(creation) = creation.filter(|creation| creation.acceptance().is_some()) else { return };
    // A key whose secret was not handed over is removed. Anything else stays, and says that it failed.
    let is_undone = run.operation_of(creation).is_some() && !run.has_succeeded(creation);
    let is_discarded = is_undone && resource.starts_with("keys/");
    let is_deleted = is_withdrawn_by(Verb::Delete, exchanges);
    let record = match record {
        None if is_deleted || is_discarded => return,
        None => return report(Broken::Lost, "was created, and is gone".into()),
        Some(_) if is_deleted => return report(Broken::Lost, "was deleted, and is there".into()),
        Some(_) if is_discarded => return report(Broken::HalfMade, "was undone, and is there".into()),
        Some(record) => record,
    };
    if record.phase == Phase::CreateFailed && !is_undone {
        report(Broken::Lost, "was created, and says that it failed".into());
    }
    if record.is_revoked != is_withdrawn_by(Verb::Revoke, exchanges) {
        report(Broken::Lost, "is not revoked exactly if a revocation was accepted".into());
    }

    // Its spec is that of the last change that was not taken back.
    accepted.sort_by_key(|(exchange, _)| exchange.command.if_match);
    let (mut specs, mut least, mut undos) =
        (vec![creation.command.number], 1 + i64::from(record.is_revoked), 0);
    for (exchange, operation) in accepted {
        let (number, has_succeeded) = (exchange.command.number, operation.state == OperationState::Succeeded);
        match exchange.command.verb {
            Verb::Rotate => least += i64::from(has_succeeded),
            Verb::Change if has_succeeded => (specs, least) = (vec![number], least + 1),
            Verb::Change => {
                least += 1;
                if operation.undo_errors.iter().any(|code| code == "superseded") {
                    specs = vec![number];
                } else {
                    // An undo counts as a revision. One that a revocation came before finds nothing to do.
                    least += i64::from(!record.is_revoked);
                    undos += i64::from(record.is_revoked);
                    specs.extend(record.is_revoked.then_some(number));
                }
            }
            _ => {}
        }
    }
    if record.command.is_none_or(|number| !specs.contains(&number)) {
        report(Broken::Lost, format!("should have the spec of one of the commands {specs:?}"));
    }
    if !(least..=least + undos).contains(&record.revision) {
        let broken = if record.revision < least { Broken::Lost } else { Broken::AppliedTwice };
        report(broken, format!("is at revision {}, and its commands make {least}", record.revision));
    }
}
