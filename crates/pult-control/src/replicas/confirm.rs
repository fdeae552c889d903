//! Deciding when the replicas have confirmed a change. pult's promise rests on this file.

use std::time::Duration;

use pult_api::replica::SnapshotNumber;
use pult_api::restore::{ReportState, UNKNOWN_REPLICAS};
use pult_api::snapshot::{EntryId, ReplicaRole, Table};
use pult_api::time::Time;
use pult_engine::{StepError, StepResult};
use pult_store::{Address, Reader, Wake};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::Instant;

use super::Replica;
use crate::after_restore::{UNCONFIRMED, unconfirmed_since};
use crate::error::Result;
use crate::model::programs::Attempt;
use crate::model::{Kind as _, Typed, entry_id};

/// A grant does not wait for a replica that has been silent for longer.
const SILENCE: Duration = Duration::from_secs(3);
const GRANT_TIMEOUT: Duration = Duration::from_secs(60);
/// A wait shorter than this is not worth a write to report it.
const NOTEWORTHY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub enum Demand {
    /// Every replica that is in touch, and at least one that enforces the change.
    Grant { deadline: Time },
    /// Every replica that could still serve the old snapshot, for as long as that takes.
    Withdrawal,
}

impl Demand {
    pub fn grant() -> Self {
        Self::Grant { deadline: Time::now() + GRANT_TIMEOUT }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct ReplicaConfirmation {
    name: String,
    role: ReplicaRole,
    /// It serves the latest change, and has it on disk.
    confirmed: bool,
}

/// The replicas that count, and whether each has applied the change.
fn roll_call(
    replicas: &[Typed<Replica>],
    table: Table,
    change: SnapshotNumber,
    demand: Demand,
    now: Time,
) -> Vec<ReplicaConfirmation> {
    let is_grant = matches!(demand, Demand::Grant { .. });
    let counted = replicas.iter().filter(|replica| {
        let contact = &replica.private.contact;
        // It is in touch, but is given no change until its report is in or done without.
        let is_held_back = contact.applied_snapshot.is_none()
            && matches!(replica.private.since_restore.state, ReportState::Reporting | ReportState::TooOld);
        table.reaches(replica.spec.role)
            && contact.lease_end().is_some_and(|end| end > now)
            && (!is_grant || contact.silence(now) <= SILENCE && !is_held_back)
    });
    let answer = |replica: &Typed<Replica>| ReplicaConfirmation {
        name: replica.spec.name.clone(),
        role: replica.spec.role,
        confirmed: replica.private.contact.applied_snapshot.is_some_and(|applied| applied.includes(change)),
    };
    counted.map(answer).collect()
}

/// `None` when the change is confirmed. Otherwise the names of the replicas that are behind, of
/// which there are none while no replica is there to enforce a grant.
fn judge(
    replicas: &[Typed<Replica>],
    table: Table,
    change: SnapshotNumber,
    demand: Demand,
    now: Time,
) -> Option<Vec<String>> {
    let is_grant = matches!(demand, Demand::Grant { .. });
    let counted = roll_call(replicas, table, change, demand, now);
    let behind = counted.iter().filter(|replica| !replica.confirmed);
    let behind: Vec<_> = behind.map(|replica| replica.name.clone()).collect();
    let enforcer =
        if table.reaches(ReplicaRole::Gateway) { ReplicaRole::Gateway } else { ReplicaRole::Registry };
    let is_enforced = !is_grant || counted.iter().any(|replica| replica.role == enforcer);
    (!behind.is_empty() || !is_enforced).then_some(behind)
}

/// The snapshot in which the resource's entry last changed, if its kind has entries.
pub async fn last_change(reader: &mut Reader, address: &Address) -> Result<Option<SnapshotNumber>> {
    let Some(id) = entry_id(address)? else { return Ok(None) };
    Ok(Some(reader.last_change_of(&id).await?))
}

/// After a restore there may be replicas that no record knows of.
async fn lacks_list(reader: &mut Reader, demand: Demand) -> Result<bool> {
    Ok(matches!(demand, Demand::Withdrawal) && unconfirmed_since(reader).await?.is_some())
}

/// Whether no replica can serve the resource as it was before its last change.
pub async fn is_withdrawn(reader: &mut Reader, address: &Address) -> Result<bool> {
    let demand = Demand::Withdrawal;
    Ok(!lacks_list(reader, demand).await? && unconfirmed(reader, address, demand).await?.is_empty())
}

/// The names of the replicas that have yet to confirm the resource as it is now.
pub async fn unconfirmed(reader: &mut Reader, address: &Address, demand: Demand) -> Result<Vec<String>> {
    let Some(id) = entry_id(address)? else { return Ok(Vec::new()) };
    let change = reader.last_change_of(&id).await?;
    let replicas = Replica::all(reader).await?;
    let mut behind = judge(&replicas, id.table, change, demand, Time::now()).unwrap_or_default();
    behind.extend(lacks_list(reader, demand).await?.then(|| UNKNOWN_REPLICAS.into()));
    Ok(behind)
}

/// Every replica that a withdrawal waits for, and whether it has confirmed the resource as it is now.
pub async fn confirmations(reader: &mut Reader, address: &Address) -> Result<Vec<ReplicaConfirmation>> {
    let Some(id) = entry_id(address)? else { return Ok(Vec::new()) };
    let change = reader.last_change_of(&id).await?;
    let mut all = roll_call(&Replica::all(reader).await?, id.table, change, Demand::Withdrawal, Time::now());
    all.sort_by(|one, other| one.name.cmp(&other.name));
    if lacks_list(reader, Demand::Withdrawal).await? {
        let name = UNKNOWN_REPLICAS.into();
        all.push(ReplicaConfirmation { name, role: ReplicaRole::Gateway, confirmed: false });
    }
    Ok(all)
}

/// Waits until the replicas have confirmed the resource's entry as it is now, and returns the
/// [`last_change`] that they confirmed.
pub async fn confirm(
    attempt: &Attempt,
    address: &Address,
    demand: Demand,
) -> StepResult<Option<SnapshotNumber>> {
    let Some(id) = entry_id(address)? else { return Ok(None) };
    confirm_entry(attempt, &id, demand).await.map(Some)
}

pub async fn confirm_entry(attempt: &Attempt, id: &EntryId, demand: Demand) -> StepResult<SnapshotNumber> {
    let store = &attempt.app.store;
    let mut wakes = store.subscribe();
    let change = store.glance(|mut reader| async move { reader.last_change_of(id).await }).await?;
    if matches!(demand, Demand::Withdrawal) && lacks_list(&mut store.read().await?, demand).await? {
        attempt.report(format!("in force, but {UNCONFIRMED}")).await?;
        // Many may wait here, and for long, so no heartbeat wakes them.
        while lacks_list(&mut store.read().await?, demand).await? {
            wakes.wait(|_| false).await;
        }
    }
    let (began, mut reported) = (Instant::now(), String::new());
    loop {
        let replicas = attempt.app.roster.read(store).await?;
        let Some(behind) = judge(&replicas, id.table, change, demand, Time::now()) else { return Ok(change) };
        let awaited = if behind.is_empty() { "a replica to connect".into() } else { behind.join(", ") };
        if matches!(demand, Demand::Grant { deadline } if deadline <= Time::now()) {
            return Err(StepError::fail("verification_timeout", format!("gave up waiting for {awaited}")));
        }
        if awaited != reported && began.elapsed() > NOTEWORTHY {
            attempt.report(format!("waiting for {awaited}")).await?;
            reported = awaited;
        }
        wakes.wait(|wake| matches!(wake, Wake::Collection(name) if name == Replica::ABOUT.collection)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::super::replica::{Contact, ReplicaSpec};
    use super::*;
    use crate::model::blank;

    const NOW: Time = Time::from_millis(1_000_000);
    const CHANGE: SnapshotNumber = SnapshotNumber { epoch: 1, sequence: 5 };
    const GRANT: Demand = Demand::Grant { deadline: Time::NEVER };

    fn replica(
        name: &str,
        role: ReplicaRole,
        (epoch, sequence): (u64, u64),
        silent_ms: i64,
        lease_ms: Option<i64>,
    ) -> Typed<Replica> {
        let mut replica: Typed<Replica> =
            blank(Replica::address(name), ReplicaSpec { name: name.into(), role, version: String::new() });
        replica.private.contact = Contact {
            applied_snapshot: Some(SnapshotNumber { epoch, sequence }),
            last_contact_at: Time::from_millis(NOW.millis() - silent_ms),
            lease_expires_at: lease_ms.map(|left| Time::from_millis(NOW.millis() + left)),
        };
        replica
    }

    #[test]
    fn a_withdrawal_waits_for_every_lease_and_a_grant_only_for_the_living() {
        use ReplicaRole::{Gateway, Registry};
        let replicas = [
            replica("current", Gateway, (1, 6), 0, Some(1)),
            replica("slow", Gateway, (1, 4), 3_000, Some(1)),
            replica("silent", Gateway, (1, 4), 3_001, Some(1)),
            replica("other-epoch", Gateway, (2, 9), 0, Some(1)),
            replica("expired", Gateway, (1, 4), 0, Some(0)),
            replica("left", Gateway, (1, 4), 0, None),
            replica("registry", Registry, (1, 4), 0, Some(1)),
        ];
        let behind = |table, demand| judge(&replicas, table, CHANGE, demand, NOW).unwrap().join(" ");
        assert_eq!(behind(Table::Key, Demand::Withdrawal), "slow silent other-epoch registry");
        assert_eq!(behind(Table::Model, GRANT), "slow other-epoch");
        assert_eq!(behind(Table::Agent, GRANT), "registry");
        assert_eq!(judge(&replicas[..1], Table::Key, CHANGE, Demand::Withdrawal, NOW), None);
    }

    #[test]
    fn a_grant_that_nobody_enforces_is_not_confirmed() {
        let replicas = [replica("registry", ReplicaRole::Registry, (1, 5), 0, Some(1))];
        assert_eq!(judge(&replicas, Table::Key, CHANGE, GRANT, NOW), Some(vec![]));
        assert_eq!(judge(&[], Table::Key, CHANGE, Demand::Withdrawal, NOW), None);
    }
}
