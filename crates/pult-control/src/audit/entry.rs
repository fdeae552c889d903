//! An entry as it is stored, and as it is shown.

use std::collections::BTreeSet;

use pult_api::audit::{AuditChange, AuditEntry};
use pult_api::resource::{resource_name, wire_name};
use pult_store::{AuditRow, Transaction};
use serde_json::Value;

use super::chain;
use crate::error::Result;
use crate::model::document::Fields;
use crate::vault::Vault;

pub async fn append(tx: &mut Transaction, vault: &Vault, entry: &AuditEntry) -> Result<()> {
    let mut document = serde_json::to_value(entry)?;
    if let Value::Object(fields) = &mut document {
        fields.retain(|name, _| !["sequence", "namespace", "changes", "hash"].contains(&name.as_str()));
    }
    let row = AuditRow {
        at: entry.at,
        namespace: entry.namespace.clone().unwrap_or_default(),
        actor: entry.actor.clone(),
        action: entry.action.clone(),
        resource: resource_name(&entry.resource_link).into(),
        outcome: wire_name(&entry.outcome),
        document: document.to_string(),
        ..AuditRow::default()
    };
    chain::link(tx, vault, row).await
}

pub fn present(row: &AuditRow) -> Result<AuditEntry> {
    let mut entry = AuditEntry {
        sequence: row.sequence,
        at: row.at,
        namespace: Some(row.namespace.clone()).filter(|namespace| !namespace.is_empty()),
        hash: row.hash.clone(),
        ..pult_api::json::read(&row.document)?
    };
    if let (Some(before), Some(after)) = (&entry.before, &entry.after) {
        compare("", before, after, &mut entry.changes);
    }
    Ok(entry)
}

fn compare(prefix: &str, before: &Fields, after: &Fields, changes: &mut Vec<AuditChange>) {
    for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        let field = format!("{prefix}{name}");
        match [before, after].map(|fields| fields.get(name).cloned().unwrap_or_default()) {
            [from, to] if from == to => {}
            [Value::Object(from), Value::Object(to)] => compare(&format!("{field}."), &from, &to, changes),
            [from, to] => changes.push(AuditChange { field, from, to }),
        }
    }
}
