//! Whether a replica may have a restored snapshot yet.

use pult_api::replica::{SnapshotNumber, SyncRequest};
use pult_api::restore::{Lineage, REPORT_FIRST, ReportState};
use pult_api::snapshot::ReplicaRole;
use pult_store::Restored;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// How a replica stands in one epoch.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Return {
    epoch: u64,
    pub state: ReportState,
    pub withdrawals: u64,
    /// The snapshot that it has reported on in full.
    #[serde(default)]
    pub(super) reported: Option<SnapshotNumber>,
}

impl Return {
    pub fn within(self, epoch: u64) -> Self {
        if self.epoch == epoch { self } else { Self { epoch, ..Self::default() } }
    }
}

/// Where the replica's history has parted from ours, if it has.
pub(super) fn fork(restored: &Restored, head: SnapshotNumber, theirs: &Lineage) -> Option<u64> {
    Lineage { ancestors: restored.ancestors.clone(), number: head }.fork_with(theirs)
}

/// A later snapshot of the same history says all that an earlier one does. That is only its reporter's
/// word, so it excuses no replica that can report for itself.
pub(super) fn is_covered(restored: &Restored, role: ReplicaRole, number: SnapshotNumber) -> bool {
    restored.reported.iter().any(|&(reporter, reported)| reporter == role && reported.includes(number))
}

/// Notes how the replica stands, and refuses it for as long as it would forget what only it knows.
pub fn receive(
    restored: &Restored,
    head: SnapshotNumber,
    call: &SyncRequest,
    noted: &mut Return,
) -> Result<()> {
    let bare = call.applied.map(|number| Lineage { ancestors: Vec::new(), number });
    *noted = noted.within(head.epoch);
    let is_told = |number| match call.lineage {
        Some(_) => noted.reported == Some(number),
        None => is_covered(restored, call.role, number),
    };
    let theirs = call.lineage.as_ref().or(bare.as_ref());
    let knows_more = theirs.is_some_and(|it| fork(restored, head, it).is_some() && !is_told(it.number));
    let has_taken_it = call.applied.is_some_and(|applied| head.includes(applied));
    noted.state = match noted.state {
        _ if knows_more && call.lineage.is_some() => ReportState::Reporting,
        _ if knows_more => ReportState::TooOld,
        ReportState::TooOld if has_taken_it => ReportState::TooOld,
        ReportState::Reported => ReportState::Reported,
        _ => ReportState::NothingNew,
    };
    match noted.state {
        ReportState::Reporting => Err(Error::conflict(
            REPORT_FIRST,
            "the control plane has been restored; report what was withdrawn after its backup first",
        )),
        ReportState::TooOld if knows_more && restored.confirmed.is_none() => Err(Error::conflict(
            "cannot_report",
            "the control plane has been restored, and this release cannot report what was withdrawn after its \
             backup; upgrade the replica, or confirm the list of replicas to do without its report",
        )),
        _ => Ok(()),
    }
}
