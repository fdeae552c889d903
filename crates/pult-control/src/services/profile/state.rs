//! What was observed of a profile, and what it has put into the cluster.

use pult_api::resource::{VerifiedState, wire_name};
use pult_api::time::Time;
use pult_kube::{Collection, Id};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rights::Right;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ProfileState {
    /// All its manifests are applied and ready, and so are its services.
    pub ready: bool,
    pub status: ProfileStatus,
    /// Why it is not ready, for programs.
    pub reason: Option<String>,
    /// The same for people.
    pub message: Option<String>,
    /// While there are any, nothing is applied.
    pub missing_rights: Vec<Right>,
    pub last_correction: Option<Correction>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProfileStatus {
    /// It has not been looked at since it changed.
    #[default]
    Pending,
    /// For an object, a kind or a service.
    Waiting,
    Ready,
    /// pult may not apply a manifest, or the cluster refuses one.
    Blocked,
    /// One of its services has failed, is out of sync, or is switched off.
    Failed,
    Unreachable,
    NoCluster,
}

/// Drift that pult has put right.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Correction {
    pub at: Time,
    pub object: String,
    /// The object had been deleted.
    pub deleted: bool,
    /// Otherwise, the paths that had been changed.
    pub fields: Vec<String>,
}

/// Why a profile is not ready.
#[derive(Clone)]
pub struct Obstacle {
    pub status: ProfileStatus,
    pub reason: &'static str,
    pub message: String,
    pub missing_rights: Vec<Right>,
}

impl Obstacle {
    pub fn new(status: ProfileStatus, reason: &'static str, message: impl Into<String>) -> Self {
        Self { status, reason, message: message.into(), missing_rights: Vec::new() }
    }

    pub fn at(id: &Id, error: &pult_kube::Error) -> Self {
        if error.is_passing() {
            Self::new(ProfileStatus::Unreachable, "cluster_unreachable", error.to_string())
        } else {
            Self::new(ProfileStatus::Blocked, "manifest_refused", format!("{id}: {error}"))
        }
    }
}

impl ProfileState {
    /// The status and its cause, if it needs an admin.
    pub fn trouble(self) -> Option<(String, String)> {
        (self.verified() == VerifiedState::Degraded)
            .then(|| (wire_name(&self.status), self.message.unwrap_or_default()))
    }

    pub const fn verified(&self) -> VerifiedState {
        match self.status {
            ProfileStatus::Ready => VerifiedState::Enabled,
            ProfileStatus::Blocked | ProfileStatus::Failed | ProfileStatus::Unreachable => {
                VerifiedState::Degraded
            }
            ProfileStatus::Pending | ProfileStatus::Waiting | ProfileStatus::NoCluster => {
                VerifiedState::Pending
            }
        }
    }

    pub fn conclude(&mut self, obstacle: Option<&Obstacle>) {
        let last_correction = self.last_correction.take();
        *self = match obstacle.cloned() {
            None => Self { ready: true, status: ProfileStatus::Ready, last_correction, ..Self::default() },
            Some(Obstacle { status, reason, message, missing_rights }) => Self {
                ready: false,
                status,
                reason: Some(reason.into()),
                message: Some(message),
                missing_rights,
                last_correction,
            },
        };
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Ledger {
    /// An object is entered before it is applied, and struck out once it is gone.
    pub objects: Vec<Entered>,
    /// An operation raises `asked`, and trusts the state once `answered` has caught up.
    pub asked: u64,
    pub answered: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entered {
    api_version: String,
    kind: String,
    namespace: Option<String>,
    name: String,
    pub is_pruned: bool,
    /// A digest of the fields that the cluster gave to the profile when it was last applied.
    pub fields: Option<String>,
}

impl Entered {
    pub fn new(id: &Id, is_pruned: bool) -> Self {
        let Id { collection: Collection { api_version, kind, namespace }, name } = id.clone();
        Self { api_version, kind, namespace, name, is_pruned, fields: None }
    }

    pub fn id(&self) -> Id {
        let collection = Collection::new(&self.api_version, &self.kind);
        Collection { namespace: self.namespace.clone(), ..collection }.named(&self.name)
    }
}
