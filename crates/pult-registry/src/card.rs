//! An agent's card, as callers must see it: under its public name and address.

use http_body_util::{BodyExt as _, Limited};
use serde_json::{Map, Value};

use crate::access::Destination;
use crate::rejection::Rejection;

const MAX_CARD_BYTES: usize = 1 << 20;

pub async fn publish(
    answer: reqwest::Response,
    destination: &Destination,
    url: &str,
) -> Result<Value, Rejection> {
    let mut card =
        read(answer).await.ok_or_else(|| Rejection::workload(&destination.id, "has no valid card"))?;
    let entry = &destination.agent.entry;
    for (field, text) in [("name", &entry.name), ("description", &entry.description)] {
        if !text.is_empty() {
            card.insert(field.into(), text.as_str().into());
        }
    }
    if let Some(own) = card.get_mut("url") {
        *own = url.into();
    }
    // The second is the first's name in A2A 0.3.
    for list in ["supportedInterfaces", "additionalInterfaces"] {
        let interfaces = card.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for interface in interfaces.filter_map(Value::as_object_mut) {
            interface.insert("url".into(), url.into());
        }
    }
    Ok(card.into())
}

async fn read(answer: reqwest::Response) -> Option<Map<String, Value>> {
    let body = reqwest::Body::from(answer.error_for_status().ok()?);
    serde_json::from_slice(&Limited::new(body, MAX_CARD_BYTES).collect().await.ok()?.to_bytes()).ok()
}
