//! Whether an object is as pult wants it, found out without a write.

use pult_api::secret::Sha256;
use serde_json::Value;

use crate::{Cluster, Error, Id, Write};

/// The digest of what was applied. It shows that pult now wants less than before, which the object's fields cannot.
const APPLIED: &str = "pult.dev/applied";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Drift {
    None,
    Missing,
    /// pult wants something else than it last applied.
    Outdated,
    /// Someone else has changed the fields at these paths.
    Changed(Vec<String>),
}

/// What to apply, so that `compare` can judge it later.
pub fn stamped(wanted: &Value) -> Value {
    let mut object = wanted.clone();
    object["metadata"]["annotations"][APPLIED] = digest(wanted).into();
    object
}

/// `wanted` must be written as the API server stores it: quantities in their canonical form, and no `stringData`.
pub fn compare(wanted: &Value, live: Option<&Value>) -> Drift {
    let Some(live) = live else { return Drift::Missing };
    if live["metadata"]["annotations"][APPLIED] != digest(wanted) {
        return Drift::Outdated;
    }
    let paths = changed_paths(wanted, live);
    if paths.is_empty() { Drift::None } else { Drift::Changed(paths) }
}

/// Applies `wanted` unless the cluster holds it, and gives the live object.
pub async fn ensure(cluster: &Cluster, wanted: &Value) -> Result<Value, Error> {
    match cluster.get(&Id::of(wanted)?).await? {
        Some(live) if compare(wanted, Some(&live)) == Drift::None => Ok(live),
        _ => cluster.apply(&stamped(wanted), Write::Real).await,
    }
}

/// The dotted paths of `wanted` that `live` lacks or has otherwise. What `live` has besides, such as defaults, is no change.
pub fn changed_paths(wanted: &Value, live: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    walk(wanted, live, "", &mut paths);
    paths
}

fn walk(wanted: &Value, live: &Value, path: &str, changed: &mut Vec<String>) {
    match (wanted, live) {
        (Value::Null, _) => {}
        (Value::Object(fields), Value::Object(_) | Value::Null) => {
            let dot = if path.is_empty() { "" } else { "." };
            for (name, field) in fields {
                walk(field, &live[name], &format!("{path}{dot}{name}"), changed);
            }
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            for (index, (item, other)) in items.iter().zip(others).enumerate() {
                walk(item, other, &format!("{path}[{index}]"), changed);
            }
        }
        // The API server leaves out most empty values.
        (Value::Array(items), Value::Null) if items.is_empty() => {}
        (Value::String(text), Value::Null) if text.is_empty() => {}
        _ if wanted == live => {}
        _ => changed.push(path.into()),
    }
}

fn digest(wanted: &Value) -> String {
    Sha256::of(wanted.to_string()).to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn defaults_are_no_drift_and_edits_are_named() {
        let wanted =
            json!({"metadata": {"name": "a"}, "spec": {"replicas": 1, "ports": [{"port": 80}], "env": []}});
        let mut live = stamped(&wanted);
        live["spec"] = json!({"replicas": 1, "ports": [{"port": 80, "protocol": "TCP"}], "paused": false});
        assert_eq!(compare(&wanted, Some(&live)), Drift::None);
        assert_eq!(compare(&wanted, None), Drift::Missing);
        assert_eq!(compare(&json!({"metadata": {"name": "a"}}), Some(&live)), Drift::Outdated);

        live["spec"] = json!({"ports": [{"port": 81}]});
        let paths = ["spec.replicas", "spec.ports[0].port"].map(String::from).to_vec();
        assert_eq!(compare(&wanted, Some(&live)), Drift::Changed(paths));
    }
}
