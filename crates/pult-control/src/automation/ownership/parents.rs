//! Naming a parent, and who may.

use pult_api::resource::DEFAULT_NAMESPACE;
use pult_api::selector::is_id;
use pult_store::{Address, Reader, Record};
use serde_json::Value;

use super::RUN_LABEL;
use crate::access::Namespace;
use crate::auth::{Caller, PIPELINE_LABEL, Place, RunScope};
use crate::error::{Error, Findings, Result};
use crate::kinds;
use crate::model::{Kind as _, admission, kind_of, view};

/// `<collection>/<id>`, as seen from a namespace. From the installation, the empty one, it may end in
/// `?namespace=<name>`, and is otherwise in the default namespace.
pub fn parse_parent(text: &str, from: &str) -> Option<Address> {
    let (name, named) = text.split_once("?namespace=").map_or((text, None), |(name, it)| (name, Some(it)));
    let (collection, id) = name.split_once('/')?;
    let namespace = match (kinds::by_collection(collection)?.about().is_namespaced(), named) {
        (false, None) => "",
        (true, None) if from.is_empty() => DEFAULT_NAMESPACE,
        (true, None) => from,
        (true, Some(named)) if is_id(named) && (from.is_empty() || named == from) => named,
        (_, Some(_)) => return None,
    };
    is_id(id).then(|| Address::new(collection, namespace, id))
}

/// The record's parent, as [`parse_parent`] reads it.
pub fn parent_name(record: &Record) -> Option<String> {
    let parent = record.parent.as_ref()?;
    let is_implied = parent.namespace == record.address.namespace;
    Some(format!("{parent}{}", view::namespace_query(if is_implied { "" } else { &parent.namespace })))
}

/// The parent first.
pub(super) async fn ancestors(reader: &mut Reader, record: &Record) -> Result<Vec<Record>> {
    let mut found: Vec<Record> = Vec::new();
    while let Some(parent) = &found.last().unwrap_or(record).parent
        && let Some(parent) = reader.get(parent).await?
    {
        found.push(parent);
    }
    Ok(found)
}

/// The two subtrees that a run has a say in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Run,
    Stand,
}

/// The subtree that has this resource, as its root or below.
pub async fn side_at(reader: &mut Reader, run: &RunScope, address: Option<&Address>) -> Result<Option<Side>> {
    let mut next = address.cloned();
    while let Some(address) = next {
        if address == run.address {
            return Ok(Some(Side::Run));
        }
        if address == run.stand {
            return Ok(Some(Side::Stand));
        }
        next = reader.get(&address).await?.and_then(|record| record.parent);
    }
    Ok(None)
}

/// Refuses a stored record that is on neither side.
pub(super) async fn side_of(reader: &mut Reader, run: &RunScope, record: &Record) -> Result<Side> {
    side_at(reader, run, Some(&record.address)).await?.ok_or_else(|| run.does_not_own(&record.address))
}

/// The parent that a client has sent for `child`, if they may put something under it.
pub async fn take_parent(
    reader: &mut Reader,
    caller: &Caller,
    child: &Address,
    sent: Option<Value>,
    findings: &mut Findings,
) -> Result<Option<Address>> {
    let Some(sent) = sent.filter(|sent| !sent.is_null()) else { return Ok(None) };
    let about = kind_of(child)?.about();
    if !about.takes_parent {
        findings.add("parent", format!("{} take no parent", about.collection));
        return Ok(None);
    }
    let from = caller.namespace.as_deref().filter(|_| child.namespace.is_empty()).unwrap_or(&child.namespace);
    let Some(parent) = sent.as_str().and_then(|text| parse_parent(text, from)) else {
        let rule = "must be <collection>/<id> of a resource in the same namespace or of the installation";
        findings.add("parent", rule);
        return Ok(None);
    };
    let (kind, record) = (kind_of(&parent)?, reader.get(&parent).await?);
    match (caller.run(), &record) {
        (Some(run), Some(record)) => drop(side_of(reader, run, record).await?),
        (Some(_), None) => {}
        (None, _) => {
            caller.decide(kind.about().rights.change, Place::of(&parent.namespace), Some(&parent.id))?;
            record.as_ref().map(|record| caller.authorize_change(record)).transpose()?;
        }
    }
    if let Some(reason) = admission::unavailability(reader, &parent).await? {
        findings.add("parent", reason);
    } else if child.collection == Namespace::ABOUT.collection && !parent.namespace.is_empty() {
        findings.add("parent", "a namespace's parent must belong to the installation");
    } else if let Some(record) = &record {
        kind.guard_adoption(record)?;
    }
    Ok(Some(parent))
}

/// What a run makes has its label, and is its child unless it has another parent.
pub async fn mark_as_made_by_run(reader: &mut Reader, caller: &Caller, record: &mut Record) -> Result<()> {
    let Some(scope @ RunScope { address: run, .. }) = caller.run() else { return Ok(()) };
    let about = kind_of(&record.address)?.about();
    if !about.takes_parent || !about.deletable {
        let detail = format!("a run makes only what its end can delete, and so no {}", about.collection);
        return Err(Error::forbidden(detail));
    }
    record.labels.insert(RUN_LABEL.into(), run.id.clone());
    if !about.is_namespaced() {
        record.labels.insert(PIPELINE_LABEL.into(), scope.pipeline_label());
    }
    if record.parent.is_none() {
        let owner = reader.get(run).await?.ok_or_else(|| Error::not_found(run))?;
        kind_of(run)?.guard_adoption(&owner)?;
        record.parent = Some(owner.address);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_is_never_in_another_namespace() {
        let parse = |text, from| parse_parent(text, from).map(String::from);
        assert_eq!(parse("secrets/s", "team").unwrap(), "secrets/team/s");
        assert_eq!(parse("tiers/t", "team").unwrap(), "tiers//t");
        assert_eq!(parse("secrets/s", "").unwrap(), "secrets/default/s");
        assert_eq!(parse("secrets/s?namespace=team", "").unwrap(), "secrets/team/s");
        for text in ["secrets/s?namespace=other", "tiers/t?namespace=team", "secrets/a/b", "things/t", "s"] {
            assert_eq!(parse(text, "team"), None, "{text}");
        }
    }
}
