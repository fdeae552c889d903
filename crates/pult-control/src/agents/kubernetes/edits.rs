//! What others have written into an object, by the API server's record of who owns each field.
//!
//! Comparing the fields that pult wants cannot tell an added `command` from a default. This can.

use pult_kube::MANAGER;
use serde_json::Value;

/// pult sets it back by itself, as it replaces a pod that was deleted.
pub const REPLICAS: &str = "spec.replicas";
/// `kubectl rollout restart` writes here.
const POD_ANNOTATIONS: &str = "spec.template.metadata.annotations";

/// The paths in `spec` and `data` that another manager owns, and that differ from `wanted`.
pub fn by_others(wanted: &Value, live: &Value) -> Vec<String> {
    let entries = live["metadata"]["managedFields"].as_array().into_iter().flatten();
    let mut paths = Vec::new();
    for entry in entries.filter(|entry| entry["manager"] != MANAGER) {
        for part in ["spec", "data"] {
            if let Some(owned) = entry["fieldsV1"].get(format!("f:{part}")) {
                walk(owned, (&wanted[part], &live[part]), part, &mut paths);
            }
        }
    }
    paths
}

/// `owned` has `f:NAME` for a field, `k:KEYS` for an item of a list, and nothing for a value that is owned whole.
fn walk(owned: &Value, (wanted, live): (&Value, &Value), path: &str, paths: &mut Vec<String>) {
    if wanted == live || [REPLICAS, POD_ANNOTATIONS].contains(&path) {
        return;
    }
    let members: Vec<_> = owned.as_object().into_iter().flatten().filter(|(name, _)| *name != ".").collect();
    if wanted.is_null() || members.is_empty() {
        return paths.push(path.into());
    }
    for (member, owned) in members {
        match member.split_once(':') {
            Some(("f", name)) => walk(owned, (&wanted[name], &live[name]), &format!("{path}.{name}"), paths),
            Some(("k", keys)) => {
                let keys: Value = serde_json::from_str(keys).unwrap_or_default();
                let has_keys = |item: &Value| {
                    keys.as_object().into_iter().flatten().all(|(name, key)| item[name] == *key)
                };
                let place = |list: &Value| list.as_array()?.iter().position(has_keys);
                let Some(index) = place(live) else { continue };
                let items = (place(wanted).map_or(&Value::Null, |index| &wanted[index]), &live[index]);
                walk(owned, items, &format!("{path}[{index}]"), paths);
            }
            _ => paths.push(path.into()),
        }
    }
}

/// Whether somebody other than its maker has set an image of the pod. A webhook's changes count as the maker's.
pub fn has_other_image(pod: &Value) -> bool {
    let entries = pod["metadata"]["managedFields"].as_array().into_iter().flatten();
    entries.map(|entry| &entry["fieldsV1"]).any(|owned| {
        let mut containers = owned["f:spec"]["f:containers"].as_object().into_iter().flatten();
        owned["f:metadata"]["f:generateName"].is_null() && containers.any(|(_, it)| it["f:image"].is_object())
    })
}

/// `wanted` with the values of `live`, so that they differ only in what `live` lacks.
pub fn with_values_of(wanted: &Value, live: &Value) -> Value {
    match (wanted, live) {
        (_, Value::Null) => wanted.clone(),
        (Value::Object(fields), _) => {
            fields.iter().map(|(name, field)| (name.clone(), with_values_of(field, &live[name]))).collect()
        }
        (Value::Array(items), Value::Array(others)) if items.len() >= others.len() => {
            items.iter().enumerate().map(|(index, item)| with_values_of(item, &live[index])).collect()
        }
        _ => live.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn edits(wanted: &Value, live: &Value, manager: &str, owned: &Value) -> Vec<String> {
        let entry = json!({"manager": manager, "fieldsV1": {"f:spec": owned}});
        by_others(&json!({"spec": wanted}), &json!({"metadata": {"managedFields": [entry]}, "spec": live}))
    }

    #[test]
    fn an_addition_is_an_edit_and_a_default_is_not() {
        let wanted = json!({"replicas": 1, "containers": [{"name": "agent", "image": "a"}]});
        let live = json!({"replicas": 0, "dnsPolicy": "ClusterFirst", "containers": [
            {"name": "extra", "image": "b"}, {"name": "agent", "image": "a", "command": ["sh"]}]});
        let owned = json!({"f:replicas": {}, "f:containers": {
            r#"k:{"name":"extra"}"#: {".": {}, "f:image": {}},
            r#"k:{"name":"agent"}"#: {"f:command": {}, "f:image": {}}}});
        assert_eq!(
            edits(&wanted, &live, "kubectl", &owned),
            ["spec.containers[0]", "spec.containers[1].command"]
        );
        assert!(edits(&wanted, &live, MANAGER, &owned).is_empty());
    }

    #[test]
    fn a_value_in_another_form_is_told_from_one_that_was_removed() {
        let wanted = json!({"containers": [{"cpu": "0.5", "readOnly": true}], "rules": [1, 2]});
        let live = json!({"containers": [{"cpu": "500m"}], "rules": [1]});
        let paths = pult_kube::drift::changed_paths(&with_values_of(&wanted, &live), &live);
        assert_eq!(paths, ["containers[0].readOnly", "rules"]);
    }

    #[test]
    fn a_list_that_is_owned_whole_must_be_equal() {
        let wanted = json!({"ingress": [{"from": [{"podSelector": {}}]}]});
        let wider = json!({"ingress": [{"from": [{"podSelector": {}, "namespaceSelector": {}}]}]});
        let owned = json!({"f:ingress": {}});
        assert_eq!(edits(&wanted, &wider, "kubectl", &owned), ["spec.ingress"]);
        assert!(edits(&wanted, &wanted, "kubectl", &owned).is_empty());
    }
}
