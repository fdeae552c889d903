//! How a replica follows the control plane. It always dials out.
//!
//! It calls `POST /replication/sync` in a loop. Each call is at once its heartbeat, its
//! acknowledgement, its request for a lease and its wait for the next changes.

use serde::{Deserialize, Serialize};

use crate::restore::Lineage;
use crate::secret::{Recipient, Sealed};
use crate::snapshot::{Entry, EntryId, ReplicaRole};

/// The number of a snapshot. Sequences of different epochs have nothing to do with each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct SnapshotNumber {
    pub epoch: u64,
    pub sequence: u64,
}

impl SnapshotNumber {
    pub const fn includes(self, other: Self) -> bool {
        self.epoch == other.epoch && self.sequence >= other.sequence
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SyncRequest {
    pub recipient: Recipient,
    /// Random, and new at each start of the process.
    pub incarnation: String,
    pub name: String,
    pub role: ReplicaRole,
    pub version: String,
    /// How long a lease should last. Absent for `never`.
    pub max_staleness_ms: Option<u64>,
    /// The acknowledgement: the snapshot that the replica both serves and has on disk.
    pub applied: Option<SnapshotNumber>,
    /// Of the snapshot that it serves. A release that cannot report after a restore sends none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Lineage>,
    /// The `reached` of the previous page, while that said `more`.
    pub cursor: Option<SnapshotNumber>,
    /// How long the answer may be held back while nothing changes. The control plane holds it for a
    /// second at most. A replica without a lease asks for 0.
    pub wait_ms: u64,
    /// All that is failing at this gateway now.
    pub troubles: Vec<Trouble>,
}

/// A provider or a model that a gateway sees failing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Trouble {
    #[serde(flatten)]
    pub id: EntryId,
    /// In pult's own words, and so without an address or a secret: "cannot be reached".
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SyncResponse {
    /// These changes start from nothing. They replace the replica's snapshot once the last page is in.
    pub reset: bool,
    pub changes: Vec<EntryChange>,
    pub reached: SnapshotNumber,
    /// Those of [`Lineage`], for the replica to keep with the snapshot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ancestors: Vec<SnapshotNumber>,
    /// More pages follow. Only the latest change of each entry is sent, so a snapshot is whole, and
    /// may be acknowledged, only at a page where this is false.
    pub more: bool,
    /// The control plane has stored a lease of `max_staleness_ms`. It counts from the moment the
    /// request was sent, and holds only once this page is applied. Never set together with `more`.
    pub leased: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EntryChange {
    #[serde(flatten)]
    pub id: EntryId,
    /// Absent when the entry is withdrawn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entry: Option<Entry>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<Sealed>,
}

/// `POST /replication/leave`. The replica has stopped serving and has erased its lease from disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeaveRequest {
    pub recipient: Recipient,
    /// A leave that arrives late must not end the lease of the process that came after.
    pub incarnation: String,
}
