//! What an agent has running, and the publication state that follows from it.

use pult_api::agent::PublicationState;
use pult_api::secret::Sha256;
use pult_api::snapshot::WorkloadRoute;
use serde::{Deserialize, Serialize};

use super::gates::{Gate, Gates, Observation};

/// One version's workload and key, both of which have its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Deployment {
    pub name: String,
    pub version: String,
    pub source_id: String,
    #[serde(default)]
    pub secret_ids: Vec<String>,
    /// The version's digest, from the moment that it was frozen.
    pub digest: Option<String>,
    pub stage: Stage,
    /// The deployment that it was selected in place of.
    pub replaces: Option<String>,
    pub url: Option<String>,
    /// A gate on trust has failed. Only a revalidation clears this.
    pub suspended: bool,
    /// Every registry has confirmed the suspension.
    pub withheld: bool,
    pub gates: Gates,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Only probes reach it.
    Candidate,
    /// Callers are sent to it, and its publish job has yet to see that.
    Selecting,
    Serving,
    /// It has no route, and is on its way out.
    Retiring,
}

impl Deployment {
    /// A step may run twice, so what it makes is named after its operation.
    pub fn name_for(agent_id: &str, operation_id: &str) -> String {
        format!("{agent_id:.40}-{}", operation_id.trim_start_matches("op-"))
    }

    pub fn observe(&mut self, observations: &[Observation]) {
        for observation in observations {
            self.gates.record(observation);
        }
        self.suspended |= self.stage == Stage::Serving && self.gates.failed().any(Gate::is_on_trust);
    }

    pub fn takes_calls(&self) -> bool {
        matches!(self.stage, Stage::Selecting | Stage::Serving) && !self.suspended
    }

    pub fn route(&self) -> Option<WorkloadRoute> {
        let url = self.url.clone().filter(|_| self.stage != Stage::Retiring)?;
        Some(WorkloadRoute { name: self.name.clone(), version: self.version.clone(), url })
    }
}

/// How the registry and the agent's workloads know each other, and the registry knows our probes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub encrypted_route_secret: String,
    pub probe: Sha256,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Publication {
    pub identity: Option<Identity>,
    pub deployments: Vec<Deployment>,
    /// The versions that have been active, the latest last.
    pub history: Vec<String>,
}

impl Publication {
    pub fn named(&self, name: &str) -> Option<&Deployment> {
        self.deployments.iter().find(|deployment| deployment.name == name)
    }

    pub fn named_mut(&mut self, name: &str) -> Option<&mut Deployment> {
        self.deployments.iter_mut().find(|deployment| deployment.name == name)
    }

    pub fn selected(&self) -> Option<&Deployment> {
        self.deployments.iter().find(|deployment| deployment.takes_calls())
    }

    pub fn serving(&self) -> Option<&Deployment> {
        self.deployments.iter().find(|deployment| deployment.stage == Stage::Serving)
    }

    /// The state and the active version. A change is reported only when it has been seen through,
    /// so while one is under way they stay as they were.
    pub fn state(&self, was: (PublicationState, Option<String>)) -> (PublicationState, Option<String>) {
        match self.serving() {
            Some(serving) if serving.withheld => (PublicationState::Suspended, Some(serving.version.clone())),
            Some(serving) if serving.gates.all_passed() && !serving.suspended => {
                (PublicationState::Active, Some(serving.version.clone()))
            }
            Some(serving) => (PublicationState::Degraded, Some(serving.version.clone())),
            None if self.deployments.is_empty() => (PublicationState::Unpublished, None),
            None if was.0 == PublicationState::Unpublished => (PublicationState::Publishing, None),
            None => was,
        }
    }

    /// Sends callers to the candidate.
    pub fn select(&mut self, name: &str) {
        let replaced = self.serving().map(|serving| serving.name.clone());
        let Some(candidate) = self.named_mut(name).filter(|candidate| candidate.stage == Stage::Candidate)
        else {
            return;
        };
        (candidate.stage, candidate.replaces) = (Stage::Selecting, replaced.clone());
        self.set_stage(replaced, Stage::Retiring);
    }

    /// Takes that back, unless an unpublish has retired both since.
    pub fn unselect(&mut self, name: &str) {
        let Some(selected) =
            self.named_mut(name).filter(|it| matches!(it.stage, Stage::Selecting | Stage::Serving))
        else {
            return;
        };
        selected.stage = Stage::Candidate;
        let replaced = selected.replaces.take();
        self.set_stage(replaced, Stage::Serving);
    }

    pub fn set_stage(&mut self, name: Option<String>, stage: Stage) {
        if let Some(deployment) = name.and_then(|name| self.named_mut(&name)) {
            deployment.stage = stage;
        }
    }

    pub fn remember_active(&mut self, version: &str) {
        const KEPT: usize = 2;
        self.history.retain(|earlier| earlier != version);
        self.history.push(version.into());
        self.history.drain(..self.history.len().saturating_sub(KEPT));
    }
}
