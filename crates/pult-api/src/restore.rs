//! What follows a restore. A replica is asked about each entry that the backup holds, and says what
//! of it was withdrawn since. So it needs no record of withdrawals, only its snapshot.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::replica::SnapshotNumber;
use crate::secret::{Recipient, Sha256};
use crate::snapshot::{AgentEntry, Entry, EntryId, KeyEntry, ReplicaRole, RouteEntry, SpendEntry, Table};
use crate::time::Time;

/// The code of the refusal by which a sync asks for a report.
pub const REPORT_FIRST: &str = "report_first";
/// Stands among the names of unconfirmed replicas while their list is not confirmed.
pub const UNKNOWN_REPLICAS: &str = "(any replica unknown since the restore)";
/// A report holds no more withdrawals, and no more totals of spending.
pub const MOST_IN_A_REPORT: usize = 64;

/// A snapshot's number, and the way that led to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// For each restore, oldest first, the snapshot that its backup held.
    pub ancestors: Vec<SnapshotNumber>,
    pub number: SnapshotNumber,
}

impl Lineage {
    /// A replica keeps only so many of the latest ancestors.
    pub const MOST_ANCESTORS: usize = 6;

    /// The last snapshot that both have gone through, if `other` has gone on from it in a way that a
    /// restore has taken from us. Not so for one that lags, is of another installation, or follows a
    /// copy that was restored from a backup of our present epoch.
    pub fn fork_with(&self, other: &Self) -> Option<u64> {
        let ours = || self.ancestors.iter().chain([&self.number]);
        let mut theirs = other.ancestors.iter().chain([&other.number]).rev();
        let (ours, theirs) = theirs.find_map(|it| Some((ours().find(|own| own.epoch == it.epoch)?, it)))?;
        let has_gone_on = *theirs != other.number || theirs.sequence > ours.sequence;
        (has_gone_on && *ours != self.number).then(|| ours.sequence.min(theirs.sequence))
    }
}

/// `POST /replication/baseline`: the entries as they were at the fork, a page at a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BaselineRequest {
    pub role: ReplicaRole,
    pub lineage: Lineage,
    /// The `reached` of the previous page.
    pub cursor: Option<SnapshotNumber>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BaselinePage {
    pub entries: Vec<(EntryId, Entry)>,
    pub reached: SnapshotNumber,
    pub more: bool,
}

/// `POST /replication/report`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub recipient: Recipient,
    pub lineage: Lineage,
    /// Of the baseline's pages. Another restore makes the replica start again.
    pub epoch: u64,
    pub withdrawn: Vec<(EntryId, Vec<Withdrawn>)>,
    pub spent: Vec<SpendEntry>,
    pub is_last: bool,
}

/// Something that an entry granted, and no longer does. None of these can grant anything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Withdrawn {
    Everything,
    /// A key's secret works no longer than this.
    Secret {
        hash: Sha256,
        until: Time,
    },
    /// From a key or a route.
    Model(String),
    /// From a key.
    Agent(String),
    /// A key expires no later than this.
    After(Time),
    /// An agent's route to this workload, and the one that took its place.
    Workload {
        name: String,
        successor: Option<String>,
    },
}

impl Withdrawn {
    /// The tables whose entries a replica is asked about.
    pub const fn concerns(table: Table) -> bool {
        !matches!(table, Table::Tier | Table::Spend | Table::AgentPolicy)
    }

    /// What `earlier` grants and `later` does not.
    pub fn between(earlier: &Entry, later: Option<&Entry>) -> Vec<Self> {
        let token = |entry: &Entry| match entry {
            Entry::Token(token) => Some(token.hash),
            Entry::UserToken(user) => Some(user.token.hash),
            _ => None,
        };
        match (earlier, later) {
            (Entry::Agent(earlier), Some(Entry::Agent(later))) => of_agent(earlier, Some(later)),
            (Entry::Agent(earlier), _) => of_agent(earlier, None),
            (Entry::Key(earlier), Some(Entry::Key(later))) if earlier.owner == later.owner => {
                of_key(earlier, later)
            }
            (Entry::Route(earlier), Some(Entry::Route(later))) => {
                let dropped = targets(earlier).filter(|id| targets(later).all(|kept| kept != *id));
                dropped.cloned().map(Self::Model).collect()
            }
            (Entry::Token(_) | Entry::UserToken(_), Some(later)) if token(earlier) == token(later) => {
                Vec::new()
            }
            (Entry::Invoker(earlier), Some(Entry::Invoker(later))) if earlier == later => Vec::new(),
            // Or its id has been used again, for somebody else.
            (Entry::Key(_) | Entry::Token(_) | Entry::UserToken(_) | Entry::Invoker(_), _) | (_, None) => {
                vec![Self::Everything]
            }
            _ => Vec::new(),
        }
    }

    pub fn is_granted_by(&self, entry: &Entry) -> bool {
        match (self, entry) {
            (Self::Everything, _) => true,
            (Self::Secret { hash, until }, Entry::Key(key)) => end_of(key, *hash) > *until,
            (Self::Model(id), Entry::Key(key)) => key.model_ids.contains(id),
            (Self::Model(id), Entry::Route(route)) => targets(route).any(|target| target == id),
            (Self::Agent(id), Entry::Key(key)) => key.agent_ids.contains(id),
            (Self::After(time), Entry::Key(key)) => expiry(key) > *time,
            (Self::Workload { name, .. }, Entry::Agent(agent)) => has_workload(agent, name),
            _ => false,
        }
    }
}

fn expiry(key: &KeyEntry) -> Time {
    key.expires_at.unwrap_or(Time::NEVER)
}

/// When a secret stops working, apart from the key's expiry.
fn end_of(key: &KeyEntry, hash: Sha256) -> Time {
    let accepted = key.secrets.iter().find(|secret| secret.hash == hash);
    accepted.map_or(Time::default(), |secret| secret.until.unwrap_or(Time::NEVER))
}

fn of_key(earlier: &KeyEntry, later: &KeyEntry) -> Vec<Withdrawn> {
    let secrets =
        earlier.secrets.iter().map(|it| (it.hash, end_of(later, it.hash), it.until.unwrap_or(Time::NEVER)));
    let secrets = secrets.filter(|(_, until, was)| until < was);
    let models = earlier.model_ids.iter().filter(|id| !later.model_ids.contains(id));
    let agents = earlier.agent_ids.iter().filter(|id| !later.agent_ids.contains(id));
    secrets
        .map(|(hash, until, _)| Withdrawn::Secret { hash, until })
        .chain(models.cloned().map(Withdrawn::Model))
        .chain(agents.cloned().map(Withdrawn::Agent))
        .chain((expiry(later) < expiry(earlier)).then(|| Withdrawn::After(expiry(later))))
        .collect()
}

fn targets(route: &RouteEntry) -> impl Iterator<Item = &String> {
    route.targets.iter().filter(|target| target.weight > 0).map(|target| &target.model_id)
}

fn has_workload(agent: &AgentEntry, name: &str) -> bool {
    agent.selected.iter().chain(&agent.withheld).any(|route| route.name == name)
}

fn of_agent(earlier: &AgentEntry, later: Option<&AgentEntry>) -> Vec<Withdrawn> {
    let gone = earlier.selected.iter().filter(|it| later.is_none_or(|later| !has_workload(later, &it.name)));
    let successor = later.and_then(|later| later.selected.as_ref()).map(|route| route.name.clone());
    gone.map(|route| Withdrawn::Workload { name: route.name.clone(), successor: successor.clone() }).collect()
}

/// `GET /restore`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RestoreStatus {
    /// Of the latest restore. Null if there has been none.
    pub restored_at: Option<Time>,
    /// Until then, no withdrawal is reported done.
    pub confirmed_at: Option<Time>,
    pub confirmed_by: Option<String>,
    /// Those of the backup, and those that have called since.
    pub replicas: Vec<ReplicaReturn>,
    /// Each is listed until its resource is changed or deleted.
    #[serde(default)]
    pub misses: Vec<Miss>,
}

/// A withdrawal that a replica has reported, and that the control plane had to refuse.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "MissedWithdrawal")]
pub struct Miss {
    /// What is in force again.
    pub resource_link: String,
    pub reason: String,
    pub at: Time,
}

impl RestoreStatus {
    pub const fn awaits_confirmation(&self) -> bool {
        self.restored_at.is_some() && self.confirmed_at.is_none()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaReturn {
    pub id: String,
    pub name: String,
    pub role: ReplicaRole,
    pub report: ReportState,
    /// How many resources its report has changed.
    pub withdrawals: u64,
    pub last_contact_at: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReportState {
    /// It has not called since the restore.
    #[default]
    Absent,
    Reporting,
    Reported,
    /// It knows no more than the backup; or it cannot report, and another has reported for it.
    NothingNew,
    /// It knows more, and is of a release that cannot report.
    TooOld,
}

impl ReportState {
    /// The list cannot be confirmed with such a replica on it.
    pub const fn is_awaited(self) -> bool {
        matches!(self, Self::Absent | Self::Reporting)
    }
}

/// `POST /restore/confirmation`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaList {
    /// Every replica there is. Sending this asserts that no other is running, or will start from its folder.
    pub replica_ids: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lineage(numbers: &[(u64, u64)]) -> Lineage {
        let mut ancestors: Vec<_> =
            numbers.iter().map(|&(epoch, sequence)| SnapshotNumber { epoch, sequence }).collect();
        Lineage { number: ancestors.pop().unwrap(), ancestors }
    }

    #[test]
    fn only_a_replica_on_a_lost_branch_has_something_to_report() {
        let fork = |theirs: &[(u64, u64)]| lineage(&[(1, 10), (2, 20), (3, 30)]).fork_with(&lineage(theirs));
        assert_eq!(fork(&[(1, 10), (2, 21)]), Some(20), "ahead of the last backup");
        assert_eq!(fork(&[(1, 15)]), Some(10), "away for two restores");
        assert_eq!(fork(&[(1, 10), (2, 25), (7, 26)]), Some(20), "a newer backup was restored before");
        assert_eq!(fork(&[(1, 4), (7, 26)]), Some(4), "an older backup was restored before");
        assert_eq!(fork(&[(1, 10), (2, 20)]), None, "level with the backup");
        assert_eq!(fork(&[(1, 9)]), None, "behind the backup");
        assert_eq!(fork(&[(1, 10), (2, 20), (3, 25)]), None, "in this epoch");
        assert_eq!(fork(&[(1, 10), (2, 20), (3, 25), (7, 40)]), None, "of a drill on a copy");
        assert_eq!(fork(&[(8, 5), (9, 99)]), None, "of another installation");
    }
}
