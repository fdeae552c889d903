//! The lists of models: those of a key, and those that a provider offers.

use std::sync::Arc;

use http::StatusCode;
use pult_api::secret::Sha256;

use pult_upstream::Offer;
use serde_json::{Value, json};

use crate::fault::Fault;
use crate::operation::Dialect;
use crate::{Gateway, Reply};

impl Gateway {
    /// Exactly the models that a call with this key would reach, or the one of them that is `wanted`.
    pub(crate) fn describe_models(
        &self,
        secret: Option<Sha256>,
        dialect: Dialect,
        wanted: Option<&str>,
    ) -> Result<Reply, Fault> {
        self.with_key(secret, |view, _, key| {
            let offers = self.directory.offers(view.catalog());
            let has_tier = view.catalog().tiers.contains_key(key.tier_id());
            let callable = |offer: &Offer| has_tier && key.has_model(&offer.id);
            if let Some(name) = wanted {
                let offer = offers.named(name).filter(|offer| callable(offer));
                let offer = offer.ok_or_else(|| Fault::model_not_found(name))?;
                return Ok(Reply::ok(describe(dialect, name, offer), None));
            }
            let mut models: Vec<_> = offers.iter().filter(|(_, offer)| callable(offer)).collect();
            models.sort_unstable_by_key(|(name, _)| *name);
            let data: Vec<_> = models.iter().map(|(name, offer)| describe(dialect, name, offer)).collect();
            let [first, last] = [models.first(), models.last()].map(|model| model.map(|(name, _)| name));
            let list = match dialect {
                Dialect::Openai => json!({"object": "list", "data": data}),
                Dialect::Anthropic => {
                    json!({"data": data, "has_more": false, "first_id": first, "last_id": last})
                }
            };
            Ok(Reply::ok(list, None))
        })
    }

    /// For the control plane, which has decided that its caller may know.
    pub(crate) async fn list_provider_models(
        &self,
        secret: Option<Sha256>,
        id: &str,
    ) -> Result<Reply, Fault> {
        if secret.is_none() || secret != self.settings.control_plane_pass {
            return Err(Fault::bad_key());
        }
        let catalog = Arc::clone(self.replica.view().ok_or_else(Fault::no_lease)?.catalog());
        let unknown =
            || Fault::new(StatusCode::NOT_FOUND, "unknown_provider", "the gateway does not have it yet");
        let names =
            self.directory.list_models(&catalog, id).await.ok_or_else(unknown)?.map_err(|failure| {
                Fault::new(StatusCode::BAD_GATEWAY, "upstream_error", format!("it {}", failure.reason()))
            })?;
        let items: Vec<_> = names.iter().map(|name| json!({"id": name})).collect();
        Ok(Reply::ok(json!({"items": items, "nextCursor": null}), None))
    }
}

fn describe(dialect: Dialect, name: &str, offer: &Offer) -> Value {
    match dialect {
        Dialect::Openai => {
            json!({"id": name, "object": "model", "created": offer.created_at.millis() / 1000, "owned_by": "pult"})
        }
        Dialect::Anthropic => json!({
            "id": name, "type": "model", "display_name": name, "created_at": offer.created_at, "lifecycle": "active",
        }),
    }
}
