//! The settings of agents' pods, and what a workload's objects are called.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use pult_api::secret::Sha256;
use pult_kube::{Cluster, Collection, INSTANCE_LABEL, Id};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const COMPONENT_LABEL: &str = "app.kubernetes.io/component";
pub const AGENT_LABEL: &str = "pult.dev/agent";
const WORKLOAD_LABEL: &str = "pult.dev/workload";
/// Goes before a name that a label may not start with. No id has a capital letter.
const ESCAPE: char = 'X';

/// Makes Kubernetes the agents' runtime.
#[derive(Clone, Default)]
pub struct AgentPods {
    /// `None` is the server's own.
    pub namespace: Option<String>,
    pub native: AgentContainer,
    /// With the Python that has lfx in that image.
    pub lfx: Option<(AgentContainer, PathBuf)>,
    pub pull_secrets: Vec<String>,
    /// Without it, conversations and tasks end with their pod.
    pub volume_claim: Option<String>,
    /// Address ranges of pult's processes that are no pods.
    pub peers: Vec<String>,
    pub start_timeout: Duration,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AgentContainer {
    pub image: String,
    pub requests: BTreeMap<String, String>,
    pub limits: BTreeMap<String, String>,
}

impl AgentPods {
    pub(crate) fn site(&self, cluster: &Cluster, instance: &str, gateway_url: String) -> Site {
        Site {
            namespace: self.namespace.as_deref().unwrap_or(cluster.namespace()).into(),
            server_namespace: cluster.namespace().into(),
            instance: instance.into(),
            gateway_url,
            pods: self.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Deployment,
    Event,
    NetworkPolicy,
    Pod,
    ReplicaSet,
    Secret,
    Service,
}

/// Where one installation's workloads are.
#[derive(Default)]
pub struct Site {
    pub namespace: String,
    pub server_namespace: String,
    pub instance: String,
    pub gateway_url: String,
    pub pods: AgentPods,
}

impl Site {
    pub fn all(&self, kind: Kind) -> Collection {
        let api_version = match kind {
            Kind::Deployment | Kind::ReplicaSet => "apps/v1",
            Kind::NetworkPolicy => "networking.k8s.io/v1",
            Kind::Event | Kind::Pod | Kind::Secret | Kind::Service => "v1",
        };
        Collection::new(api_version, &format!("{kind:?}")).within(&self.namespace)
    }

    /// A restored installation has the workloads' names of the original, so the instance goes in too.
    pub fn object_name(&self, workload: &str) -> String {
        let agent = workload.rsplit_once('-').map_or(workload, |(agent, _)| agent);
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
        let agent: String = agent.chars().take(24).map(plain).collect();
        format!("agent-{agent}-{:.12}", Sha256::of(format!("{}/{workload}", self.instance)))
    }

    pub fn id(&self, kind: Kind, workload: &str) -> Id {
        self.all(kind).named(&self.object_name(workload))
    }

    pub fn flow_part(&self, workload: &str, index: usize) -> Id {
        self.all(Kind::Secret).named(&format!("{}-flow-{index}", self.object_name(workload)))
    }

    /// The labels that tell one workload's objects from all others.
    pub fn labels(&self, workload: &str) -> Value {
        json!({INSTANCE_LABEL: self.instance, COMPONENT_LABEL: "agent", WORKLOAD_LABEL: escaped(workload)})
    }

    pub fn selector_of_all(&self) -> String {
        format!("{INSTANCE_LABEL}={},{COMPONENT_LABEL}=agent", self.instance)
    }

    pub fn selector(&self, workload: &str) -> String {
        format!("{},{WORKLOAD_LABEL}={}", self.selector_of_all(), escaped(workload))
    }
}

const fn is_punctuation(c: char) -> bool {
    !c.is_ascii_alphanumeric()
}

fn escaped(workload: &str) -> String {
    if workload.starts_with(is_punctuation) { format!("{ESCAPE}{workload}") } else { workload.into() }
}

pub fn workload_of(object: &Value) -> Option<&str> {
    let label = object["metadata"]["labels"][WORKLOAD_LABEL].as_str()?;
    Some(label.strip_prefix(ESCAPE).filter(|rest| rest.starts_with(is_punctuation)).unwrap_or(label))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::agents::deployment::Deployment;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_agent_gets_valid_names_that_no_other_installation_has(
            id in prop::collection::vec(prop::sample::select(vec!['a', '7', '.', '_', '-']), 1..=63),
        ) {
            let workload = Deployment::name_for(&String::from_iter(id), "op-3f9c0a6b1d2e4f58");
            let [one, other] = ["one", "other"].map(|name| Site { instance: name.into(), ..Site::default() });
            let name = one.flow_part(&workload, 999).name;
            prop_assert!(name.len() <= 63 && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-')));
            prop_assert_ne!(one.object_name(&workload), other.object_name(&workload));

            let label = escaped(&workload);
            prop_assert!(label.len() <= 63 && label.trim_matches(is_punctuation) == label);
            let object = json!({"metadata": {"labels": one.labels(&workload)}});
            prop_assert_eq!(workload_of(&object), Some(workload.as_str()));
        }
    }
}
