//! What the data planes enforce: a map from [`EntryId`] to [`Entry`].
//!
//! Whatever is disabled, revoked or deleted has no entry. An entry may name one that is absent, and
//! then grants nothing through it. Replicas keep these types on disk, so they only ever gain
//! optional fields.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::budget::{Budget, Payer, Spent};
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
    Route,
    Spend,
    Key,
    Token,
    Agent,
    AgentPolicy,
    Invoker,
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
            Self::Provider | Self::Model | Self::Route | Self::Spend => matches!(role, ReplicaRole::Gateway),
            Self::Agent | Self::AgentPolicy | Self::Invoker => matches!(role, ReplicaRole::Registry),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Tier(TierEntry),
    Provider(ProviderEntry),
    Model(ModelEntry),
    Route(RouteEntry),
    Spend(SpendEntry),
    Key(KeyEntry),
    Token(TokenEntry),
    Agent(AgentEntry),
    AgentPolicy(AgentPolicyEntry),
    /// In the table of tokens.
    UserToken(UserTokenEntry),
    Invoker(InvokerEntry),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TierEntry {
    pub requests_per_minute: u64,
    pub tokens_per_minute: u64,
    pub max_concurrent_requests: Option<u32>,
    pub budget: Option<Budget>,
}

/// What the control plane has counted for a payer, in each period that a budget asks about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpendEntry {
    pub payer: Payer,
    pub windows: Vec<Spent>,
}

/// Its secret, if it has one, is the provider's credential.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProviderEntry {
    pub adapter: Adapter,
    /// An `http` or `https` URL without user, query or fragment. Absent for `echo`.
    pub endpoint: Option<String>,
    /// For `azure-openai`: with it, the dated API and its deployments; without it, `/openai/v1`.
    pub api_version: Option<String>,
    /// Sent as each request's `priority`. Whatever a caller sends under that name never is.
    pub priority: Option<i32>,
    pub timeouts: Timeouts,
}

/// The protocol that a provider speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Adapter {
    #[default]
    Openai,
    Anthropic,
    AzureOpenai,
    Echo,
}

/// A route's come before its provider's, and those before the gateway's settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Timeouts {
    /// For opening a connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connect_seconds: Option<f64>,
    /// From sending the request to the answer's start, which for a stream is its first event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_byte_seconds: Option<f64>,
    /// The longest pause within an answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_seconds: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelEntry {
    pub gateway_name: String,
    pub provider_id: String,
    pub upstream_model: String,
    pub price: Option<Price>,
    /// For a provider that requires `max_tokens`, when the caller's protocol does not.
    pub default_max_tokens: Option<u64>,
    pub created_at: Time,
}

/// One name over several models. No model has its id or its name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteEntry {
    pub gateway_name: String,
    pub targets: Vec<RouteTarget>,
    /// Tries after the first. Absent, there are enough to try each target once.
    pub retries: Option<u32>,
    /// How long a failing target is passed over. Absent, the gateway chooses.
    pub cooldown_seconds: Option<f64>,
    pub timeouts: Timeouts,
    pub created_at: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RouteTarget {
    pub model_id: String,
    /// Its share of the calls within its priority. With 0 it gets none, not even on failure.
    #[serde(default = "one")]
    pub weight: u32,
    /// The lowest number is tried first, and the next only when those fail.
    #[serde(default)]
    pub priority: u32,
}

const fn one() -> u32 {
    1
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyEntry {
    pub owner: Payer,
    /// More than one during a rotation. They share the key's limits.
    pub secrets: Vec<AcceptedSecret>,
    pub tier_id: String,
    /// Of models and of routes.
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

/// It opens the agents that its subject owns, or that the subject or its groups may invoke.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserTokenEntry {
    pub token: TokenEntry,
    /// Such as `human:ada`.
    pub subject: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct InvokerEntry {
    /// An id, or [`InvokerEntry::every_agent`].
    pub agent: String,
    /// Such as `human:ada` or `group:platform`.
    pub subject: String,
}

impl InvokerEntry {
    /// Of one namespace, or of all. It is no agent's id.
    pub fn every_agent(namespace: Option<&str>) -> String {
        format!("{}/*", namespace.unwrap_or("*"))
    }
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
    /// Such as `human:ada`.
    pub owner: Option<String>,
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
