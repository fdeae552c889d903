//! No secret works after pult has said that it does not, and the others work in the end.

use std::collections::{BTreeMap, BTreeSet};

use pult_api::operation::OperationState;

use super::{Broken, Exchange, Findings, Run, is_withdrawn_by};
use crate::faults::history::{Fact, Micros, Verb};

/// pult's word that a secret is withdrawn.
struct Promise<'a> {
    command: u64,
    at: Micros,
    lines: [usize; 2],
    /// The replicas that a rotation's answer leaves out of it.
    except: &'a [String],
}

/// Gives how many withdrawals were put to the test: before the inspection, a secret that had worked
/// was refused after the promise by every gateway.
pub fn check_withdrawn(run: &Run, found: &mut Findings) -> usize {
    let promises = promises(run);
    let (mut has_worked, mut refusers, mut reported) = (BTreeSet::new(), BTreeMap::new(), BTreeSet::new());
    for fact in &run.facts {
        let Fact::Called(call) = fact.what else { continue };
        let binds = |promise: &&Promise| promise.at < call.began && !promise.except.contains(&call.gateway);
        let Some(promise) = promises.get(&call.secret).into_iter().flatten().find(binds) else {
            has_worked.extend(call.was_admitted().then_some(call.secret));
            continue;
        };
        if call.was_admitted() && reported.insert((call.secret, &call.gateway)) {
            let detail = format!(
                "{} took the secret of command {} in a call that began {} ms after its withdrawal was confirmed",
                call.gateway,
                call.secret,
                (call.began - promise.at) / 1000
            );
            found.add(Broken::WithdrawnSecretWorked, detail, promise.lines.into_iter().chain([fact.line]));
        }
        if call.status == 401 && fact.line < run.settled && has_worked.contains(&call.secret) {
            refusers.entry(promise.command).or_insert_with(BTreeSet::new).insert(&call.gateway);
        }
    }
    refusers.values().filter(|gateways| gateways.len() == run.gateways.len()).count()
}

/// For each secret, earliest first.
fn promises<'a>(run: &'a Run) -> BTreeMap<u64, Vec<Promise<'a>>> {
    let mut successes = BTreeMap::new();
    for fact in &run.facts {
        if let Fact::Ended { operation, state: OperationState::Succeeded } = fact.what {
            successes.entry(operation.as_str()).or_insert(fact);
        }
    }
    let mut promises = BTreeMap::<_, Vec<_>>::new();
    for exchanges in run.by_resource().into_values() {
        for (index, exchange) in exchanges.iter().enumerate() {
            let words: Vec<(Micros, usize, &[String])> = match exchange.command.verb {
                Verb::Create | Verb::Change => continue,
                Verb::Revoke | Verb::Rotate => {
                    let confirmations = exchange.answers.iter().filter(|answer| answer.is_confirmation());
                    let may_except = exchange.command.verb == Verb::Rotate;
                    confirmations
                        .map(|it| (it.at, it.line, if may_except { &it.what.unconfirmed[..] } else { &[] }))
                        .collect()
                }
                Verb::Delete => {
                    let success = exchange.acceptance().and_then(|(_, operation)| successes.get(operation));
                    success.iter().map(|fact| (fact.at, fact.line, &[][..])).collect()
                }
            };
            for issue in exchanges[..index].iter().filter(|earlier| has_secret(earlier)) {
                let (command, sent) = (exchange.command.number, exchange.command.line);
                let made = words.iter().map(|&(at, line, except)| Promise {
                    command,
                    at,
                    lines: [sent, line],
                    except,
                });
                promises.entry(issue.command.number).or_default().extend(made);
            }
        }
    }
    promises.values_mut().for_each(|made| made.sort_by_key(|promise| promise.at));
    promises
}

fn has_secret(exchange: &Exchange) -> bool {
    exchange.answers.iter().any(|answer| answer.has_secret)
}

/// At the inspection, every gateway takes each live key's latest secret, and no other.
pub fn check_live(run: &Run, found: &mut Findings) {
    let mut verdicts = BTreeMap::new();
    for fact in run.inspection() {
        if let Fact::Called(call) = fact.what {
            verdicts.insert((call.secret, &call.gateway), fact.part(call));
        }
    }
    for exchanges in run.by_resource().into_values() {
        let is_ended = [Verb::Revoke, Verb::Delete].into_iter().any(|verb| is_withdrawn_by(verb, &exchanges));
        let replaces = |later: &&Exchange| later.command.verb == Verb::Rotate && run.has_succeeded(later);
        for (index, issue) in exchanges.iter().enumerate().filter(|(_, exchange)| has_secret(exchange)) {
            let (secret, is_live) =
                (issue.command.number, !is_ended && !exchanges[index + 1..].iter().any(replaces));
            for gateway in run.gateways {
                let call = verdicts.get(&(secret, gateway));
                let (broken, problem) = match call.map(|call| call.status) {
                    Some(200) if is_live => continue,
                    Some(401) if !is_live => continue,
                    Some(200) => (Broken::WithdrawnSecretWorked, "still takes"),
                    Some(401) => (Broken::Lost, "refuses"),
                    _ => (Broken::NoProgress, "gave no verdict on"),
                };
                let lines = exchanges[index..].iter().flat_map(|exchange| exchange.lines());
                let detail = format!("in the end, {gateway} {problem} the secret of command {secret}");
                found.add(broken, detail, lines.chain(call.map(|call| call.line)));
            }
        }
    }
}
