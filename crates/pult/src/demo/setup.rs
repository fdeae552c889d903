//! What the demo stores. It changes only what it made itself, which it knows by a label.

use anyhow::Context as _;
use pult_api::plan::{PlanItem, PlanRequest};
use pult_api::resource::Resource;
use pult_api::secret::Sha256;
use pult_client::Link;
use serde_json::{Value, json};

use super::upstream::Upstream;
use crate::commands::session::Session;
use crate::failure::Failure;

pub const TIER: &str = "demo";
pub const AGENT: &str = "demo";
const LABEL: (&str, &str) = ("made-by", "pult-demo");
const POLICY: &str = "agent-publication-policy";

pub struct Setup {
    /// The id of both the provider and the model.
    pub id: String,
    pub gateway_name: String,
    pub policy: Policy,
    pub provider: PlanItem,
    pub model: PlanItem,
    pub tier: PlanItem,
    pub agent: PlanItem,
}

pub enum Policy {
    /// It was never set, or by the demo alone. This points it at the demo's model.
    Ours(Box<PlanItem>),
    Admins {
        enabled: bool,
    },
}

pub fn labels() -> Value {
    json!({LABEL.0: LABEL.1})
}

impl Setup {
    /// Changes nothing yet.
    pub async fn plan(session: &Session, upstream: Option<&Upstream>) -> anyhow::Result<Self> {
        let models: Vec<Resource> = session.client.list(&Link::to("models")).await?;
        // Each upstream has a provider of its own, so that one's credential is never sent to the next.
        let id = upstream.map_or_else(
            || "demo-echo".into(),
            |it| format!("demo-{:.6}", Sha256::of(format!("{} {}", it.endpoint, it.model))),
        );
        let gateway_name = gateway_name(&id, upstream, &models);
        let provider = match upstream {
            Some(it) => json!({"kind": "Provider", "id": id, "adapter": "openai", "endpoint": it.endpoint}),
            None => json!({"kind": "Provider", "id": id, "adapter": "echo"}),
        };
        let mut documents = vec![
            provider,
            json!({"kind": "Model", "id": id, "providerId": id, "gatewayName": gateway_name,
                   "upstreamModel": upstream.map_or("echo", |it| &it.model)}),
            json!({"kind": "Tier", "id": TIER, "requestsPerMinute": 60, "tokensPerMinute": 100_000}),
            json!({"kind": "Agent", "id": AGENT, "displayName": "Demo assistant",
                   "description": "Answers questions in a sentence or two."}),
        ];
        for document in &mut documents {
            document["labels"] = labels();
        }
        let policy: Resource = session.client.get(&Link::to(POLICY)).await?;
        if is_ours_to_set(&policy, &models) {
            documents.push(
                json!({"kind": policy.kind, "desiredState": "enabled", "tierId": TIER, "modelIds": [id]}),
            );
        }

        let request: PlanRequest = serde_json::from_value(json!({"documents": documents}))?;
        let mut items = session.client.plan(&request, None).await?.items;
        items.sort_by_key(|item| item.document);
        let mut items = items.into_iter();
        let mut next = || claim(items.next().context("the plan lacks a document")?);
        let (provider, model, tier, agent) = (next()?, next()?, next()?, next()?);
        let policy = match items.next() {
            Some(item) => Policy::Ours(Box::new(item)),
            None => Policy::Admins { enabled: field(&policy, "desiredState") == "enabled" },
        };
        Ok(Self { id, gateway_name, policy, provider, model, tier, agent })
    }
}

fn field<'a>(resource: &'a Resource, name: &str) -> &'a Value {
    resource.fields.get(name).unwrap_or(&Value::Null)
}

/// The name that the model has already, else a telling one if that is free, else its id.
fn gateway_name(id: &str, upstream: Option<&Upstream>, models: &[Resource]) -> String {
    if let Some(name) = models.iter().find(|it| it.id == id).and_then(|it| field(it, "gatewayName").as_str())
    {
        return name.into();
    }
    // llama.cpp names a model by its file's path.
    let short = upstream.and_then(|it| it.model.rsplit(['/', '\\']).next()).unwrap_or("echo");
    let is_plain =
        short.len() <= 48 && short.chars().all(|c| c.is_ascii_alphanumeric() || "._-:".contains(c));
    let name = format!("demo/{short}");
    if is_plain && models.iter().all(|it| field(it, "gatewayName") != &name) { name } else { id.into() }
}

fn is_ours_to_set(policy: &Resource, models: &[Resource]) -> bool {
    let is_ours = |id: &Value| {
        models.iter().any(|it| *id == it.id && it.labels.get(LABEL.0).is_some_and(|maker| maker == LABEL.1))
    };
    let granted = field(policy, "modelIds").as_array().map_or(&[][..], Vec::as_slice);
    match (field(policy, "desiredState").as_str(), field(policy, "tierId").as_str()) {
        (Some("disabled"), None) => granted.is_empty(),
        (Some("enabled"), Some(TIER)) => granted.iter().all(is_ours),
        _ => false,
    }
}

fn claim(item: PlanItem) -> anyhow::Result<PlanItem> {
    match &item.before {
        Some(before) if before.get("labels").is_none_or(|labels| labels[LABEL.0] != LABEL.1) => {
            let failure =
                Failure::new(format!("{}/{} exists, and the demo did not make it", item.collection, item.id));
            Err(failure.hint("nothing was changed; give the demo a folder of its own with --data").into())
        }
        _ => Ok(item),
    }
}
