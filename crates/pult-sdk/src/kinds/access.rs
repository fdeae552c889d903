//! Models, and the keys to them. All but keys take the pipeline's grant `models`.

use serde::Deserialize;
use serde_json::json;

use super::NoOutputs;
use crate::{Id, Resource, Run, SecretRef, Spec};

kind! {
    /// Limits for keys.
    Tier, "tiers", NoOutputs
}

impl Tier {
    pub fn new(requests_per_minute: u64, tokens_per_minute: u64) -> Self {
        Self(Spec::new(
            json!({"requestsPerMinute": requests_per_minute, "tokensPerMinute": tokens_per_minute}),
        ))
    }
}

kind! {
    /// A server of models.
    Provider, "providers", NoOutputs
}

impl Provider {
    /// Any server with OpenAI's API, such as vLLM or llama.cpp. `endpoint` usually ends in `/v1`.
    pub fn openai(endpoint: impl Into<String>) -> Self {
        Self(Spec::new(json!({"adapter": "openai", "endpoint": endpoint.into()})))
    }

    pub fn anthropic(endpoint: impl Into<String>) -> Self {
        Self::openai(endpoint).set("adapter", "anthropic")
    }

    /// Answers with what it was asked.
    pub fn echo() -> Self {
        Self(Spec::new(json!({"adapter": "echo"})))
    }

    /// The server copies the secret's value, which the leader never sees.
    pub fn credential(self, secret: &SecretRef) -> Self {
        Self(Spec { credential: Some(secret.id().into()), ..self.0 })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelOutputs {
    /// What callers send as `model`.
    pub gateway_name: String,
}

kind! {
    /// It is ready once the gateways serve it.
    Model, "models", ModelOutputs
}

impl Model {
    /// `gateway_name` is unique in the installation, so put the run's id into it.
    pub fn new(gateway_name: impl Into<String>, provider: &(impl Id<Provider> + ?Sized)) -> Self {
        Self(Spec::new(json!({"gatewayName": gateway_name.into(), "providerId": provider.id()})))
    }

    /// The provider's name for it, where that is another.
    pub fn upstream_model(self, name: &str) -> Self {
        self.set("upstreamModel", name)
    }
}

kind! {
    /// One name over several models.
    Route, "routes", ModelOutputs
}

impl Route {
    pub fn new(gateway_name: impl Into<String>) -> Self {
        Self(Spec::new(json!({"gatewayName": gateway_name.into()})))
    }

    pub fn target(self, model: &(impl Id<Model> + ?Sized), weight: u32) -> Self {
        Self(self.0.push("targets", json!({"modelId": model.id(), "weight": weight})))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct KeyOutputs {
    /// Names the key's secret for activities and processes. An attached key's names nothing.
    #[serde(default, rename = "secretId")]
    pub secret: SecretRef,
}

kind! {
    /// It is ready once the gateways accept it, and gone once they have confirmed that they refuse it.
    /// Its owner is the service `pipeline/<pipeline id>` unless `owner` is set.
    Key
}

impl Key {
    /// It needs at least one model or route.
    pub fn new(tier: &(impl Id<Tier> + ?Sized)) -> Self {
        Self(Spec::new(json!({"tierId": tier.id()})))
    }

    pub fn model(self, model: &(impl Id<Model> + ?Sized)) -> Self {
        Self(self.0.push("modelIds", model.id()))
    }

    pub fn route(self, route: &(impl Id<Route> + ?Sized)) -> Self {
        Self(self.0.push("modelIds", route.id()))
    }
}

impl Resource for Key {
    const COLLECTION: &str = "keys";
    type Outputs = KeyOutputs;

    fn into_spec(mut self, run: &Run) -> Spec {
        let pipeline = || json!({"type": "service", "id": format!("pipeline/{}", run.pipeline())});
        self.0.fields.entry("owner").or_insert_with(pipeline);
        self.0
    }
}
