//! `action/configure`: which machines it means, and its task.

use std::collections::BTreeSet;

use pult_store::{Reader, Record};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::entity::{Entity, resolve};
use super::route::Target;
use super::{ModelApi, task, write};
use crate::error::{Error, Findings, Result};
use crate::fleet::{config, machines};
use crate::model::document::{Fields, parse};
use crate::model::{Writer, typed};

const MOST_TARGETS: usize = 10_000;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Order {
    targets: Option<Targets>,
    batch_size: Option<u32>,
    timeout_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a machine's guid, or a list of them")]
enum Targets {
    Joined(String),
    Listed(Vec<String>),
}

pub async fn start(api: &ModelApi, target: &Target<'_>, body: Fields) -> Result<Value> {
    let mut writer = Writer::for_caller(&api.plane, &write::caller()).await?;
    let record = resolve(&mut writer.tx, target).await?;
    match Box::pin(commit(writer, target.entity, &record, body)).await {
        Err(error) => Err(write::refused(api, ("POST", ":configure"), target.entity, &record, error).await),
        task => task,
    }
}

async fn commit(mut writer: Writer, entity: Entity, record: &Record, body: Fields) -> Result<Value> {
    let Order { targets, batch_size, timeout_seconds } = parse(body, Findings::default())?;
    let ids = match targets {
        None => concerned_by(&mut writer.tx, entity, record).await?,
        Some(Targets::Listed(guids)) => named(&mut writer.tx, guids).await?,
        Some(Targets::Joined(text)) => {
            named(&mut writer.tx, text.split(',').map(|guid| guid.trim().into()).collect()).await?
        }
    };
    if ids.is_empty() {
        return Err(Error::invalid(
            "targets",
            format!("names no machine, and is needed for {}", record.address),
        ));
    }
    let options = config::Options { batch_size, timeout_seconds };
    let started = config::start(&mut writer, &Vec::from_iter(ids), options).await?;
    let journal = pult_engine::load(&mut writer.tx, &started.operation_id).await?;
    writer.tx.commit().await?;
    journal.as_ref().map(task::document).ok_or_else(|| Error::internal("a configure has no operation"))
}

async fn named(reader: &mut Reader, guids: Vec<String>) -> Result<BTreeSet<String>> {
    if guids.len() > MOST_TARGETS {
        return Err(Error::invalid("targets", format!("may name at most {MOST_TARGETS} machines")));
    }
    let mut ids = BTreeSet::new();
    for guid in BTreeSet::from_iter(guids) {
        let missing = || Error::invalid("targets", format!("no machine has the guid {guid:.100}"));
        ids.insert(Entity::Machine.find(reader, &guid).await?.ok_or_else(missing)?.address.id);
    }
    Ok(ids)
}

/// The machines that a record belongs to, holds or applies to.
async fn concerned_by(reader: &mut Reader, entity: Entity, record: &Record) -> Result<BTreeSet<String>> {
    if let Some(own) = machines::machine_of(record) {
        return Ok([own.into()].into());
    }
    let selector = match entity {
        Entity::ConfigRule => typed::<config::ConfigRule>(record)?.spec.selector,
        _ => machines::MachineSelector::default(),
    };
    let mut chosen = machines::choose(reader, Some(&selector), &[]).await?;
    if entity == Entity::Column {
        chosen.retain(|machine| machine.spec.column.as_ref() == Some(&record.address.id));
    }
    if entity == Entity::Network {
        let nics = reader.referrers(&record.address, None, usize::MAX).await?;
        let attached: BTreeSet<_> = nics.iter().filter_map(machines::machine_of).collect();
        chosen.retain(|machine| attached.contains(machine.address.id.as_str()));
    }
    Ok(chosen.into_iter().map(|machine| machine.address.id).collect())
}
