//! What the data planes enforce: a map from [`EntryId`] to [`Entry`].
//!
//! Whatever is disabled, revoked or deleted has no entry. An entry may name one that is absent, and
//! then grants nothing through it. Replicas keep these types on disk, so they only ever gain
//! optional fields.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::money::Price;
use crate::secret::Sha256;
use crate::time::Time;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EntryId {
    pub table: Table,
    /// The resource's id. Keys live in a namespace, and have `<namespace>/<id>`.
    pub id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Table {
    Tier,
    Provider,
    Model,
    Key,
    Token,
    Agent,
    AgentPolicy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReplicaRole {
    Gateway,
    Registry,
}

impl Table {
    /// Whether replicas of this role receive the table, and so must confirm its changes.
    pub const fn reaches(self, role: ReplicaRole) -> bool {
        match self {
            Self::Tier | Self::Key | Self::Token => true,
            Self::Provider | Self::Model => matches!(role, ReplicaRole::Gateway),
            Self::Agent | Self::AgentPolicy => matches!(role, ReplicaRole::Registry),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Tier(TierEntry),
    Provider(ProviderEntry),
    Model(ModelEntry),
    Key(KeyEntry),
    Token(TokenEntry),
    Agent(AgentEntry),
    AgentPolicy(AgentPolicyEntry),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TierEntry {
    pub requests_per_minute: u64,
    pub tokens_per_minute: u64,
    pub max_concurrent_requests: Option<u32>,
}

/// Its secret, if it has one, is the provider's credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProviderEntry {
    pub adapter: Adapter,
    /// An `http` or `https` URL without user, query or fragment. Absent for `echo`.
    pub endpoint: Option<String>,
}

/// The protocol that a provider speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Adapter {
    Openai,
    Echo,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelEntry {
    pub gateway_name: String,
    pub provider_id: String,
    pub upstream_model: String,
    pub price: Option<Price>,
    pub created_at: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyEntry {
    /// More than one during a rotation. They share the key's limits.
    pub secrets: Vec<AcceptedSecret>,
    pub tier_id: String,
    pub model_ids: Vec<String>,
    pub agent_ids: Vec<String>,
    pub expires_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AcceptedSecret {
    pub hash: Sha256,
    /// The end of a replaced secret's grace.
    pub until: Option<Time>,
}

/// An admin's token. It opens `/metrics` and agents, never models.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenEntry {
    pub hash: Sha256,
    /// The one namespace that the token is bound to.
    pub namespace: Option<String>,
    pub expires_at: Option<Time>,
}

/// An agent's route. Its secret is what the registry shows to the agent's workloads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentEntry {
    pub namespace: String,
    pub name: String,
    pub description: String,
    /// Where callers are sent. Absent before the first version is selected, and while suspended.
    pub selected: Option<WorkloadRoute>,
    /// Workloads that only probes reach, by naming one in [`PROBE_HEADER`].
    pub withheld: Vec<WorkloadRoute>,
    /// The hash of the control plane's credential for probing this route.
    pub probe: Sha256,
}

/// Names the workload that a probe wants, in place of the selected one.
pub const PROBE_HEADER: &str = "pult-workload";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkloadRoute {
    pub name: String,
    pub version: String,
    pub url: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentPolicyEntry {
    /// The tier that limits callers who bring a token.
    pub tier_id: Option<String>,
}
