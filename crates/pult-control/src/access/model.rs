use pult_api::money::{Amount, Price};
use pult_api::snapshot::{Entry, ModelEntry, Table};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::health::Health;
use super::{DesiredState, Provider, offer};
use crate::error::Findings;
use crate::model::{About, Claim, Enforced, Kind, Nothing, Reference, Scope, Typed};

/// A billion for a million tokens.
const LARGEST_PRICE: Amount = Amount::from_trillionths(10u128.pow(21));

pub struct Model;

/// A provider's model, under the name that callers use.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ModelSpec {
    /// What callers send as `model`. It is unique, and never changes.
    gateway_name: String,
    provider_id: String,
    /// The provider's name for it. Left out, it is `gatewayName`.
    #[serde(default)]
    upstream_model: String,
    #[serde(default)]
    profile: Profile,
    #[serde(default)]
    desired_state: DesiredState,
    price: Option<Price>,
    /// Sent to an Anthropic provider, which requires `max_tokens`, when the caller sets none.
    default_max_tokens: Option<u64>,
}

/// Whether prompts stay inside the company.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Profile {
    #[default]
    Internal,
    External,
}

impl Kind for Model {
    const ABOUT: About = About {
        immutable: &["gatewayName", "providerId"],
        table: Some(Table::Model),
        verified: true,
        names: &["/gatewayName", "/upstreamModel"],
        refers: &[("providerId", &["providers"])],
        columns: &[
            ("NAME", "/gatewayName"),
            ("PROVIDER", "/providerId"),
            ("UPSTREAM", "/upstreamModel"),
            ("PROFILE", "/profile"),
            ("TROUBLE", "/state/reason"),
        ],
        ..About::new("Model", "models", "model", Scope::Shared)
    };

    type Spec = ModelSpec;
    type State = Health;
    type Private = Nothing;
    type Derived = Nothing;

    fn validate(model: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        let spec = &mut model.spec;
        let name = &spec.gateway_name;
        if offer::validate_name(name, findings) && spec.upstream_model.is_empty() {
            spec.upstream_model.clone_from(name);
        }
        findings.require_line(&spec.upstream_model, "upstreamModel");
        findings.require(spec.default_max_tokens != Some(0), "defaultMaxTokens", "must be at least 1");
        let Price { input, output, cached_input, cache_write_input } = spec.price.unwrap_or_default();
        for (field, amount) in [
            ("price.input", input),
            ("price.output", output),
            ("price.cachedInput", cached_input.unwrap_or(Amount::default())),
            ("price.cacheWriteInput", cache_write_input.unwrap_or(Amount::default())),
        ] {
            findings.require(
                amount.is_exact_price() && amount <= LARGEST_PRICE,
                field,
                "must have at most 6 decimals, and be at most 1,000,000,000",
            );
        }
    }

    fn references(model: &Typed<Self>) -> Vec<Reference> {
        vec![Reference::to::<Provider>("providerId", &model.spec.provider_id)]
    }

    fn claims(model: &Typed<Self>) -> Vec<Claim> {
        offer::claims(&model.address.id, &model.spec.gateway_name)
    }

    fn is_enabled(model: &Typed<Self>) -> bool {
        model.spec.desired_state == DesiredState::Enabled
    }

    fn is_degraded(model: &Typed<Self>) -> bool {
        model.state.reason.is_some()
    }

    fn enforced(model: &Typed<Self>) -> Option<Enforced> {
        let entry = ModelEntry {
            gateway_name: model.spec.gateway_name.clone(),
            provider_id: model.spec.provider_id.clone(),
            upstream_model: model.spec.upstream_model.clone(),
            price: model.spec.price,
            default_max_tokens: model.spec.default_max_tokens,
            created_at: model.created_at,
        };
        Some(Entry::Model(entry).into())
    }
}
