//! The models and tiers that a visitor can put on a key.

use pult_api::resource::{Page as List, Phase, Resource, VerifiedState};
use pult_client::Link;
use serde::Deserialize;
use serde_json::json;

use super::text;
use crate::operations::settle;
use crate::page::Result;
use crate::submission::Submission;
use crate::ui;
use crate::visit::Visit;

pub const DEFAULT_TIER: &str = "default";
const DEFAULT_REQUESTS: u64 = 600;
const DEFAULT_TOKENS: u64 = 1_000_000;

/// A model or a route.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    pub id: String,
    pub gateway_name: String,
}

/// For the kinds that stay small: providers, models, routes and tiers.
pub async fn all(visit: &Visit, collection: &str) -> Result<Vec<Resource>> {
    visit.api.all(&Link::to(collection)).await
}

/// Those that are ready, and that the visit's namespace may grant by its field `grants`.
async fn grantable(visit: &Visit, collection: &str, grants: &str) -> Result<Vec<Resource>> {
    let mut items = all(visit, collection).await?;
    items.retain(|item| {
        item.phase == Phase::Ready
            && matches!(item.verified_state, Some(VerifiedState::Enabled | VerifiedState::Degraded))
    });
    // Other admins cannot read their namespace, and learn of its bounds from a refusal.
    if visit.has("installation_admin") {
        let namespace: Resource = visit.api.get(&Link::to("namespaces").join(&visit.namespace)).await?;
        if let Some(allowed) = namespace.fields.get(grants).and_then(|ids| ids.as_array()) {
            items.retain(|item| allowed.iter().any(|id| *id == *item.id));
        }
    }
    Ok(items)
}

pub async fn tiers(visit: &Visit) -> Result<Vec<Resource>> {
    grantable(visit, "tiers", "tierIds").await
}

fn limits(requests: u64, tokens: u64) -> String {
    format!("{} requests and {} tokens a minute", ui::count(requests), ui::count(tokens))
}

pub fn tier_option(tier: &Resource) -> (String, String) {
    let limit = |name: &str| tier.fields.get(name).and_then(|limit| limit.as_u64()).unwrap_or_default();
    (
        tier.id.clone(),
        format!("{}: {}", tier.id, limits(limit("requestsPerMinute"), limit("tokensPerMinute"))),
    )
}

pub fn default_tier_note() -> String {
    format!(
        "There is no tier yet, so pult makes “{DEFAULT_TIER}”, with {}.",
        limits(DEFAULT_REQUESTS, DEFAULT_TOKENS)
    )
}

/// The form's `tierId`. A form has none while there is no tier, and then the default one is made.
pub async fn chosen_tier(submission: &Submission) -> Result<&str> {
    if let Some(id) = submission.form.get("tierId") {
        return Ok(id);
    }
    if all(submission, "tiers").await?.iter().all(|tier| tier.id != DEFAULT_TIER) {
        let tier = json!({
            "id": DEFAULT_TIER, "requestsPerMinute": DEFAULT_REQUESTS, "tokensPerMinute": DEFAULT_TOKENS,
        });
        settle(submission, &submission.post(&Link::to("tiers"), &tier).await?).await?;
    }
    Ok(DEFAULT_TIER)
}

/// What the key issuance policy offers.
pub async fn self_service(visit: &Visit) -> Result<Vec<Offer>> {
    Ok(visit.api.get::<List<Offer>>(&visit.link("me").join("models")).await?.items)
}

pub async fn offers(visit: &Visit) -> Result<Vec<Offer>> {
    if !visit.has("admin") {
        return self_service(visit).await;
    }
    let mut found = grantable(visit, "models", "modelIds").await?;
    found.extend(grantable(visit, "routes", "modelIds").await?);
    let offer = |item: Resource| Offer { gateway_name: text(&item, "gatewayName").into(), id: item.id };
    Ok(found.into_iter().map(offer).collect())
}
