use pult_api::snapshot::{AgentPolicyEntry, Entry, Table};
use pult_store::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::access::{DesiredState, Tier, offer, require_grant, tidy_ids};
use crate::auth::Right;
use crate::error::Findings;
use crate::model::{About, Creation, Enforced, Kind, Nothing, Reference, Rights, SINGLETON_ID, Scope, Typed};

const MOST_MODELS: usize = 256;
const MOST_HOSTS: usize = 256;

pub struct Policy;

/// What new versions of agents may use. A version keeps what it was given, whatever changes here.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicySpec {
    /// While it is disabled, no version that needs a model can be made.
    #[serde(default)]
    pub desired_state: DesiredState,
    /// Limits each agent's own key, and callers who bring a token.
    pub tier_id: Option<String>,
    #[serde(default)]
    pub model_ids: Vec<String>,
    /// For nodes that name no model. Left out, it is the first of `modelIds`.
    pub default_model_id: Option<String>,
    /// What flows may reach: hosts, `*.domain`, `*`, addresses or ranges, each with an optional port.
    #[serde(default)]
    pub allowed_hosts: Vec<String>,
    /// Stands in for the search engines that Web Search asks. Its host must be allowed too.
    pub search_url: Option<String>,
    /// Whether flows that the native runner cannot run may run on Langflow's own runtime.
    #[serde(default = "disabled")]
    pub lfx: DesiredState,
}

const fn disabled() -> DesiredState {
    DesiredState::Disabled
}

impl Policy {
    pub fn address() -> Address {
        Address::new(Self::ABOUT.collection, "", SINGLETON_ID)
    }
}

impl Kind for Policy {
    const ABOUT: About = About {
        rights: Rights::of(Scope::Shared).seen_by(Right::Publish),
        creation: Creation::Singleton,
        deletable: false,
        takes_parent: false,
        table: Some(Table::AgentPolicy),
        verified: true,
        refers: &[
            ("tierId", &["tiers"]),
            ("modelIds", &["models", "routes"]),
            ("defaultModelId", &["models", "routes"]),
        ],
        columns: &[("TIER", "/tierId"), ("MODELS", "/modelIds"), ("DEFAULT", "/defaultModelId")],
        ..About::new(
            "AgentPublicationPolicy",
            "agent-publication-policy",
            "agent-publication-policy",
            Scope::Shared,
        )
    };

    type Spec = PolicySpec;
    type State = Nothing;
    type Private = Nothing;
    type Derived = Nothing;

    fn initial_spec() -> Option<Self::Spec> {
        Some(PolicySpec {
            desired_state: DesiredState::Disabled,
            tier_id: None,
            model_ids: Vec::new(),
            default_model_id: None,
            allowed_hosts: Vec::new(),
            search_url: None,
            lfx: disabled(),
        })
    }

    fn validate(policy: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        let spec = &mut policy.spec;
        tidy_ids(&mut spec.model_ids, "modelIds", MOST_MODELS, findings);
        require_grant(spec.desired_state, spec.tier_id.as_deref(), &spec.model_ids, findings);
        let is_listed = spec.default_model_id.as_ref().is_none_or(|id| spec.model_ids.contains(id));
        findings.require(is_listed, "defaultModelId", "must be one of modelIds");
        findings.require(
            spec.allowed_hosts.len() <= MOST_HOSTS,
            "allowedHosts",
            "must have at most 256 items",
        );
        for (index, pattern) in spec.allowed_hosts.iter().enumerate() {
            if let Err(rule) = pult_flow::check_host_pattern(pattern) {
                findings.add(format!("allowedHosts[{index}]"), rule);
            }
        }
        let is_plain = |url: url::Url| {
            matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
        };
        findings.require(
            spec.search_url.as_ref().is_none_or(|text| text.parse().is_ok_and(is_plain)),
            "searchUrl",
            "must be an http or https URL, without a user or password",
        );
    }

    fn references(policy: &Typed<Self>) -> Vec<Reference> {
        let tier = policy.spec.tier_id.iter().map(|id| Reference::to::<Tier>("tierId", id));
        tier.chain(offer::references(&policy.spec.model_ids)).collect()
    }

    fn is_enabled(policy: &Typed<Self>) -> bool {
        policy.spec.desired_state == DesiredState::Enabled
    }

    /// Disabling the policy blocks new versions. It does not lift the limits on callers.
    const ENFORCED_WHILE_DISABLED: bool = true;

    fn enforced(policy: &Typed<Self>) -> Option<Enforced> {
        Some(Entry::AgentPolicy(AgentPolicyEntry { tier_id: policy.spec.tier_id.clone() }).into())
    }
}
