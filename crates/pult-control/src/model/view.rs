//! A record as clients see it.

use pult_api::API_ROOT;
use pult_api::resource::{DEFAULT_NAMESPACE, Resource};
use pult_store::{Address, Record};
use serde_json::{Value, json};

use super::document::Fields;
use super::kind_of;
use crate::automation::ownership::parent_name;
use crate::error::Result;

/// What every resource shows, and no client sets.
pub const READ_ONLY: [&str; 8] =
    ["revision", "phase", "verifiedState", "state", "deleteAt", "deleteError", "createdAt", "updatedAt"];

fn fields_of(object: Value) -> Fields {
    if let Value::Object(fields) = object { fields } else { Fields::new() }
}

pub fn resource(record: &Record) -> Result<Resource> {
    let kind = kind_of(&record.address)?;
    let mut fields = fields_of(record.spec.clone());
    fields.extend(fields_of(kind.derived(record)?));
    Ok(Resource {
        kind: kind.about().kind.into(),
        id: record.address.id.clone(),
        namespace: kind.about().is_namespaced().then(|| record.address.namespace.clone()),
        revision: record.revision,
        labels: record.labels.clone(),
        parent: parent_name(record),
        fields,
        phase: record.shown_phase(),
        verified_state: record.verified_state,
        state: record.state.clone(),
        delete_at: record.deletion.at,
        delete_error: record.deletion.error.clone(),
        created_at: record.created_at,
        updated_at: record.updated_at,
    })
}

/// What a client has declared: the spec, the labels and the parent. Whatever is unset is left out.
pub fn declared(record: &Record) -> Fields {
    let mut fields = fields_of(record.spec.clone());
    fields.insert("labels".into(), if record.labels.is_empty() { Value::Null } else { json!(record.labels) });
    fields.insert("parent".into(), json!(parent_name(record)));
    fields.retain(|_, value| !value.is_null());
    fields
}

pub fn link(address: &Address) -> String {
    let is_singleton =
        crate::kinds::by_collection(&address.collection).is_some_and(|kind| kind.about().is_singleton());
    let path = if is_singleton { address.collection.clone() } else { address.to_string() };
    format!("{API_ROOT}/{path}{}", namespace_query(&address.namespace))
}

pub fn namespace_query(namespace: &str) -> String {
    if namespace.is_empty() || namespace == DEFAULT_NAMESPACE {
        String::new()
    } else {
        format!("?namespace={namespace}")
    }
}

pub fn operation_link(id: &str) -> String {
    format!("{API_ROOT}/operations/{id}")
}
