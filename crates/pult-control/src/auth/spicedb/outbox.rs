//! Queueing what SpiceDB must learn, in the transaction that makes it true.

use pult_engine::Journal;
use pult_store::{Address, Record, Transaction};

use super::ledger::Ledger;
use super::tuple::{COLLECTIONS, Tuple, Update};
use crate::agents::Agent;
use crate::auth::{Relation, Relationship, RelationshipSpec};
use crate::error::Result;
use crate::model::{Kind as _, Writer, typed};

/// By what a relationship's updates are found. An owner's are the agent's, so that a transfer waits for them.
pub fn topic_of_spec(address: &Address, spec: &RelationshipSpec) -> String {
    match spec.resource.strip_prefix("agent:").filter(|_| spec.relation == Relation::Owner) {
        Some(id) => Address::new(Agent::ABOUT.collection, &address.namespace, id).into(),
        None => address.clone().into(),
    }
}

pub fn topic(record: &Record) -> Result<String> {
    Ok(if record.address.collection == Relationship::ABOUT.collection {
        topic_of_spec(&record.address, &typed::<Relationship>(record)?.spec)
    } else {
        record.address.clone().into()
    })
}

async fn queue(tx: &mut Transaction, topic: &str, update: Update) -> Result<()> {
    Ok(tx.queue_relationship_update(topic, &serde_json::to_string(&update)?).await?)
}

/// Call it before `record` is stored.
pub async fn queue_record(tx: &mut Transaction, record: &Record) -> Result<()> {
    if !COLLECTIONS.contains(&record.address.collection.as_str()) || Ledger::load(tx).await?.is_none() {
        return Ok(());
    }
    let before = tx.get(&record.address).await?.as_ref().map(Tuple::of_record).transpose()?.flatten();
    let after = Tuple::of_record(record)?;
    if before != after {
        for update in before.map(Tuple::delete).into_iter().chain(after.map(Tuple::touch)) {
            queue(tx, &topic(record)?, update).await?;
        }
    }
    Ok(())
}

/// The store neither lists nor offers the operation while this waits. A withdrawal never queues.
pub async fn queue_requester(writer: &mut Writer, journal: &Journal) -> Result<()> {
    // Without a ledger another server has turned SpiceDB off, and nobody would open the gate.
    let is_gated = writer.plane.spicedb.is_some()
        && !journal.request.is_withdrawal
        && Ledger::load(&mut writer.tx).await?.is_some();
    match is_gated.then(|| Tuple::of_operation(&journal.id, &journal.request.requester)).flatten() {
        Some(tuple) => queue(&mut writer.tx, &journal.id, tuple.touch()).await,
        None => Ok(()),
    }
}
