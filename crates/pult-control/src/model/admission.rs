//! The checks that need the store: references, claims and users.

use std::collections::HashSet;

use pult_api::resource::{DEFAULT_NAMESPACE, Phase};
use pult_api::selector::is_id;
use pult_store::{Address, Reader, Record};

use super::{Kind as _, Reference, kind_of};
use crate::access::{Model, Namespace, offer};
use crate::error::{Error, Findings, Result};
use crate::kinds;
use crate::people::Offboarding;

/// A reference stays within the referrer's namespace, or goes to the installation. One from the
/// installation into a namespace goes to the default one.
pub fn targets(from: &Address, reference: &Reference) -> impl Iterator<Item = Address> {
    let namespace = if from.namespace.is_empty() { DEFAULT_NAMESPACE } else { &from.namespace };
    [reference.collection].into_iter().chain(reference.alternative).map(move |collection| {
        let is_namespaced = kinds::by_collection(collection).is_some_and(|kind| kind.about().is_namespaced());
        Address::new(collection, if is_namespaced { namespace } else { "" }, &reference.id)
    })
}

/// The target that exists, or else the first.
async fn resolve(reader: &mut Reader, from: &Address, reference: &Reference) -> Result<Address> {
    let mut targets: Vec<_> = targets(from, reference).collect();
    while let [_, .., last] = targets.as_slice()
        && reader.get(last).await?.is_none()
    {
        targets.pop();
    }
    targets.pop().ok_or_else(|| Error::internal("a reference has no target"))
}

pub fn absence(address: &Address) -> String {
    format!("{address} does not exist")
}

/// Why nothing may refer to this address, if there is a reason.
pub async fn unavailability(reader: &mut Reader, address: &Address) -> Result<Option<String>> {
    // Text that is no id may be anything, a misplaced secret too, and is not repeated.
    if !is_id(&address.id) {
        return Ok(Some(format!("must be the id of one of the {}", address.collection)));
    }
    Ok(match reader.get(address).await?.map(|record| record.shown_phase()) {
        Some(Phase::Creating | Phase::Ready) => None,
        Some(Phase::CreateFailed) if kind_of(address)?.about().converges => None,
        Some(Phase::CreateFailed) => Some(format!("{address} was never created: its creation failed")),
        Some(Phase::Deleting | Phase::DeleteFailed) => Some(format!("{address} is being deleted")),
        Some(Phase::Deleted) | None => Some(absence(address)),
    })
}

/// Adds a finding for each reference that leads nowhere, or that the namespace may not grant.
pub async fn check_references(
    reader: &mut Reader,
    from: &Address,
    references: &[Reference],
    findings: &mut Findings,
) -> Result<()> {
    if references.is_empty() {
        return Ok(());
    }
    let grants = Namespace::grants(reader, &from.namespace).await?;
    for reference in references {
        if findings.mention(&reference.field) {
            continue;
        }
        let target = resolve(reader, from, reference).await?;
        if let Some(reason) = unavailability(reader, &target).await? {
            // People know a model by the name that callers use, which is easily taken for its id.
            let named = if reference.collection == Model::ABOUT.collection {
                offer::id_of_name(reader, &reference.id).await?
            } else {
                None
            };
            let hint = named
                .filter(|id| *id != reference.id)
                .map(|id| format!("; this is a gatewayName, and its id is {id}"));
            findings.add(&reference.field, reason + &hint.unwrap_or_default());
        } else if !grants.allow(&target) {
            findings
                .add(&reference.field, format!("the namespace {} may not grant {target}", from.namespace));
        }
    }
    Ok(())
}

/// Checks a record that is about to be stored. What it referred to `before` is not checked again.
pub async fn admit(
    reader: &mut Reader,
    record: &Record,
    before: Option<&Record>,
    mut findings: Findings,
) -> Result<()> {
    let kind = kind_of(&record.address)?;
    let mut facts = kind.facts(record)?;
    if let Some(before) = before {
        let known = kind.facts(before)?.references;
        facts
            .references
            .retain(|new| !known.iter().any(|old| (old.collection, &old.id) == (new.collection, &new.id)));
    } else if kind.about().is_namespaced()
        && let Some(reason) = unavailability(reader, &Namespace::address(&record.address.namespace)).await?
    {
        return Err(Error::invalid("namespace", reason));
    }
    check_references(reader, &record.address, &facts.references, &mut findings).await?;
    findings.into_result()?;

    if before.is_none() && reader.get(&record.address).await?.is_some() {
        return Err(Error::conflict("already_exists", format!("{} already exists", record.address)));
    }
    if before.is_none() {
        Offboarding::guard(reader, &facts.audience).await?;
    }
    for claim in facts.claims {
        if let Some(holder) =
            reader.claimant(&claim.value).await?.filter(|holder| holder.address != record.address)
        {
            let holder = if holder.address.namespace == record.address.namespace {
                holder.address.to_string()
            } else {
                "another namespace".into()
            };
            let advice = claim.advice.map(|advice| format!("; {advice}")).unwrap_or_default();
            return Err(Error::conflict(
                "already_exists",
                format!("this {} is taken by {holder}{advice}", claim.field),
            ));
        }
    }
    Ok(())
}

/// Up to `most` records outside `leaving` that still use `address`.
pub async fn users(
    reader: &mut Reader,
    address: &Address,
    leaving: &HashSet<Address>,
    most: usize,
) -> Result<Vec<Record>> {
    let (mut users, mut after) = (Vec::new(), None);
    while users.len() < most {
        let page = reader.referrers(address, after.as_ref(), 100).await?;
        let Some(last) = page.last() else { break };
        after = Some(last.address.clone());
        for record in page.into_iter().filter(|record| !leaving.contains(&record.address)) {
            // Whatever lives in a namespace keeps it, even a revoked key.
            let lives_there = *address == Namespace::address(&record.address.namespace);
            if lives_there || kind_of(&record.address)?.facts(&record)?.is_user {
                users.push(record);
            }
        }
    }
    users.truncate(most);
    Ok(users)
}

/// Refuses if anything outside `leaving` still uses `address`.
pub async fn check_unused(reader: &mut Reader, address: &Address, leaving: &HashSet<Address>) -> Result<()> {
    const NAMED: usize = 10;
    let users = users(reader, address, leaving, NAMED + 1).await?;
    if users.is_empty() {
        return Ok(());
    }
    let more = if users.len() > NAMED { ", and more" } else { "" };
    let name =
        |user: &Record| format!("{}{}", user.address, super::view::namespace_query(&user.address.namespace));
    let names: Vec<_> = users.iter().take(NAMED).map(name).collect();
    Err(Error::conflict("in_use", format!("{address} is used by {}{more}", names.join(", "))))
}
