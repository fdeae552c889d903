//! What was observed of a service, and what pult remembers about it.

use std::collections::BTreeSet;

use pult_api::resource::VerifiedState;
use pult_api::time::Time;
use pult_kube::helm::{Deviation, HelmError, Rendering, Revision};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use serde_json::Value;

use super::config::Mode;
use crate::error::Error;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Pending,
    Waiting,
    Installing,
    Upgrading,
    Starting,
    Uninstalling,
    Ready,
    OutOfSync,
    Absent,
    NoCluster,
    Blocked,
    Failed,
    Degraded,
    Unreachable,
}

impl Status {
    pub const fn is_underway(self) -> bool {
        use Status::*;
        matches!(self, Pending | Waiting | Installing | Upgrading | Starting | Uninstalling)
    }

    pub const fn is_trouble(self) -> bool {
        matches!(self, Self::Blocked | Self::Failed | Self::Degraded | Self::Unreachable)
    }

    pub const fn verified(self) -> VerifiedState {
        match self {
            Self::Ready => VerifiedState::Enabled,
            Self::Absent => VerifiedState::Disabled,
            _ if self.is_trouble() => VerifiedState::Degraded,
            _ => VerifiedState::Pending,
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ServiceState {
    pub status: Status,
    /// A word for programs, such as `upgrade_failed`.
    pub reason: Option<String>,
    pub message: Option<String>,
    /// Whether the pods of the release were ready when last seen, whichever revision that is.
    pub ready: bool,
    /// After the patches.
    pub mode: Mode,
    pub release: Option<ReleaseState>,
    /// Objects that differ from the release, and were not put back.
    pub drift: Vec<Drift>,
    /// What patches set, and the chart had before an upgrade but has no longer.
    pub stale_keys: Vec<StaleKey>,
    pub last_repair: Option<Repair>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseState {
    pub revision: u64,
    /// In helm's words, such as `deployed`.
    pub status: String,
    pub chart: String,
    pub version: String,
    pub app_version: Option<String>,
}

impl ReleaseState {
    pub fn of(revision: &Revision, rendering: &Rendering) -> Self {
        Self {
            revision: revision.number,
            status: revision.status.clone(),
            chart: rendering.chart.clone(),
            version: rendering.version.clone(),
            app_version: rendering.app_version.clone(),
        }
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Drift {
    pub object: String,
    pub missing: bool,
    pub paths: Vec<String>,
}

impl Drift {
    pub const MOST: usize = 50;

    pub fn of(deviation: &Deviation) -> Self {
        let paths = deviation.paths.iter().take(Self::MOST).cloned().collect();
        Self { object: deviation.id.to_string(), missing: deviation.paths.is_empty(), paths }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StaleKey {
    pub patch_id: String,
    pub path: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Repair {
    pub at: Time,
    pub detail: String,
}

/// The leader writes the ledger, and commands the rest.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Bookkeeping {
    /// How many syncs were asked for.
    pub syncs: u64,
    /// The inputs that the last was asked for. It applies no others.
    pub sync_inputs: String,
    /// As of the last command, so that one change cannot both lift the guard and pass it.
    pub was_critical: bool,
    pub ledger: Ledger,
}

/// Its digests are those of [`super::catalog::Marks`].
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Ledger {
    /// What the status speaks of.
    pub judged: String,
    pub synced: u64,
    /// Stored before helm starts, so that a pending revision is known as one that pult left.
    pub is_applying: bool,
    /// Where that helm was started.
    pub place: String,
    /// The names of what is being uninstalled. helm forgets a release even if its objects outlast the timeout.
    pub leftovers: Vec<Value>,
    pub applied: Option<Applied>,
    pub failure: Option<Failure>,
    pub secret_fields: SecretFields,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Applied {
    pub source: String,
    pub inputs: String,
    pub version: String,
    /// Any later one is someone else's doing.
    pub revision: u64,
}

/// A failure that is not tried again until something changes.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub attempt: String,
    /// Of the latest revision, if the failure has made one. With any other, someone has stepped in.
    pub uid: Option<String>,
    pub outcome: Outcome,
    /// An installation ran out of time, and its pods may yet come up.
    pub awaits_pods: bool,
}

/// The fields of a release's objects that follow from a secret.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SecretFields {
    /// They could not be told from the others.
    pub is_any: bool,
    pub known: BTreeSet<(String, String)>,
}

impl SecretFields {
    pub fn any() -> Self {
        Self { is_any: true, ..Self::default() }
    }

    pub fn add(&mut self, more: &Self) {
        self.is_any |= more.is_any;
        self.known.extend(more.known.iter().cloned());
    }
}

/// Where a look at a service has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub status: Status,
    pub reason: Option<String>,
    pub message: Option<String>,
}

impl Outcome {
    pub fn new(status: Status, reason: &str, message: impl Into<String>) -> Self {
        Self { status, reason: Some(reason.into()), message: Some(message.into()) }
    }

    /// `reason` stands unless helm could not be run at all.
    pub fn of_helm(reason: &str, error: &HelmError) -> Self {
        let reason = if matches!(error, HelmError::Unavailable(_)) { "helm_unavailable" } else { reason };
        Self::new(Status::Failed, reason, error.to_string())
    }
}

impl From<Status> for Outcome {
    fn from(status: Status) -> Self {
        Self { status, reason: None, message: None }
    }
}

impl From<pult_kube::Error> for Outcome {
    fn from(error: pult_kube::Error) -> Self {
        match error.status() {
            Some(409 | 429) => Self::new(Status::Waiting, "cluster_busy", error.to_string()),
            _ if error.is_passing() => {
                Self::new(Status::Unreachable, "cluster_unreachable", error.to_string())
            }
            // Admission answers 403 too, in other words.
            Some(403) if error.to_string().contains("is forbidden: User") => {
                let cure = "a cluster admin can grant that; with pult's chart, by its values `services`";
                Self::new(Status::Failed, "cluster_refused", format!("{error}; {cure}"))
            }
            _ => Self::new(Status::Failed, "cluster_refused", error.to_string()),
        }
    }
}

/// pult's own store has failed, which says nothing about the service.
impl From<Error> for Outcome {
    fn from(_: Error) -> Self {
        Status::Pending.into()
    }
}
