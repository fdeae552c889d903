//! The kind. A replica makes its own record, the first time that it syncs.

use std::time::Duration;

use pult_api::replica::{Pod, SnapshotNumber, Trouble};
use pult_api::snapshot::ReplicaRole;
use pult_api::time::Time;
use pult_store::{Address, Reader, Transaction};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CLOCK_MARGIN;
use super::pods::Lodging;
use crate::clock;
use crate::error::Result;
use crate::http::Endpoint;
use crate::model::{About, Creation, Kind, Nothing, Scope, Typed, all};

pub struct Replica;

/// Starts the name of a replica inside an API or worker process. Its record goes once its lease has.
pub const INTERNAL_REPLICA_PREFIX: &str = "internal/";

/// A gateway or registry process. Deleting one asserts that it is dead: withdrawals stop waiting for it.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReplicaSpec {
    pub name: String,
    pub role: ReplicaRole,
    pub version: String,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Contact {
    /// The snapshot that it serves and has on disk.
    pub applied_snapshot: Option<SnapshotNumber>,
    pub last_contact_at: Time,
    /// Until then it may serve, and withdrawals wait for it. Null once it has left.
    pub lease_expires_at: Option<Time>,
}

impl Contact {
    /// The replica counts its lease in time that has really passed, whatever our clock does.
    pub fn lease_end(&self) -> Option<Time> {
        let skipped = clock::most_skipped_since(self.last_contact_at);
        self.lease_expires_at.map(|end| end + skipped)
    }

    /// A contact that lies in the future is from before the clock was set back.
    pub fn silence(&self, now: Time) -> Duration {
        now.since(self.last_contact_at).max(self.last_contact_at.since(now))
    }

    /// Carries the lease over to the clock as it is now, with no less left than it had.
    pub fn note(&mut self, now: Time) {
        // Less is the skew between two servers, which would come off the lease at each change of server.
        let set_back = self.last_contact_at.since(now).saturating_sub(CLOCK_MARGIN);
        let skipped = clock::skipped_since(self.last_contact_at);
        self.lease_expires_at =
            self.lease_expires_at.map(|end| if end == Time::NEVER { end } else { end + skipped - set_back });
        self.last_contact_at = now;
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct ReplicaPrivate {
    /// Of the process that synced last.
    pub incarnation: String,
    #[serde(default)]
    former_incarnation: String,
    pub troubles: Vec<Trouble>,
    pub contact: Contact,
    /// The newest snapshot at its last sync. To be current, it must have applied that by the next.
    pub offered: Option<SnapshotNumber>,
    /// The first of the syncs in a row at which it was not current.
    pub behind_since: Option<Time>,
    #[serde(default)]
    pub since_restore: crate::after_restore::Return,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lodging: Option<Lodging>,
}

impl ReplicaPrivate {
    /// A frozen API process can bring an ended process's sync and leave late. They must not end its successor's lease.
    pub fn note_incarnation(&mut self, incarnation: &str) {
        if incarnation != self.incarnation && incarnation != self.former_incarnation {
            self.former_incarnation = std::mem::replace(&mut self.incarnation, incarnation.into());
        }
    }

    /// After `note_incarnation`, so that a late sync does not bring back an ended process's pod.
    pub fn note_pod(&mut self, incarnation: &str, pod: Option<&Pod>) {
        if incarnation == self.incarnation && pod != self.lodging.as_ref().map(|lodging| &lodging.pod) {
            self.lodging = pod.map(|pod| Lodging { pod: pod.clone(), seen: None });
        }
    }
}

impl Replica {
    pub async fn all(reader: &mut Reader) -> Result<Vec<Typed<Self>>> {
        all::<Self>(reader).await
    }

    /// Such processes come and go with each deployment, and nobody would delete their replicas.
    pub async fn forget_gone_internal(tx: &mut Transaction) -> Result<()> {
        let long_ago = Time::now() - Duration::from_secs(60);
        for replica in Self::all(tx).await? {
            let contact = &replica.private.contact;
            if replica.spec.name.starts_with(INTERNAL_REPLICA_PREFIX)
                && contact.lease_end().unwrap_or(contact.last_contact_at).max(contact.last_contact_at)
                    < long_ago
            {
                tx.remove(&replica.address).await?;
            }
        }
        Ok(())
    }

    pub fn address(id: &str) -> Address {
        Address::new(Self::ABOUT.collection, "", id)
    }
}

impl Kind for Replica {
    const ABOUT: About = About {
        creation: Creation::Special,
        changeable: false,
        names: &["/name"],
        columns: &[
            ("NAME", "/name"),
            ("ROLE", "/role"),
            ("SNAPSHOT", "/appliedSnapshot/sequence"),
            ("LAST CONTACT", "/lastContactAt"),
            ("LEASE ENDS", "/leaseExpiresAt"),
        ],
        ..About::new("Replica", "replicas", "replica", Scope::Installation)
    };

    type Spec = ReplicaSpec;
    type State = Nothing;
    type Private = ReplicaPrivate;
    type Derived = Contact;

    fn derived(replica: &Typed<Self>) -> Contact {
        replica.private.contact.clone()
    }

    fn endpoints() -> Vec<Endpoint> {
        super::sync::endpoints()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_sync_does_not_bring_back_an_ended_process() {
        let mut private = ReplicaPrivate::default();
        for (syncs, counts) in
            [("old", "old"), ("new", "new"), ("new", "new"), ("old", "new"), ("next", "next")]
        {
            private.note_incarnation(syncs);
            assert_eq!(private.incarnation, counts);
        }
    }
}
