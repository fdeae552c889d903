use pult_store::{Address, Reader};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::access::{DesiredState, Model, Namespace, Tier, offer, require_grant, tidy_ids};
use crate::error::{Error, Findings, Result};
use crate::model::{About, Creation, Kind, Nothing, Reference, SINGLETON_ID, Scope, Typed, fetch};

const MOST_MODELS: usize = 1024;
const LONGEST_LIFETIME: u64 = 100 * 365 * 24 * 3600;

pub struct IssuancePolicy;

/// What people and services may issue to themselves. A change leaves the keys already issued alone.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IssuanceSpec {
    /// While it is disabled, people can only list and revoke their keys.
    #[serde(default)]
    pub desired_state: DesiredState,
    pub tier_id: Option<String>,
    #[serde(default)]
    pub model_ids: Vec<String>,
    /// Counts an owner's working keys, whoever issued them. Left out, there is no limit.
    pub max_keys_per_owner: Option<u32>,
    /// Also the lifetime of a key that asks for none. Left out, keys may last for ever.
    pub max_lifetime_seconds: Option<u64>,
}

impl IssuancePolicy {
    fn address() -> Address {
        Address::new(Self::ABOUT.collection, "", SINGLETON_ID)
    }

    /// The policy, narrowed to what the namespace may grant. It is a 403 where that leaves nothing.
    pub async fn within(reader: &mut Reader, namespace: &str) -> Result<IssuanceSpec> {
        let refusal = |detail: String| Err(Error::new(403, "key_issuance_disabled", detail));
        let mut policy = fetch::<Self>(reader, &Self::address()).await?.spec;
        if policy.desired_state == DesiredState::Disabled {
            return refusal("the key issuance policy is disabled; ask an admin for a key".into());
        }
        let grants = Namespace::grants(reader, namespace).await?;
        policy.model_ids.retain(|id| grants.allow(&Address::new(Model::ABOUT.collection, "", id)));
        let has_tier =
            policy.tier_id.iter().any(|id| grants.allow(&Address::new(Tier::ABOUT.collection, "", id)));
        if !has_tier || policy.model_ids.is_empty() {
            return refusal(format!(
                "the namespace {namespace} may not grant the key issuance policy's tier, or any of its models"
            ));
        }
        Ok(policy)
    }
}

impl Kind for IssuancePolicy {
    const ABOUT: About = About {
        creation: Creation::Singleton,
        deletable: false,
        takes_parent: false,
        verified: true,
        refers: &[("tierId", &["tiers"]), ("modelIds", &["models", "routes"])],
        columns: &[
            ("TIER", "/tierId"),
            ("MODELS", "/modelIds"),
            ("MOST KEYS", "/maxKeysPerOwner"),
            ("LIFETIME", "/maxLifetimeSeconds"),
        ],
        ..About::new("KeyIssuancePolicy", "key-issuance-policy", "key-issuance-policy", Scope::Shared)
    };

    type Spec = IssuanceSpec;
    type State = Nothing;
    type Private = Nothing;
    type Derived = Nothing;

    fn initial_spec() -> Option<Self::Spec> {
        Some(IssuanceSpec { desired_state: DesiredState::Disabled, ..IssuanceSpec::default() })
    }

    fn validate(policy: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        let spec = &mut policy.spec;
        tidy_ids(&mut spec.model_ids, "modelIds", MOST_MODELS, findings);
        require_grant(spec.desired_state, spec.tier_id.as_deref(), &spec.model_ids, findings);
        findings.require(
            spec.max_keys_per_owner != Some(0),
            "maxKeysPerOwner",
            "must be at least 1; leave it out for no limit",
        );
        let is_sane =
            spec.max_lifetime_seconds.is_none_or(|seconds| (1..=LONGEST_LIFETIME).contains(&seconds));
        findings.require(
            is_sane,
            "maxLifetimeSeconds",
            "must be from a second to 100 years; leave it out for no limit",
        );
    }

    fn references(policy: &Typed<Self>) -> Vec<Reference> {
        let tier = policy.spec.tier_id.iter().map(|id| Reference::to::<Tier>("tierId", id));
        tier.chain(offer::references(&policy.spec.model_ids)).collect()
    }

    fn is_enabled(policy: &Typed<Self>) -> bool {
        policy.spec.desired_state == DesiredState::Enabled
    }
}
