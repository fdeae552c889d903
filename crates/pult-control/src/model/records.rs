//! Reading and storing records. [`put`] is the only way in, so the snapshot and the indexes always
//! say what the record says.

use pult_api::resource::{Labels, Phase, VerifiedState};
use pult_api::snapshot::{EntryId, Table};
use pult_api::time::Time;
use pult_store::{Address, Deletion, Filter, Index, Reader, Record, SnapshotRow, Transaction};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::admission::targets;
use super::{Kind, Typed, kind_of};
use crate::access::Namespace;
use crate::error::{Error, Result};

/// A new record. Its state and private part start as their defaults.
pub fn blank<Spec, State: Default, Private: Default>(
    address: Address,
    spec: Spec,
) -> Record<Spec, State, Private> {
    let now = Time::now();
    Record {
        address,
        revision: 1,
        labels: Labels::new(),
        parent: None,
        phase: Phase::Creating,
        verified_state: None,
        spec,
        state: State::default(),
        private: Private::default(),
        previous: None,
        deletion: Deletion::default(),
        created_at: now,
        updated_at: now,
    }
}

fn recast<A, B, C, X, Y, Z>(record: &Record<A, B, C>, spec: X, state: Y, private: Z) -> Record<X, Y, Z> {
    Record {
        address: record.address.clone(),
        revision: record.revision,
        labels: record.labels.clone(),
        parent: record.parent.clone(),
        phase: record.phase,
        verified_state: record.verified_state,
        spec,
        state,
        private,
        previous: record.previous.clone(),
        deletion: record.deletion.clone(),
        created_at: record.created_at,
        updated_at: record.updated_at,
    }
}

fn or_default<T: DeserializeOwned + Default>(part: &Value) -> Result<T> {
    Ok(<Option<T> as serde::Deserialize>::deserialize(part)?.unwrap_or_default())
}

pub fn typed<K: Kind>(record: &Record) -> Result<Typed<K>> {
    let spec = serde::Deserialize::deserialize(&record.spec)?;
    Ok(recast(record, spec, or_default(&record.state)?, or_default(&record.private)?))
}

pub fn untyped<K: Kind>(record: &Typed<K>) -> Result<Record> {
    use serde_json::to_value;
    Ok(recast(record, to_value(&record.spec)?, to_value(&record.state)?, to_value(&record.private)?))
}

pub async fn find<K: Kind>(reader: &mut Reader, address: &Address) -> Result<Option<Typed<K>>> {
    reader.get(address).await?.as_ref().map(typed::<K>).transpose()
}

pub async fn fetch<K: Kind>(reader: &mut Reader, address: &Address) -> Result<Typed<K>> {
    find::<K>(reader, address).await?.ok_or_else(|| Error::not_found(address))
}

/// For a collection that stays small.
pub async fn all<K: Kind>(reader: &mut Reader) -> Result<Vec<Typed<K>>> {
    matching::<K>(reader, &Filter::collection(K::ABOUT.collection)).await
}

pub async fn matching<K: Kind>(reader: &mut Reader, filter: &Filter) -> Result<Vec<Typed<K>>> {
    reader.list(filter, None, usize::MAX).await?.iter().map(typed::<K>).collect()
}

/// Where the resource stands in the snapshot, if its kind is enforced.
pub fn entry_id(address: &Address) -> Result<Option<EntryId>> {
    Ok(kind_of(address)?.about().table.map(|table| {
        // Agents' ids are unique across namespaces, and their routes have no namespace.
        let is_qualified = !address.namespace.is_empty() && table != Table::Agent;
        EntryId {
            table,
            id: if is_qualified {
                format!("{}/{}", address.namespace, address.id)
            } else {
                address.id.clone()
            },
        }
    }))
}

pub async fn save<K: Kind>(tx: &mut Transaction, record: &Typed<K>) -> Result<()> {
    put(tx, untyped::<K>(record)?).await
}

pub async fn put(tx: &mut Transaction, mut record: Record) -> Result<()> {
    let kind = kind_of(&record.address)?;
    let facts = kind.facts(&record)?;
    if let Some(id) = entry_id(&record.address)? {
        let (entry, secret) =
            facts.enforced.map_or((None, None), |enforced| (Some(enforced.entry), enforced.secret));
        let changed = tx.publish(&SnapshotRow { id, entry, secret }).await?;
        if kind.about().verified && (changed || record.verified_state.is_none()) {
            record.verified_state = Some(VerifiedState::Pending);
        }
    }
    let mut index =
        Index { due_at: facts.expires_at, words: super::search::words(&record)?, ..Index::default() };
    index.claims.extend(facts.claims.into_iter().map(|claim| claim.value));
    index.audiences.extend(facts.audience.iter().map(ToString::to_string));
    if facts.is_user {
        index
            .references
            .extend(facts.references.iter().flat_map(|reference| targets(&record.address, reference)));
    }
    if kind.about().is_namespaced() {
        index.references.push(Namespace::address(&record.address.namespace));
    }
    crate::auth::spicedb::queue_record(tx, &record).await?;
    record.updated_at = Time::now();
    Ok(tx.put(&record, &index).await?)
}
