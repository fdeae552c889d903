//! Who may call which model, and how much.

mod adoption;
pub mod health;
mod key;
pub mod key_commands;
mod model;
mod namespace;
pub mod offer;
mod provider;
mod provider_models;
mod route;
mod tier;
mod token;

pub use key::{Ending, Key, KeySpec};
pub use model::Model;
pub use namespace::Namespace;
pub use provider::Provider;
pub use provider_models::gateway_pass;
use pult_api::snapshot::Timeouts;
pub use route::Route;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use tier::Tier;
pub use token::Token;

use crate::error::Findings;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DesiredState {
    #[default]
    Enabled,
    Disabled,
}

/// Drops repeated ids, keeping the order, and bounds the list.
pub fn tidy_ids(ids: &mut Vec<String>, field: &str, most: usize, findings: &mut Findings) {
    let mut seen = std::collections::HashSet::new();
    ids.retain(|id| seen.insert(id.clone()));
    findings.require(ids.len() <= most, field, &format!("may hold at most {most} ids"));
    ids.truncate(most);
}

/// An enabled policy makes keys, and a key needs a tier and a model.
pub fn require_grant(
    state: DesiredState,
    tier_id: Option<&str>,
    model_ids: &[String],
    findings: &mut Findings,
) {
    if state == DesiredState::Enabled {
        findings.require(tier_id.is_some(), "tierId", "is required while the policy is enabled");
        findings.require(
            !model_ids.is_empty(),
            "modelIds",
            "needs at least one model while the policy is enabled",
        );
    }
}

/// Gives an empty name the id's text.
pub fn tidy_name(name: &mut String, id: &str, field: &str, findings: &mut Findings) {
    if name.trim().is_empty() {
        id.clone_into(name);
    }
    findings.require_line(name, field);
}

fn validate_timeouts(timeouts: Option<Timeouts>, findings: &mut Findings) {
    let Timeouts { connect_seconds, first_byte_seconds, idle_seconds } = timeouts.unwrap_or_default();
    for (field, seconds) in [
        ("connectSeconds", connect_seconds),
        ("firstByteSeconds", first_byte_seconds),
        ("idleSeconds", idle_seconds),
    ] {
        let is_sane = seconds.is_none_or(|seconds| (0.001..=86_400.0).contains(&seconds));
        findings.require(is_sane, &format!("timeouts.{field}"), "must be from 0.001 to 86400");
    }
}
