//! Whether a replica is in touch, and how far behind it is.

use std::time::Duration;

use pult_api::replica::SnapshotNumber;
use pult_api::snapshot::ReplicaRole;
use pult_api::time::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Replica;
use crate::model::Typed;

/// A replica syncs every second, and is behind for a moment after every change.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaHealth {
    pub id: String,
    pub name: String,
    pub role: ReplicaRole,
    pub state: ReplicaState,
    /// How many changes it has yet to acknowledge.
    pub changes_behind: u64,
    pub last_contact_at: Time,
    pub lease_expires_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReplicaState {
    Current,
    /// It is in touch, and for five seconds has not caught up.
    Behind,
    /// It has not been heard from for five seconds.
    Silent,
    /// It was stopped cleanly.
    Left,
}

impl ReplicaHealth {
    pub(crate) fn of(replica: &Typed<Replica>, head: SnapshotNumber, now: Time) -> Self {
        let (private, contact) = (&replica.private, &replica.private.contact);
        let applied = contact.applied_snapshot.filter(|&applied| head.includes(applied));
        let state = if private.offered.is_none() {
            ReplicaState::Left
        } else if contact.silence(now) > PATIENCE {
            ReplicaState::Silent
        } else if private.behind_since.is_some_and(|since| now.since(since) > PATIENCE) {
            ReplicaState::Behind
        } else {
            ReplicaState::Current
        };
        Self {
            id: replica.address.id.clone(),
            name: replica.spec.name.clone(),
            role: replica.spec.role,
            state,
            changes_behind: head.sequence - applied.map_or(0, |applied| applied.sequence),
            last_contact_at: contact.last_contact_at,
            lease_expires_at: contact.lease_end(),
        }
    }

    pub(crate) fn trouble(&self, now: Time) -> Option<String> {
        let fault = match self.state {
            ReplicaState::Current | ReplicaState::Left => return None,
            ReplicaState::Behind => "it does not catch up with the changes",
            ReplicaState::Silent => "it is out of touch",
        };
        let has_lease = self.lease_expires_at.is_some_and(|end| end > now);
        let effect = if has_lease { "withdrawals wait for it" } else { "without a lease it serves nothing" };
        Some(format!("{fault}, and {effect}"))
    }
}

#[cfg(test)]
mod tests {
    use super::super::replica::ReplicaSpec;
    use super::*;
    use crate::model::blank;

    #[test]
    fn a_replica_is_behind_only_once_that_lasts() {
        let (now, head) = (Time::from_millis(100_000), SnapshotNumber { epoch: 1, sequence: 9 });
        let spec = ReplicaSpec { name: "edge".into(), role: ReplicaRole::Gateway, version: String::new() };
        let mut replica: Typed<Replica> = blank(Replica::address("edge"), spec);
        (replica.private.offered, replica.private.contact.last_contact_at) = (Some(head), now);
        let mut seen = |epoch, behind_for| {
            replica.private.contact.applied_snapshot = Some(SnapshotNumber { epoch, sequence: 7 });
            replica.private.behind_since = Some(now - Duration::from_secs(behind_for));
            let health = ReplicaHealth::of(&replica, head, now);
            (health.state, health.changes_behind)
        };
        assert_eq!(seen(1, 5), (ReplicaState::Current, 2));
        assert_eq!(seen(1, 6), (ReplicaState::Behind, 2));
        assert_eq!(seen(2, 6), (ReplicaState::Behind, 9));
    }
}
