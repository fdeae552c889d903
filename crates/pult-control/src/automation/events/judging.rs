//! Putting a source's waiting events before its rules.

use std::sync::Arc;

use pult_api::automation::event::{Event, EventMeta, Firing, FiringOutcome};
use pult_api::secret::Sha256;
use pult_api::time::Time;
use pult_store::{Address, Reader, Transaction};

use super::evaluation::{Evaluation, Evaluator};
use super::firing::StoredFiring;
use super::intake::LONGEST_TRAIL;
use super::{EventSource, Rule, identity};
use crate::error::Result;
use crate::model::{Kind as _, Typed, find, typed, untyped};
use crate::plane::Plane;
use crate::template;

const EVENTS_A_TURN: usize = 32;
/// A turn ends once it has this many rows to store, since all other writers wait for it.
const ROWS_A_TURN: usize = 128;
const MOST_WAITING_WEBHOOKS: u64 = 10_000;
const UNMATCHED_KEPT: usize = 100;

/// An event, and for each rule that listened, what it makes of it.
struct Judged {
    sequence: i64,
    meta: EventMeta,
    evaluations: Vec<Option<Evaluation>>,
}

/// `name` is the source's identity.
pub async fn judge_some(plane: &Arc<Plane>, name: &str) -> Result<()> {
    let mut reader = plane.store.read().await?;
    let (_, seen) = source_and_rules(&mut reader, name).await?;
    let events = reader.waiting_events(name, EVENTS_A_TURN).await?;
    drop(reader);
    let (seen, judged) = template::apart(move || judge(&seen, events).map(|judged| (seen, judged))).await??;

    let mut tx = plane.store.write().await?;
    let (mut source, mut rules) = source_and_rules(&mut tx, name).await?;
    let stamp = |rule: &Typed<Rule>| (identity(rule), rule.revision);
    if !rules.iter().map(stamp).eq(seen.iter().map(stamp)) {
        // The next turn judges them by the rules as they are now.
        return Ok(());
    }
    for Judged { sequence, meta, evaluations } in judged {
        if !tx.take_event(sequence).await? {
            continue;
        }
        if let Some(source) = &mut source {
            (source.state.events, source.state.last_event_at) =
                (source.state.events + 1, Some(meta.received_at));
        }
        for (rule, evaluation) in rules.iter_mut().zip(evaluations) {
            if let Some(evaluation) = evaluation {
                record(&mut tx, rule, &meta, evaluation).await?;
            }
        }
    }
    for rule in &rules {
        tx.trim_unmatched(&identity(rule), UNMATCHED_KEPT).await?;
        tx.touch(&untyped::<Rule>(rule)?).await?;
    }
    if let Some(source) = &source {
        tx.touch(&untyped::<EventSource>(source)?).await?;
    }
    Ok(tx.commit().await?)
}

async fn source_and_rules(
    reader: &mut Reader,
    name: &str,
) -> Result<(Option<Typed<EventSource>>, Vec<Typed<Rule>>)> {
    let address = Address::from(name.split('@').next().unwrap_or_default().to_owned());
    let source = find::<EventSource>(reader, &address).await?.filter(|source| identity(source) == name);
    let users =
        if source.is_some() { reader.referrers(&address, None, usize::MAX).await? } else { Vec::new() };
    let rules = users.iter().filter(|user| user.address.collection == Rule::ABOUT.collection);
    Ok((source, rules.filter_map(|rule| typed::<Rule>(rule).ok()).filter(Rule::is_on).collect()))
}

fn judge(rules: &[Typed<Rule>], events: Vec<(i64, String)>) -> Result<Vec<Judged>> {
    let (evaluator, mut judged, mut rows) = (Evaluator::new()?, Vec::new(), 0);
    for (sequence, document) in events {
        let event: Event = serde_json::from_str(&document)?;
        let evaluate = |rule: &Typed<Rule>| {
            let listened = rule.private.listens_after.is_some_and(|after| after < sequence);
            listened.then(|| evaluator.evaluate(&rule.address.id, &rule.spec, &event))
        };
        let evaluations: Vec<_> = rules.iter().map(evaluate).collect();
        rows += evaluations.iter().flatten().map(|it| it.matches.len().max(1)).sum::<usize>();
        judged.push(Judged { sequence, meta: event.meta, evaluations });
        if rows >= ROWS_A_TURN {
            break;
        }
    }
    Ok(judged)
}

/// Why the rule must not fire on an event with this trail, if there is a reason.
pub fn loop_in(rule: &Typed<Rule>, trail: &[String]) -> Option<String> {
    if trail.contains(&Rule::mark(rule)) {
        return Some("this rule's own action led to the event".into());
    }
    (trail.len() >= LONGEST_TRAIL).then(|| format!("a chain of {LONGEST_TRAIL} rules led to the event"))
}

async fn record(
    tx: &mut Transaction,
    rule: &mut Typed<Rule>,
    meta: &EventMeta,
    evaluation: Evaluation,
) -> Result<()> {
    let name = identity(rule);
    let shown = Firing {
        at: Time::now(),
        event_id: meta.id.clone(),
        outcome: FiringOutcome::Unmatched,
        because: evaluation.because,
        action: None,
        reason: None,
        operation_id: None,
        attempts: 0,
    };
    let mut blank = StoredFiring {
        shown,
        rule: rule.address.clone(),
        rule_identity: name.clone(),
        trail: meta.trail.iter().cloned().chain([Rule::mark(rule)]).collect(),
        key: String::new(),
        editor: None,
        work: None,
        made_at: None,
    };
    if evaluation.matches.is_empty() {
        return store(tx, &blank).await;
    }
    if let Some(reason) = loop_in(rule, &meta.trail) {
        blank.set_outcome(FiringOutcome::Looped, Some(reason));
        return store(tx, &blank).await;
    }
    if rule.spec.webhook.is_some() && tx.waiting_webhooks(&name).await? >= MOST_WAITING_WEBHOOKS {
        let reason = format!("{MOST_WAITING_WEBHOOKS} of its webhooks already wait for their receiver");
        blank.set_outcome(FiringOutcome::Refused, Some(reason));
        blank.show_on(rule);
        return store(tx, &blank).await;
    }
    for (index, found) in evaluation.matches.into_iter().enumerate() {
        let mut firing = blank.clone();
        match found {
            Err(error) => firing.set_outcome(FiringOutcome::Refused, Some(error.0.detail)),
            Ok(found) => {
                firing.shown.action = Some(found.work.summary());
                if let Some(throttle) = &rule.spec.throttle
                    && let Some(reason) = throttle.count(tx, &name, &found.group, meta.received_at).await?
                {
                    firing.set_outcome(FiringOutcome::Throttled, Some(reason));
                    store(tx, &firing).await?;
                    continue;
                }
                firing.key = format!("{:.32}", Sha256::of(format!("{name} {index} {}", meta.id)));
                (firing.work, firing.editor) = (Some(found.work), rule.private.editor.clone());
                firing.set_outcome(FiringOutcome::Waiting, None);
                rule.state.fired += 1;
            }
        }
        firing.show_on(rule);
        store(tx, &firing).await?;
    }
    Ok(())
}

async fn store(tx: &mut Transaction, firing: &StoredFiring) -> Result<()> {
    Ok(tx.add_firing(&firing.rule_identity, firing.stage(), &serde_json::to_string(firing)?).await?)
}
