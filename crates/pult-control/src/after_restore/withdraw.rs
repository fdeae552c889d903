//! From what a replica has reported to the withdrawal that a command would have made.

use pult_api::restore::Withdrawn;
use pult_api::snapshot::{Entry, EntryId, Table};
use pult_api::time::Time;
use pult_store::{Address, Reader, Record};

use crate::access::{Ending, Key, Model, Provider, Route, Token};
use crate::agents::{self, Agent};
use crate::auth::Relationship;
use crate::error::Result;
use crate::model::{Kind as _, Writer, commands, typed, untyped};

/// Withdraws what has been granted without a break since the fork, and says whether there was any.
/// So nothing is taken that the replica never saw, or that has been withdrawn and granted again here.
pub async fn apply(writer: &mut Writer, fork: u64, id: &EntryId, reported: &[Withdrawn]) -> Result<bool> {
    let versions = writer.tx.entry_since(id, fork).await?;
    let Some(Some(at_fork)) = versions.first() else { return Ok(false) };
    let is_another =
        |entry: &Option<Entry>| Withdrawn::between(at_fork, entry.as_ref()) == [Withdrawn::Everything];
    let has_lasted = |withdrawn: &&Withdrawn| {
        versions.iter().all(|entry| entry.as_ref().is_some_and(|entry| withdrawn.is_granted_by(entry)))
    };
    let due: Vec<_> = reported.iter().filter(has_lasted).collect();
    if due.is_empty() || versions.iter().any(is_another) {
        return Ok(false);
    }
    let Some(before) = record_of(&mut writer.tx, id).await? else { return Ok(false) };
    match (id.table, due.as_slice()) {
        (Table::Key, due) => return of_key(writer, &before, due).await,
        (Table::Agent, [Withdrawn::Workload { successor, .. }]) => {
            return agents::unpublish_unless_replacing(writer, before, successor.as_deref()).await;
        }
        (Table::Token, _) => Token::start_revocation(writer, &before).await?,
        (Table::Invoker, _) => commands::delete(writer, &before).await?,
        (Table::Provider | Table::Model | Table::Route, due) => {
            let (verb, after) = match without_targets(&before, due) {
                Some(narrowed) => ("narrow", narrowed),
                None => ("disable", with(&before, "desiredState", "disabled".into())),
            };
            writer.withdraw(verb, &before, &after).await?
        }
        _ => return Ok(false),
    };
    Ok(true)
}

pub(super) async fn record_of(
    reader: &mut Reader,
    EntryId { table, id }: &EntryId,
) -> Result<Option<Record>> {
    let collection = match table {
        Table::Agent => return Ok(reader.claimant(&Agent::id_claim(id).value).await?),
        Table::Key => Key::ABOUT.collection,
        Table::Token => Token::ABOUT.collection,
        Table::Invoker => Relationship::ABOUT.collection,
        Table::Provider => Provider::ABOUT.collection,
        Table::Model => Model::ABOUT.collection,
        Table::Route => Route::ABOUT.collection,
        Table::Tier | Table::Spend | Table::AgentPolicy => return Ok(None),
    };
    let (namespace, id) = id.split_once('/').unwrap_or(("", id));
    Ok(reader.get(&Address::new(collection, namespace, id)).await?)
}

fn with(before: &Record, field: &str, value: serde_json::Value) -> Record {
    let mut after = Record { revision: before.revision + 1, ..before.clone() };
    after.spec[field] = value;
    after
}

/// A route that has only lost some of its targets.
fn without_targets(route: &Record, due: &[&Withdrawn]) -> Option<Record> {
    let mut targets = route.spec["targets"].as_array()?.clone();
    for withdrawn in due {
        let Withdrawn::Model(id) = withdrawn else { return None };
        targets.retain(|target| target["modelId"] != id.as_str());
    }
    targets.iter().any(|target| target["weight"] != 0).then(|| with(route, "targets", targets.into()))
}

async fn of_key(writer: &mut Writer, before: &Record, due: &[&Withdrawn]) -> Result<bool> {
    let mut key = typed::<Key>(before)?;
    // It has expired by its own date, and is about to be recorded so.
    if !Key::is_user(&key) {
        return Ok(false);
    }
    for withdrawn in due {
        match withdrawn {
            Withdrawn::Everything => key.state.end(Ending::Revoked),
            Withdrawn::Secret { hash, until } => key.private.end_secret(*hash, *until),
            Withdrawn::Model(id) => key.spec.model_ids.retain(|granted| granted != id),
            Withdrawn::Agent(id) => key.spec.agent_ids.retain(|granted| granted != id),
            Withdrawn::After(time) => {
                key.spec.expires_at = Some(key.spec.expires_at.unwrap_or(Time::NEVER).min(*time));
            }
            Withdrawn::Workload { .. } => {}
        }
    }
    key.revision += 1;
    let verb = if key.state.ended.is_some() { "revoke" } else { "narrow" };
    writer.withdraw(verb, before, &untyped::<Key>(&key)?).await.map(|_| true)
}
