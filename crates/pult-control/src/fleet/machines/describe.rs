//! The model as templates see it.

use std::collections::{BTreeMap, HashMap};

use pult_api::fleet::facts::ReportedFacts;
use pult_api::resource::Phase;
use pult_store::{Filter, Reader, Record};
use serde_json::{Value, json};

use super::{Column, Disk, Environment, Machine, Network, Nic, guid, machine_of};
use crate::error::Result;
use crate::model::Kind;

/// Lists are in the order of ids. Each item has `id`, `guid`, `labels` and its spec's fields.
///
/// A field that is not set is left out, so that a template which uses it fails instead of printing
/// `none`. Whether a node is connected is left out too: files must not change with that.
pub struct Description {
    /// Each also has `nics` (with `network`), `disks`, `facts`, and its `column` as an object.
    pub machines: Vec<Value>,
    pub networks: Vec<Value>,
    /// Each also has `machineIds`.
    pub columns: Vec<Value>,
    pub environment: Value,
}

async fn all<K: Kind>(reader: &mut Reader) -> Result<Vec<Record>> {
    let mut records = reader.list(&Filter::collection(K::ABOUT.collection), None, usize::MAX).await?;
    records.retain(|record| matches!(record.phase, Phase::Creating | Phase::Ready));
    Ok(records)
}

fn item(record: &Record) -> Value {
    let mut item = json!({"id": record.address.id, "guid": guid(record), "labels": record.labels});
    for (name, value) in record.spec.as_object().into_iter().flatten() {
        if !value.is_null() && name != "ssh" {
            item[name] = value.clone();
        }
    }
    item
}

async fn by_id<K: Kind>(reader: &mut Reader) -> Result<BTreeMap<String, Value>> {
    Ok(all::<K>(reader).await?.iter().map(|record| (record.address.id.clone(), item(record))).collect())
}

async fn by_machine<K: Kind>(
    reader: &mut Reader,
    networks: &BTreeMap<String, Value>,
) -> Result<HashMap<String, Vec<Value>>> {
    let mut parts = HashMap::<_, Vec<_>>::new();
    for record in all::<K>(reader).await? {
        let mut part = item(&record);
        if let Some(network) = part["networkId"].as_str().and_then(|id| networks.get(id)) {
            part["network"] = network.clone();
        }
        parts.entry(machine_of(&record).unwrap_or_default().to_owned()).or_default().push(part);
    }
    Ok(parts)
}

pub async fn describe(reader: &mut Reader) -> Result<Description> {
    let (networks, mut columns) = (by_id::<Network>(reader).await?, by_id::<Column>(reader).await?);
    let mut nics = by_machine::<Nic>(reader, &networks).await?;
    let mut disks = by_machine::<Disk>(reader, &networks).await?;
    let facts: HashMap<_, _> = reader.contents_of(Machine::ABOUT.collection).await?.into_iter().collect();
    let (mut machines, mut members) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for record in all::<Machine>(reader).await? {
        let (id, mut machine) = (&record.address.id, item(&record));
        machine["nics"] = nics.remove(id).unwrap_or_default().into();
        machine["disks"] = disks.remove(id).unwrap_or_default().into();
        if let Some(content) = facts.get(id) {
            machine["facts"] = serde_json::to_value(serde_json::from_slice::<ReportedFacts>(content)?.facts)?;
        }
        if let Some((name, column)) = record.spec["column"].as_str().and_then(|it| columns.get_key_value(it))
        {
            machine["column"] = column.clone();
            members.entry(name.clone()).or_default().push(id.clone());
        }
        machines.push(machine);
    }
    // Only now, or each machine would carry the list of all its neighbours.
    for (id, column) in &mut columns {
        column["machineIds"] = members.remove(id).unwrap_or_default().into();
    }
    Ok(Description {
        machines,
        networks: networks.into_values().collect(),
        columns: columns.into_values().collect(),
        environment: reader.get(&Environment::address()).await?.as_ref().map(item).unwrap_or_default(),
    })
}
