//! An answer's tokens and cost, as pult recorded them.

use std::time::Duration;

use axum::Json;
use pult_api::resource::Page as List;
use pult_api::time::Time;
use pult_client::Link;
use serde::{Deserialize, Serialize};

use crate::page::Result;
use crate::ui;
use crate::visit::Visit;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Recorded {
    at: Time,
    namespace: String,
    r#type: String,
    model: Option<String>,
    route: Option<String>,
    agent: Option<String>,
    duration_ms: u64,
    input_tokens: u64,
    output_tokens: u64,
    cost: f64,
    estimated: bool,
}

#[derive(Default, Serialize)]
pub struct Receipt {
    tokens: Option<String>,
    cost: Option<String>,
    notes: Vec<String>,
    /// The page of the records that it is made of.
    href: Option<String>,
}

impl Receipt {
    fn of(calls: &[Recorded]) -> Self {
        let sum = |tokens: fn(&Recorded) -> u64| ui::count(calls.iter().map(tokens).sum());
        let tokens = format!("{} in, {} out", sum(|call| call.input_tokens), sum(|call| call.output_tokens));
        let mut notes = Vec::new();
        if calls.iter().any(|call| call.estimated) {
            notes.push("The provider reported no tokens, so pult counted an estimate.".into());
        }
        if calls.iter().any(|call| call.cost == 0.0 && call.input_tokens > 0) {
            notes.push("A model without a price counts as free.".into());
        }
        let cost = ui::money(calls.iter().fold(0.0, |sum, call| sum + call.cost));
        Self { tokens: Some(tokens), cost: Some(cost), notes, href: None }
    }
}

/// Nothing ties an agent's model calls to the request that caused them but the time.
async fn of_agent(visit: &Visit, call: &Recorded) -> Result<Receipt> {
    if !visit.has("activity_reader") {
        let note = "The agent's model calls count under its own key, whose requests you may not read.";
        return Ok(Receipt { notes: vec![note.into()], ..Receipt::default() });
    }
    let end = call.at + Duration::from_millis(call.duration_ms + 1);
    let narrow = |link: Link| {
        let link = link.with("agent", call.agent.as_deref()).with("type", "llm");
        link.with("from", &*call.at.to_string()).with("to", &*end.to_string())
    };
    let link = narrow(Link::to("activity").with("namespace", &*call.namespace)).with("limit", "1000");
    let calls = visit.api.get::<List<Recorded>>(&link).await?.items;
    let mut receipt = Receipt::of(&calls);
    let counted =
        if calls.len() == 1 { "1 model call".into() } else { format!("{} model calls", calls.len()) };
    receipt.notes.insert(0, format!("From the {counted} that the agent made meanwhile, for any caller."));
    Ok(Receipt { href: Some(narrow(visit.href_in(&call.namespace, &["activity"])).to_string()), ..receipt })
}

/// Null until the request is recorded, and for one that the visitor may not read.
pub async fn find(visit: Visit) -> Result<Json<Option<Receipt>>> {
    let (id, reads_all) = (visit.query.raw("request"), visit.has("activity_reader"));
    let records = match reads_all {
        true if visit.has("installation_admin") => Link::to("activity"),
        true => visit.link("activity"),
        false => visit.link("me").join("activity"),
    };
    let found: List<Recorded> =
        visit.api.get(&records.with("requestId", id).with("limit", reads_all.then_some("1"))).await?;
    let Some(call) = found.items.first() else { return Ok(Json(None)) };
    if call.r#type == "agent" {
        return Ok(Json(Some(of_agent(&visit, call).await?)));
    }
    let mut receipt = Receipt::of(std::slice::from_ref(call));
    receipt.notes.extend(
        call.route.as_ref().and(call.model.as_ref()).map(|model| format!("The route chose {model}.")),
    );
    receipt.href =
        reads_all.then(|| visit.href_in(&call.namespace, &["activity"]).with("requestId", id).to_string());
    Ok(Json(Some(receipt)))
}
