//! The 15 gates, and how an observation moves one.

use std::collections::BTreeMap;

use pult_api::agent::{Gate as GateView, GateStatus};
use pult_api::resource::wire_name;
use pult_api::time::Time;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gate {
    SourceIntact,
    SecretsAbsent,
    ComponentsAllowed,
    VersionFrozen,
    IdentityConfirmed,
    ModelsAvailable,
    CredentialAccepted,
    CredentialScoped,
    WorkloadAdmitted,
    WorkloadReady,
    WorkloadMatchesVersion,
    CardValid,
    RouteReachable,
    RouteProtected,
    VersionSelected,
}

/// A failed gate on trust suspends the agent. One on health only degrades it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Subject {
    Trust,
    Health,
}

const GATEWAY: &str = "gateway";

const ALL: [(Gate, &str, Subject); 15] = [
    (Gate::SourceIntact, "validator", Subject::Trust),
    (Gate::SecretsAbsent, "validator", Subject::Trust),
    (Gate::ComponentsAllowed, "validator", Subject::Trust),
    (Gate::VersionFrozen, "validator", Subject::Trust),
    (Gate::IdentityConfirmed, "authorizer", Subject::Trust),
    (Gate::ModelsAvailable, GATEWAY, Subject::Health),
    (Gate::CredentialAccepted, GATEWAY, Subject::Health),
    (Gate::CredentialScoped, GATEWAY, Subject::Trust),
    (Gate::WorkloadAdmitted, "runtime", Subject::Trust),
    (Gate::WorkloadReady, "runtime", Subject::Health),
    (Gate::WorkloadMatchesVersion, "runtime", Subject::Trust),
    (Gate::CardValid, "registry", Subject::Health),
    (Gate::RouteReachable, "registry", Subject::Health),
    (Gate::RouteProtected, "registry", Subject::Trust),
    (Gate::VersionSelected, "registry", Subject::Health),
];

impl Gate {
    pub fn is_on_trust(self) -> bool {
        ALL.iter().any(|&(gate, _, subject)| gate == self && subject == Subject::Trust)
    }

    pub fn passed(self, detail: impl Into<String>) -> Observation {
        Observation { gate: self, verdict: Verdict::Passed, detail: detail.into() }
    }

    pub fn failed(self, detail: impl Into<String>) -> Observation {
        Observation { gate: self, verdict: Verdict::Failed, detail: detail.into() }
    }

    pub fn unknown(self, detail: impl Into<String>) -> Observation {
        Observation { gate: self, verdict: Verdict::Unknown, detail: detail.into() }
    }

    /// Passed, unless there is a fault.
    pub fn unless(self, fault: Option<String>, otherwise: &str) -> Observation {
        fault.map_or_else(|| self.passed(otherwise), |fault| self.failed(fault))
    }
}

#[derive(Clone, Debug)]
pub struct Observation {
    pub gate: Gate,
    pub verdict: Verdict,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    Failed,
    /// The observer could not be asked.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Reading {
    status: GateStatus,
    at: Option<Time>,
    detail: Option<String>,
}

/// A gate without a reading is pending.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gates(BTreeMap<Gate, Reading>);

impl Gates {
    pub fn new(uses_models: bool) -> Self {
        let reading = Reading {
            status: GateStatus::NotApplicable,
            at: None,
            detail: Some("the flow uses no model".into()),
        };
        let skipped = ALL.iter().filter(|&&(_, observer, _)| observer == GATEWAY && !uses_models);
        Self(skipped.map(|&(gate, ..)| (gate, reading.clone())).collect())
    }

    /// An observer that cannot be asked is bad health. It is no reason to withdraw trust, nor to give it.
    pub fn record(&mut self, observation: &Observation) {
        let status = match observation.verdict {
            Verdict::Passed => GateStatus::Passed,
            Verdict::Unknown if observation.gate.is_on_trust() => return,
            Verdict::Failed | Verdict::Unknown => GateStatus::Failed,
        };
        self.0.insert(
            observation.gate,
            Reading { status, at: Some(Time::now()), detail: Some(observation.detail.clone()) },
        );
    }

    pub fn observed_at(&self, gate: Gate) -> Option<Time> {
        self.0.get(&gate)?.at
    }

    pub fn failed(&self) -> impl Iterator<Item = Gate> {
        self.0.iter().filter(|(_, reading)| reading.status == GateStatus::Failed).map(|(&gate, _)| gate)
    }

    pub fn all_passed(&self) -> bool {
        self.0.len() == ALL.len() && self.failed().next().is_none()
    }

    pub fn view(&self) -> Vec<GateView> {
        let view = |(gate, observer, _): (Gate, &str, Subject)| {
            let reading = self.0.get(&gate);
            GateView {
                name: wire_name(&gate),
                status: reading.map_or(GateStatus::Pending, |reading| reading.status),
                observed_by: observer.into(),
                observed_at: reading.and_then(|reading| reading.at),
                detail: reading.and_then(|reading| reading.detail.clone()),
            }
        };
        ALL.map(view).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_observer_that_is_away_fails_health_and_leaves_trust_alone() {
        let mut gates = Gates::new(true);
        for (gate, ..) in ALL {
            gates.record(&gate.unknown(""));
        }
        let pending = gates.view().iter().filter(|gate| gate.status == GateStatus::Pending).count();
        assert_eq!((pending, gates.failed().count()), (9, 6));
        assert!(!gates.failed().any(Gate::is_on_trust));
    }

    #[test]
    fn without_a_model_twelve_gates_suffice() {
        let mut gates = Gates::new(false);
        for (gate, ..) in ALL.into_iter().filter(|&(_, observer, _)| observer != GATEWAY) {
            assert!(!gates.all_passed());
            gates.record(&gate.passed(""));
        }
        assert!(gates.all_passed());
    }
}
