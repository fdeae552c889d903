//! A profile's manifests: what makes one valid, which object it is, and its place in the order. No I/O.

use std::collections::HashSet;

use pult_api::selector::is_id;
use pult_kube::{Id, Resource};
use serde_json::{Map, Value};

use crate::error::Findings;

/// `"true"` lets the profile take over an object that exists.
pub const ADOPT: &str = "pult.dev/adopt";
/// Whether the object is deleted when it leaves the profile.
pub const PRUNE: &str = "pult.dev/prune";
const MOST: usize = 256;
const DEFINITION: &str = "CustomResourceDefinition";
/// Deleting one of these deletes data that no manifest holds.
const KEPT: [&str; 4] = ["Namespace", DEFINITION, "PersistentVolume", "PersistentVolumeClaim"];
/// What others need comes first.
const FIRST: [&str; 12] = [
    DEFINITION,
    "Namespace",
    "PriorityClass",
    "ResourceQuota",
    "LimitRange",
    "ServiceAccount",
    "ClusterRole",
    "Role",
    "ClusterRoleBinding",
    "RoleBinding",
    "Secret",
    "ConfigMap",
];
/// A webhook whose server is not there yet would refuse the rest.
const LAST: [&str; 2] = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];
/// What `kubectl get` prints, and the cluster alone sets.
const OBSERVED: [&str; 6] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "managedFields"];

pub type Manifest = Map<String, Value>;

pub fn validate(manifests: &mut Vec<Manifest>, findings: &mut Findings) {
    findings.require(manifests.len() <= MOST, "manifests", "may hold at most 256 objects");
    manifests.truncate(MOST);
    let mut seen = HashSet::new();
    for (index, manifest) in manifests.iter_mut().enumerate() {
        manifest.shift_remove("status");
        if let Some(metadata) = manifest.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.retain(|name, _| !OBSERVED.contains(&name.as_str()));
        }
        let object = Value::Object(manifest.clone());
        for (field, rule) in mistakes(&object) {
            findings.add(format!("manifests[{index}].{field}"), rule);
        }
        if let Ok(id) = Id::of(&object) {
            findings.require(seen.insert(identity(&id)), &format!("manifests[{index}]"), "is declared twice");
        }
    }
}

fn mistakes(object: &Value) -> Vec<(String, &'static str)> {
    let mut found = Vec::new();
    let mut require =
        |holds: bool, field: &str, rule| found.extend((!holds).then(|| (field.to_owned(), rule)));
    let is = |value: &Value, check: fn(&str) -> bool| value.as_str().is_some_and(check);
    let (metadata, annotations) = (&object["metadata"], &object["metadata"]["annotations"]);

    // All four become parts of a path.
    let is_version = |text: &str| text.splitn(2, '/').all(is_dns_name);
    require(is(&object["apiVersion"], is_version), "apiVersion", "must be a version such as v1 or apps/v1");
    let is_kind =
        |text: &str| (1..=63).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_alphanumeric());
    require(is(&object["kind"], is_kind), "kind", "must be a kind such as ConfigMap");
    let rule = "must be 1 to 253 letters, digits, '.', '_', ':' and '-', and start with a letter or digit";
    require(is(&metadata["name"], is_name), "metadata.name", rule);
    let namespace = &metadata["namespace"];
    require(
        namespace.is_null() || is(namespace, is_dns_name),
        "metadata.namespace",
        "must be a namespace's name",
    );

    let are_texts = annotations.as_object().is_some_and(|all| all.values().all(Value::is_string));
    require(annotations.is_null() || are_texts, "metadata.annotations", "must be an object of strings");
    for name in [ADOPT, PRUNE] {
        let is_flag = matches!(annotations[name].as_str(), None | Some("true" | "false"));
        require(is_flag, &format!("metadata.annotations.{name}"), r#"must be "true" or "false""#);
    }
    let expires = object["kind"] == "Job" && !object["spec"]["ttlSecondsAfterFinished"].is_null();
    require(
        !expires,
        "spec.ttlSecondsAfterFinished",
        "would make the Job run again each time that it is removed",
    );
    if is_secret(object) {
        let rule = r#"a profile is stored as it stands; write each value in stringData as {"$secret": "ID"}"#;
        let values = &object["stringData"];
        let are_references =
            values.as_object().is_some_and(|all| all.values().all(|it| secret_id(it).is_some()));
        require(object["data"].is_null(), "data", rule);
        require(values.is_null() || are_references, "stringData", rule);
    }
    found
}

fn is_name(text: &str) -> bool {
    text.len() <= 253
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte))
}

fn is_dns_name(text: &str) -> bool {
    is_name(text) && !text.contains(|it: char| it.is_ascii_uppercase() || it == '_' || it == ':')
}

pub fn is_secret(object: &Value) -> bool {
    object["apiVersion"] == "v1" && object["kind"] == "Secret"
}

fn secret_id(value: &Value) -> Option<&str> {
    value.as_object().filter(|it| it.len() == 1)?.get("$secret")?.as_str().filter(|id| is_id(id))
}

/// A Secret's keys, each with the id of pult's secret that fills it.
pub fn secrets_of(object: &Value) -> Vec<(String, String)> {
    let values = object["stringData"].as_object().filter(|_| is_secret(object)).into_iter().flatten();
    values.filter_map(|(key, value)| Some((key.clone(), secret_id(value)?.to_owned()))).collect()
}

fn group(id: &Id) -> &str {
    id.collection.api_version.split_once('/').map_or("", |(group, _)| group)
}

/// The same for every version of an object.
pub fn identity(id: &Id) -> String {
    let namespace = id.collection.namespace.as_deref().unwrap_or_default();
    format!("{}/{}/{namespace}/{}", group(id), id.collection.kind, id.name)
}

pub fn rank(id: &Id) -> usize {
    let kind = id.collection.kind.as_str();
    FIRST.iter().position(|first| *first == kind).unwrap_or(FIRST.len() + usize::from(LAST.contains(&kind)))
}

pub fn flag(object: &Value, annotation: &str) -> Option<bool> {
    object["metadata"]["annotations"][annotation].as_str().map(|text| text == "true")
}

pub fn is_pruned(object: &Value) -> bool {
    flag(object, PRUNE).unwrap_or_else(|| !KEPT.iter().any(|kind| object["kind"] == *kind))
}

/// The resource that `object` defines for the kind of `id`, if it does.
pub fn defined_by(object: &Value, id: &Id) -> Option<Resource> {
    let spec = &object["spec"];
    let is_it = object["kind"] == DEFINITION
        && spec["group"] == group(id)
        && spec["names"]["kind"] == id.collection.kind;
    let plural = spec["names"]["plural"].as_str().filter(|_| is_it)?;
    Some(Resource {
        group: group(id).into(),
        plural: plural.into(),
        is_namespaced: spec["scope"] == "Namespaced",
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn refused(manifests: Value) -> Vec<String> {
        let (mut manifests, mut findings) = (serde_json::from_value(manifests).unwrap(), Findings::default());
        validate(&mut manifests, &mut findings);
        findings.into_error().0.errors.into_iter().map(|error| error.field).collect()
    }

    #[test]
    fn each_mistake_is_named_by_its_place() {
        let object =
            |version, kind, metadata| json!({"apiVersion": version, "kind": kind, "metadata": metadata});
        let mut secret = object("v1", "Secret", json!({"name": "s", "namespace": "n"}));
        secret["stringData"] = json!({"a": {"$secret": "a"}, "b": "literal"});
        let manifests = json!([
            object("example.com/v1", "Thing", json!({"name": "system:a"})),
            object("example.com/v2", "Thing", json!({"name": "system:a"})),
            object("a/b/c", "Config Map", json!({"name": "../a", "namespace": 1})),
            object("v1", "Pod", json!({"name": "a", "annotations": {PRUNE: "no"}})),
            secret,
        ]);
        assert_eq!(
            refused(manifests),
            [
                "manifests[1]",
                "manifests[2].apiVersion",
                "manifests[2].kind",
                "manifests[2].metadata.name",
                "manifests[2].metadata.namespace",
                "manifests[3].metadata.annotations.pult.dev/prune",
                "manifests[4].stringData",
            ]
        );
    }

    #[test]
    fn what_holds_data_is_pruned_only_when_told() {
        let pruned =
            |kind, annotations| is_pruned(&json!({"kind": kind, "metadata": {"annotations": annotations}}));
        assert!(pruned("ConfigMap", json!({})) && !pruned("ConfigMap", json!({PRUNE: "false"})));
        assert!(!pruned("Namespace", json!({})) && pruned("Namespace", json!({PRUNE: "true"})));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(5), ..ProptestConfig::default() })]

        #[test]
        fn a_valid_manifest_names_one_path(
            version in "[av1./%]{1,4}", name in "[aA.:/?#%]{1,3}", namespace in "[a./?]{1,2}",
        ) {
            let object =
                json!({"apiVersion": version, "kind": "A", "metadata": {"name": name, "namespace": namespace}});
            if mistakes(&object).is_empty() {
                let path = format!("/{version}/{namespace}/{name}");
                let url = url::Url::parse(&format!("http://cluster.invalid{path}")).unwrap();
                prop_assert_eq!(url.path(), path.as_str());
                prop_assert!(!path.contains('%') && path.matches('/').count() <= 4);
                prop_assert_eq!(identity(&Id::of(&object).unwrap()).matches('/').count(), 3);
            }
        }
    }
}
