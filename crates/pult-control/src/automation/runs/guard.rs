//! The checks on a run's changes that need the store. Every change passes here, whatever its route.

use pult_store::{Address, Reader, Record};

use super::Pipeline;
use crate::access::Provider;
use crate::agents::Secret;
use crate::auth::{Caller, RunScope};
use crate::automation::ownership::side_at;
use crate::error::{Error, Result};
use crate::fleet::jobs::Job;
use crate::fleet::machines::Machine;
use crate::model::{Kind as _, admission, kind_of};

/// `caller` is none for pult itself.
pub async fn guard(
    reader: &mut Reader,
    caller: Option<&Caller>,
    before: Option<&Record>,
    after: &Record,
) -> Result<()> {
    let Some((caller, run)) = caller.and_then(|caller| Some((caller, caller.run()?))) else { return Ok(()) };
    // It ends itself.
    if after.address == run.address {
        return Ok(());
    }
    if let Some(before) = before
        && side_at(reader, run, before.parent.as_ref()).await?.is_none()
    {
        return Err(run.does_not_own(&before.address));
    }
    if after.phase.is_leaving() {
        return Ok(());
    }
    run.check_ownable(&after.address.collection)?;
    if side_at(reader, run, after.parent.as_ref()).await?.is_none() {
        return Err(Error::forbidden(format!(
            "the parent must be {}, {}, or something of theirs",
            run.address, run.stand
        )));
    }
    // A transfer uses nothing anew.
    if before.is_none_or(|before| before.parent == after.parent) {
        check_references(reader, caller, run, after).await?;
    }
    Ok(())
}

async fn check_references(
    reader: &mut Reader,
    caller: &Caller,
    run: &RunScope,
    record: &Record,
) -> Result<()> {
    if record.address.collection == Job::ABOUT.collection && !record.spec["selector"].is_null() {
        return Err(Error::invalid("selector", "a run names the machines of its job in machineIds"));
    }
    for reference in kind_of(&record.address)?.facts(record)?.references {
        for address in admission::targets(&record.address, &reference) {
            if let Some(target) = reader.get(&address).await? {
                check_use(reader, caller, run, &target).await?;
            }
        }
    }
    Ok(())
}

pub async fn check_use(reader: &mut Reader, caller: &Caller, run: &RunScope, target: &Record) -> Result<()> {
    let (address, parent) = (&target.address, target.parent.as_ref());
    let collection = address.collection.as_str();
    if collection == Machine::ABOUT.collection && !run.has_machine(target) {
        return Err(run.lacks(&format!("use {address}"), "grants.machineIds or grants.machineLabels for it"));
    }
    // A model would put its credential to use.
    if collection == Provider::ABOUT.collection && side_at(reader, run, parent).await?.is_none() {
        return Err(Error::forbidden(format!(
            "{address} is not the run's own, so it cannot have a model on it"
        )));
    }
    if !caller.sees(target)? {
        return Err(Error::forbidden(format!(
            "{} may not use {address}, which is not in its namespace",
            run.address
        )));
    }
    if collection == Secret::ABOUT.collection
        && !caller.is_user_of(address)
        && side_at(reader, run, parent).await?.is_none()
    {
        let subject = Pipeline::subject(&run.stand.id);
        let cure = format!("{{resource: \"secret:{}\", relation: user, subject: \"{subject}\"}}", address.id);
        return Err(Error::forbidden(format!(
            "{subject} may not use {address}; that takes the relationship {cure}"
        )));
    }
    Ok(())
}

/// Refuses a secret or a machine that a step names, unless it is there and the run may use it.
pub async fn check_named(
    reader: &mut Reader,
    caller: &Caller,
    field: &str,
    address: &Address,
) -> Result<Record> {
    if let Some(reason) = admission::unavailability(reader, address).await? {
        return Err(Error::invalid(field, reason));
    }
    let record = reader.get(address).await?.ok_or_else(|| Error::not_found(address))?;
    check_use(reader, caller, super::lease::scope(caller)?, &record).await.map(|()| record)
}
