//! Laying patches over a config's values, and saying where each value came from.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::agents::Secret;
use crate::error::Findings;
use crate::model::Reference;
use crate::model::document::Fields;

const SECRET: &str = "$secret";

#[derive(Serialize, JsonSchema)]
pub struct Values {
    /// Without the chart's defaults. Secrets stay references.
    pub values: Fields,
    /// For each value's dotted path, the id of the config or patch that set it. A list counts as one value.
    pub sources: BTreeMap<String, String>,
}

/// An object that merges key by key, which a reference to a secret does not.
fn branch(value: &Value) -> Option<&Fields> {
    value.as_object().filter(|fields| !fields.contains_key(SECRET))
}

/// JSON Merge Patch, but for references.
pub fn lay_over(values: &mut Fields, patch: &Fields) {
    for (name, new) in patch {
        if new.is_null() {
            values.shift_remove(name);
        } else if let Some(inner) = branch(new) {
            let mut merged = values.get(name).and_then(branch).cloned().unwrap_or_default();
            lay_over(&mut merged, inner);
            values.insert(name.clone(), merged.into());
        } else {
            values.insert(name.clone(), new.clone());
        }
    }
}

pub fn leaves(values: &Fields) -> Vec<(Vec<&str>, &Value)> {
    let mut found = Vec::new();
    for (name, value) in values {
        match branch(value).filter(|inner| !inner.is_empty()) {
            Some(inner) => {
                found.extend(
                    leaves(inner).into_iter().map(|(rest, leaf)| ([vec![&**name], rest].concat(), leaf)),
                );
            }
            None => found.push((vec![&**name], value)),
        }
    }
    found
}

/// A dot within a key is escaped, as in helm's `--set`.
pub fn dotted(path: &[&str]) -> String {
    path.iter().map(|key| key.replace('\\', "\\\\").replace('.', "\\.")).collect::<Vec<_>>().join(".")
}

pub fn field(path: &[&str]) -> String {
    format!("customvalues.{:.200}", dotted(path))
}

/// `layers` are the config and then its patches, lowest first, each with its id.
pub fn sources(values: &Fields, layers: &[(&str, &Fields)]) -> BTreeMap<String, String> {
    let mentions = |layer: &Fields, path: &[&str]| {
        let Some((last, above)) = path.split_last() else { return false };
        let parent = above.iter().try_fold(layer, |fields, key| branch(fields.get(*key)?));
        parent.is_some_and(|fields| fields.contains_key(*last))
    };
    let source = |(path, _): (Vec<&str>, &Value)| {
        let (id, _) = layers.iter().rfind(|(_, layer)| mentions(layer, &path))?;
        Some((dotted(&path), (*id).to_owned()))
    };
    leaves(values).into_iter().filter_map(source).collect()
}

/// The objects that have the key `$secret`, within lists too.
fn collect_references<'a>(value: &'a Value, found: &mut Vec<&'a Fields>) {
    match value {
        Value::Object(fields) if fields.contains_key(SECRET) => found.push(fields),
        Value::Object(fields) => fields.values().for_each(|inner| collect_references(inner, found)),
        Value::Array(items) => items.iter().for_each(|inner| collect_references(inner, found)),
        _ => {}
    }
}

/// Each reference's field, and its secret's id if it is well formed.
fn mentioned_secrets(values: &Fields) -> Vec<(String, Option<&str>)> {
    let mut mentioned = Vec::new();
    for (path, leaf) in leaves(values) {
        let mut found = Vec::new();
        collect_references(leaf, &mut found);
        mentioned.extend(
            found.into_iter().map(|it| (field(&path), it[SECRET].as_str().filter(|_| it.len() == 1))),
        );
    }
    mentioned
}

pub fn check(values: &Fields, findings: &mut Findings) {
    findings.require(!values.contains_key(SECRET), "customvalues", "cannot be one secret as a whole");
    for (field, id) in mentioned_secrets(values) {
        findings.require(
            id.is_some(),
            &field,
            "a secret is written {\"$secret\": \"ID\"}, with no other key",
        );
    }
}

pub fn references(values: &Fields) -> Vec<Reference> {
    let reference = |(field, id): (String, Option<&str>)| Some(Reference::to::<Secret>(&field, id?));
    mentioned_secrets(values).into_iter().filter_map(reference).collect()
}

/// The values with a text in place of each reference.
pub fn resolved(value: &Value, secret: &impl Fn(&str) -> String) -> Value {
    match value {
        Value::Object(fields) => match fields.get(SECRET).and_then(Value::as_str) {
            Some(id) => secret(id).into(),
            None => fields.iter().map(|(name, inner)| (name.clone(), resolved(inner, secret))).collect(),
        },
        Value::Array(items) => items.iter().map(|inner| resolved(inner, secret)).collect(),
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn layer() -> impl Strategy<Value = Fields> {
        let object =
            |inner| prop::collection::btree_map("a|b|a\\.b", inner, 0..3).prop_map(Fields::from_iter);
        let leaf = prop_oneof![Just(Value::Null), Just(json!([1])), any::<u16>().prop_map(Value::from)];
        object(leaf.prop_recursive(3, 12, 3, move |inner| object(inner).prop_map(Value::Object)).boxed())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), ..ProptestConfig::default() })]

        #[test]
        fn layers_merge_by_the_standard_and_each_value_is_its_sources(layers in prop::collection::vec(layer(), 1..5)) {
            let (mut ours, mut standard) = (layers[0].clone(), Value::Object(layers[0].clone()));
            for patch in &layers[1..] {
                lay_over(&mut ours, patch);
                json_patch::merge(&mut standard, &Value::Object(patch.clone()));
            }
            prop_assert_eq!(&Value::Object(ours.clone()), &standard);

            let named: Vec<_> = ["0", "1", "2", "3"].into_iter().zip(&layers).collect();
            let sources = sources(&ours, &named);
            prop_assert_eq!(sources.len(), leaves(&ours).len());
            for leaf in leaves(&ours).into_iter().filter(|(_, value)| !value.is_object()) {
                let source: usize = sources[&dotted(&leaf.0)].parse().unwrap();
                prop_assert!(leaves(&layers[source]).contains(&leaf));
            }
        }
    }

    #[test]
    fn a_reference_is_one_value_and_is_found_in_lists() {
        let object = |value: Value| value.as_object().unwrap().clone();
        let mut values =
            object(json!({"a": {"x": 1}, "b": {"$secret": "old"}, "c": [{"$secret": "listed"}]}));
        lay_over(&mut values, &object(json!({"a": {"$secret": "new"}, "b": {"y": 2}})));
        let ids: Vec<_> = references(&values).into_iter().map(|it| (it.field, it.id)).collect();
        assert_eq!(json!(ids), json!([["customvalues.a", "new"], ["customvalues.c", "listed"]]));
        let filled = resolved(&values.into(), &|id: &str| id.to_uppercase());
        assert_eq!(filled, json!({"a": "NEW", "b": {"y": 2}, "c": ["LISTED"]}));
    }
}
