//! Importing keys. Each stands alone, so one that is refused does not stop the others.

use std::collections::{HashMap, HashSet};

use futures_util::{StreamExt as _, stream};
use pult_api::budget::PriorSpend;
use pult_api::resource::Resource;
use pult_api::time::Time;
use pult_client::{Answer, Command, Link};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{Tally, by_id};
use crate::commands::apply::AT_ONCE;
use crate::commands::session::Session;
use crate::litellm::{Conversion, Key, Limits, Notes, Verdict};
use crate::ui::{self, Detail};

enum Change {
    Create,
    Narrow(i64, Map<String, Value>),
    Revoke,
}

struct Comparison<'a> {
    conversion: &'a Conversion,
    /// The models and routes that this import knows. It has no say on any other.
    offers: HashSet<&'a str>,
    tiers: HashMap<String, Limits>,
}

pub async fn import(
    session: &Session,
    conversion: &Conversion,
    tally: &mut Tally,
    notes: &mut Notes,
) -> anyhow::Result<()> {
    if conversion.keys.is_empty() {
        return Ok(());
    }
    let progress = ui::waiting("reading the keys in pult");
    let existing = by_id(session, &session.link("keys")).await?;
    let tiers = by_id(session, &Link::to("tiers")).await?.into_iter();
    let comparison = Comparison {
        conversion,
        offers: conversion.catalog.iter().map(|draft| draft.text("id")).collect(),
        tiers: tiers
            .filter_map(|(id, tier)| Some((id, serde_json::from_value(tier.fields.into()).ok()?)))
            .collect(),
    };
    let mut changes = Vec::new();
    for key in &conversion.keys {
        match existing.get(&key.id).map(|resource| comparison.change(key, resource, notes)) {
            Some(Some(change)) => changes.push((key, change)),
            Some(None) => tally.unchanged += 1,
            None if key.grant().is_some() => changes.push((key, Change::Create)),
            None => tally.left_out += 1,
        }
    }
    // What takes something away goes first.
    changes.sort_by_key(|(_, change)| matches!(change, Change::Create));
    let sending = changes.iter().map(async |(key, change)| (key, change, send(session, key, change).await));
    let mut outcomes = stream::iter(sending).buffered(AT_ONCE).enumerate();
    while let Some((done, (key, change, outcome))) = outcomes.next().await {
        let count = format!("{} of {} keys", done + 1, changes.len());
        if progress.is_hidden() && (done + 1) % 1000 == 0 {
            ui::note(&count);
        }
        progress.set_message(count);
        match (outcome, change) {
            (Ok(()), Change::Create) => tally.created += 1,
            (Ok(()), Change::Narrow(_, fields)) => {
                let names: Vec<_> = fields.keys().map(String::as_str).collect();
                notes.add(&key.place, format!("narrowed in pult as in LiteLLM: {}", names.join(", ")));
                tally.changed += 1;
            }
            (Ok(()), Change::Revoke) => {
                notes.add(&key.place, "revoked in pult");
                tally.revoked += 1;
            }
            (Err(error), _) => match error.downcast_ref().and_then(pult_client::Error::problem) {
                Some(problem) if matches!(problem.status, 400 | 409 | 412) => {
                    notes.add(&key.place, format!("refused: {}", problem.detail));
                    *(if problem.code == "secret_withdrawn" {
                        &mut tally.left_out
                    } else {
                        &mut tally.failed
                    }) += 1;
                }
                _ => {
                    return Err(
                        error.context(format!("{}: stopped here; a second import goes on", key.place))
                    );
                }
            },
        }
    }
    Ok(())
}

async fn send(session: &Session, key: &Key, change: &Change) -> anyhow::Result<()> {
    let keys = session.link("keys");
    let command = match change {
        Change::Create => Command::post(keys, &json!(key.draft().map(|draft| draft.fields))),
        Change::Narrow(revision, fields) => Command::patch(keys.join(&key.id), *revision, &json!(fields)),
        Change::Revoke => Command::post(keys.join(&key.id).verb("revoke"), &json!({})),
    };
    if let Answer::Accepted(accepted) = session.client.command(&command).await? {
        session.wait(&accepted.operation_link, Detail::TroubleOnly).await?;
    }
    Ok(())
}

fn field<T: DeserializeOwned>(resource: &Resource, name: &str) -> Option<T> {
    T::deserialize(resource.fields.get(name)?).ok()
}

impl Comparison<'_> {
    fn change(&self, key: &Key, resource: &Resource, notes: &mut Notes) -> Option<Change> {
        if !resource.state["ended"].is_null() {
            if key.grant().is_some() {
                notes.add(&key.place, "it was revoked or has expired in pult, and stays so");
            }
            return None;
        }
        let grant = match &key.verdict {
            Verdict::Granted(grant) => Some(grant),
            Verdict::NoModel => None,
            Verdict::Ended => return Some(Change::Revoke),
            Verdict::LeftOut => {
                notes.add(
                    &key.place,
                    format!(
                        "it STILL WORKS from an earlier import; to end it, run `pult key revoke {}`",
                        key.id
                    ),
                );
                return None;
            }
        };
        let (mut patch, mut narrower) = (Map::new(), Vec::new());
        let held: Vec<String> = field(resource, "modelIds").unwrap_or_default();
        let may_stay = |id: &&String| {
            !self.offers.contains(id.as_str()) || grant.is_some_and(|it| it.model_ids.contains(*id))
        };
        let kept: Vec<_> = held.iter().filter(may_stay).collect();
        if kept.len() < held.len() {
            if kept.is_empty() && field::<Vec<String>>(resource, "agentIds").unwrap_or_default().is_empty() {
                return Some(Change::Revoke);
            }
            patch.insert("modelIds".into(), json!(kept));
        }
        if let Some(grant) = grant {
            narrower.extend(grant.model_ids.iter().any(|id| !held.contains(id)).then_some("modelIds"));
            let [theirs, ours] =
                [grant.expires_at, field(resource, "expiresAt")].map(|end| end.unwrap_or(Time::NEVER));
            narrower.extend((ours < theirs).then_some("expiresAt"));
            patch.extend((theirs < ours).then(|| ("expiresAt".into(), json!(theirs))));
            let tier_id: String = field(resource, "tierId").unwrap_or_default();
            if tier_id != grant.tier_id {
                let wanted = self.tiers.get(&grant.tier_id).or(self.conversion.tiers.get(&grant.tier_id));
                match wanted
                    .zip(self.tiers.get(&tier_id))
                    .is_some_and(|(theirs, ours)| theirs.is_within(ours))
                {
                    true => drop(patch.insert("tierId".into(), json!(grant.tier_id))),
                    false => narrower.push("tierId"),
                }
            }
            let counted: Option<PriorSpend> = field(resource, "priorSpend");
            let is_more =
                |it: &PriorSpend| counted.is_none_or(|old| (old.until, old.amount) < (it.until, it.amount));
            patch.extend(grant.prior_spend.filter(is_more).map(|spend| ("priorSpend".into(), json!(spend))));
        }
        if !narrower.is_empty() {
            notes.add(
                &key.place,
                format!(
                    "{}: kept as in pult, since an import never widens keys/{}",
                    narrower.join(", "),
                    key.id
                ),
            );
        }
        (!patch.is_empty()).then_some(Change::Narrow(resource.revision, patch))
    }
}
