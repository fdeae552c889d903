//! What NICs and disks share: each is a child of one machine, and has a name there.

use pult_store::{Address, Record};

use super::Machine;
use super::guid::guid_claim;
use crate::access::tidy_name;
use crate::error::Findings;
use crate::model::{Claim, Kind as _};

/// The id of the machine that this record is, or is a part of.
pub fn machine_of(record: &Record) -> Option<&str> {
    let collection = record.address.collection.as_str();
    if collection == Machine::ABOUT.collection {
        return Some(&record.address.id);
    }
    let is_part = [super::Nic::ABOUT.collection, super::Disk::ABOUT.collection].contains(&collection);
    record.spec["machineId"].as_str().filter(|_| is_part)
}

/// `machineId` is set once, so a change that names another is refused for that.
pub fn attach(parent: &mut Option<Address>, machine: &str, is_new: bool, findings: &mut Findings) {
    let machine = Machine::address(machine);
    let is_machine = *parent.get_or_insert_with(|| machine.clone()) == machine;
    findings.require(is_machine || !is_new, "parent", "must be the machine of machineId, or be left out");
}

/// The id `gpu-1.eth0` on the machine `gpu-1` gives the name `eth0`.
pub fn name_after_id(name: &mut String, id: &str, machine: &str, findings: &mut Findings) {
    let short =
        id.strip_prefix(machine).and_then(|rest| rest.strip_prefix('.')).filter(|rest| !rest.is_empty());
    tidy_name(name, short.unwrap_or(id), "name", findings);
}

pub fn claims(part: &Address, machine: &str, name: &str) -> Vec<Claim> {
    vec![guid_claim(part), Claim::new("name", &part.collection, format!("{machine}/{name}"))]
}
