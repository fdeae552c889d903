//! Starting a deletion. The whole subtree is withdrawn in one transaction, and each member gets an
//! operation of its own, so a crash leaves nothing to work out again.

use std::collections::{HashMap, HashSet};

use pult_api::resource::Phase;
use pult_store::{Address, Deletion, Reader, Record};

use super::order::Order;
use super::steps;
use crate::access::{Namespace, Token};
use crate::automation::remote::Process;
use crate::error::{Error, Result};
use crate::fleet::machines::Machine;
use crate::fleet::mesh::Hop;
use crate::model::{Kind as _, Started, Writer, admission, kind_of};

/// The roots and all that they own, each once, the nearest to the roots first.
pub(super) async fn subtree(reader: &mut Reader, roots: Vec<Record>) -> Result<Vec<Record>> {
    let (mut known, mut members, mut visited) = (addresses(&roots), roots, 0);
    while let Some(member) = members.get(visited) {
        let children = reader.children(&member.address).await?;
        members.extend(children.into_iter().filter(|child| known.insert(child.address.clone())));
        visited += 1;
    }
    Ok(members)
}

fn addresses(records: &[Record]) -> HashSet<Address> {
    records.iter().map(|record| record.address.clone()).collect()
}

/// All or nothing: a member that is in use, or that refuses, refuses the command. What failed before is tried again.
pub async fn delete(writer: &mut Writer, root: &Record) -> Result<Started> {
    let members = subtree(&mut writer.tx, vec![root.clone()]).await?;
    let leaving = addresses(&members);
    for member in members.iter().filter(|member| member.phase != Phase::Deleting) {
        guard(member)?;
        admission::check_unused(&mut writer.tx, &member.address, &leaving).await?;
    }
    match start(writer, members).await?.filter(|started| started.address == root.address) {
        Some(started) => Ok(started),
        // It was being deleted already, and this caller needs an operation to wait for.
        None => start_one(writer, root, root.deletion.holds.clone()).await,
    }
}

/// For the server, which has nobody to refuse. What cannot go shows why and keeps working, and so
/// does what it uses. The rest goes, so that no key outlives its time because of a neighbour.
pub(super) async fn delete_what_can_go(writer: &mut Writer, roots: Vec<Record>) -> Result<()> {
    let mut members = subtree(&mut writer.tx, roots).await?;
    let all = addresses(&members);
    let mut leaving = all.clone();
    loop {
        let before = leaving.len();
        for member in members.iter().filter(|member| member.phase != Phase::Deleting) {
            let stays = |parent: &Address| all.contains(parent) && !leaving.contains(parent);
            if member.parent.as_ref().is_some_and(stays) && is_part_of_parent(member)? {
                leaving.remove(&member.address);
            } else if leaving.contains(&member.address)
                && let Some(reason) = obstacle(&mut writer.tx, member, &leaving).await?
            {
                leaving.remove(&member.address);
                steps::note_failure(&mut writer.tx, member.clone(), reason).await?;
            }
        }
        if leaving.len() == before {
            break;
        }
    }
    members.retain(|member| leaving.contains(&member.address));
    start(writer, members).await.map(drop)
}

/// A pipeline that stays needs its stand, and a machine its parts and its node's token.
fn is_part_of_parent(member: &Record) -> Result<bool> {
    let kind = kind_of(&member.address)?;
    let is_on_machine = member.parent.as_ref().is_some_and(is_machine);
    Ok(!kind.about().takes_parent || is_on_machine && kind.fixed_parent(member)?.is_some())
}

fn guard(member: &Record) -> Result<()> {
    if member.phase.is_leaving() { Ok(()) } else { kind_of(&member.address)?.guard_deletion(member) }
}

/// Whoever sees the record reads this, so it names nothing in another namespace.
async fn obstacle(
    reader: &mut Reader,
    member: &Record,
    leaving: &HashSet<Address>,
) -> Result<Option<String>> {
    const NAMED: usize = 5;
    match guard(member) {
        Err(Error(problem)) if problem.status < 500 => return Ok(Some(problem.detail)),
        outcome => outcome?,
    }
    let users = admission::users(reader, &member.address, leaving, NAMED).await?;
    let name = |Record { address, .. }: &Record| match address.namespace == member.address.namespace {
        true => address.to_string(),
        false => format!("{} outside its subtree", address.collection),
    };
    let mut names: Vec<_> = users.iter().map(name).collect();
    names.dedup();
    Ok((!names.is_empty()).then(|| format!("{} is used by {}", member.address, names.join(", "))))
}

/// Gives the operation that it started last, which is the first member's unless that had one.
async fn start(writer: &mut Writer, mut members: Vec<Record>) -> Result<Option<Started>> {
    let holds = holds(&members)?;
    let lifelines = lifelines(&members, &holds);
    members.retain(|member| !lifelines.contains(&member.address));
    let mut last = None;
    for member in members.iter().rev() {
        // Another member's kind may have changed it along with its own.
        let Some(mut member) = writer.tx.get(&member.address).await? else { continue };
        let holds = holds.get(&member.address).cloned().unwrap_or_default();
        if member.phase != Phase::Deleting {
            last = Some(start_one(writer, &member, holds).await?);
        } else if member.deletion.holds != holds {
            member.deletion.holds = holds;
            crate::model::put(&mut writer.tx, member).await?;
        }
    }
    Ok(last)
}

async fn start_one(writer: &mut Writer, before: &Record, holds: Vec<Address>) -> Result<Started> {
    let after = Record {
        phase: Phase::Deleting,
        revision: before.revision + 1,
        previous: None,
        deletion: Deletion { at: before.deletion.at, holds, ..Deletion::default() },
        ..before.clone()
    };
    writer.start("delete", (Some(before), &after), &steps::program(), (), true).await
}

/// For each member, the others that it uses and that can wait for it.
fn holds(members: &[Record]) -> Result<HashMap<Address, Vec<Address>>> {
    let places: HashMap<_, _> = members.iter().map(|member| &member.address).zip(0..).collect();
    let mut order = Order::new(members.len());
    for (place, member) in members.iter().enumerate() {
        for then in member.parent.iter().chain(&member.deletion.holds).filter_map(|it| places.get(it)) {
            order.require(place, *then);
        }
    }
    let mut all = HashMap::new();
    for (place, member) in members.iter().enumerate() {
        let (address, mut held) = (&member.address, member.deletion.holds.clone());
        let references = kind_of(address)?.facts(member)?.references;
        let used = references.iter().flat_map(|reference| admission::targets(address, reference));
        for target in used.chain([Namespace::address(&address.namespace)]) {
            // Between two that were leaving before, the order was settled with more of the tree in view.
            if let Some(&then) = places.get(&target)
                && !(member.phase.is_leaving() && members[then].phase.is_leaving())
                && !held.contains(&target)
                && order.prefer(place, then)
            {
                held.push(target);
            }
        }
        all.insert(address.clone(), held);
    }
    Ok(all)
}

fn is_machine(address: &Address) -> bool {
    address.collection == Machine::ABOUT.collection
}

/// Only its node can see a process gone. So the token and the hop of a machine with processes stay
/// until the machine's own turn comes.
fn lifelines(members: &[Record], holds: &HashMap<Address, Vec<Address>>) -> HashSet<Address> {
    let processes = holds.iter().filter(|(user, _)| user.collection == Process::ABOUT.collection);
    let busy: HashSet<_> = processes.flat_map(|(_, held)| held).filter(|it| is_machine(it)).collect();
    let links = [Token::ABOUT.collection, Hop::ABOUT.collection];
    let is_lifeline = |member: &&Record| {
        links.contains(&member.address.collection.as_str())
            && member.spec["machineId"].is_string()
            && member.parent.as_ref().is_some_and(|parent| busy.contains(parent))
    };
    members.iter().filter(is_lifeline).map(|member| member.address.clone()).collect()
}
