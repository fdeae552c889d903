//! How a replica follows the control plane. It always dials out.
//!
//! It calls `POST /replication/sync` in a loop. Each call is at once its heartbeat, its
//! acknowledgement, its request for a lease and its wait for the next changes.

use std::fmt;
use std::str::FromStr;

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
    /// The lease holds only in this pod, so the control plane may end it when the pod has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<Pod>,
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

/// A Kubernetes pod, as `NAMESPACE/NAME/UID`. Each part is safe in a path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pod([String; 3]);

impl Pod {
    pub fn namespace(&self) -> &str {
        &self.0[0]
    }

    pub fn name(&self) -> &str {
        &self.0[1]
    }

    pub fn uid(&self) -> &str {
        &self.0[2]
    }
}

impl FromStr for Pod {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = |part: &String| {
            part.len() <= 253
                && part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-'))
        };
        let parts = <[String; 3]>::try_from(text.split('/').map(String::from).collect::<Vec<_>>()).ok();
        parts.filter(|parts| parts.iter().all(is_name)).map(Self).ok_or("expected a pod's NAMESPACE/NAME/UID")
    }
}

impl TryFrom<String> for Pod {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Pod> for String {
    fn from(pod: Pod) -> Self {
        pod.0.join("/")
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace(), self.name())
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_three_names_that_stay_names_in_a_path() {
        let pod: Pod = "pult/gateway-0.a/1f-2".parse().unwrap();
        assert_eq!((pod.namespace(), pod.name(), pod.uid()), ("pult", "gateway-0.a", "1f-2"));
        for wrong in ["", "a/b", "a/b/c/d", "a//c", "a/../c", "a/b?watch/c", "$(NAMESPACE)/b/c"] {
            assert!(wrong.parse::<Pod>().is_err(), "{wrong}");
        }
    }
}
