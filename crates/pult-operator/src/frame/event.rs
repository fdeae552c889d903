//! Kubernetes Events, as `kubectl describe` and `kubectl get events` show them.

use pult_kube::{Collection, Write, condition, condition_in};
use serde_json::{Value, json};

use super::pass::MANAGED_BY;
use super::verdict::Outlook;
use super::{Pass, Verdict};

/// What the pass has found, if that is news. Progress under one reason is none.
pub(super) fn of(pass: &Pass, verdict: &Verdict, now: &str) -> Option<Value> {
    let (object, metadata) = (&pass.object, &pass.object["metadata"]);
    let (before, after) = (condition(object, "Ready"), condition_in(&pass.status, "Ready"));
    let is_warning = verdict.as_ref().is_err_and(|trouble| trouble.outlook != Outlook::Waiting);
    let is_news = before["reason"] != after["reason"] || is_warning && before["message"] != after["message"];
    is_news.then(|| {
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": format!("{}-", pass.name()), "namespace": pass.namespace()},
            "involvedObject": {
                "apiVersion": object["apiVersion"], "kind": object["kind"],
                "namespace": pass.namespace(), "name": pass.name(), "uid": metadata["uid"],
            },
            "type": if is_warning { "Warning" } else { "Normal" },
            "reason": after["reason"],
            "message": after["message"],
            "source": {"component": MANAGED_BY.1},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        })
    })
}

/// The conditions are the record, so an event that is refused fails no pass.
pub(super) async fn publish(pass: &Pass, event: &Value) {
    let events = Collection::new("v1", "Event").within(pass.namespace());
    if let Err(error) = pass.cluster().create(&events, event, Write::Real).await {
        tracing::warn!("cannot publish an event of {}: {error}", pass.id);
    }
}
