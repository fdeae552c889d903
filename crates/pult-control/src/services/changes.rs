//! How two renderings of a release differ, field by field and without their secrets.

use std::collections::{BTreeMap, BTreeSet};

use pult_kube::Id;
use pult_kube::helm::Redactor;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::state::SecretFields;
use super::values;

#[derive(Debug, Serialize, JsonSchema)]
pub struct ObjectChange {
    /// Its kind and name, with its namespace where the chart names one.
    object: String,
    change: ChangeType,
    fields: Vec<FieldChange>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ChangeType {
    Added,
    Changed,
    Removed,
}

/// Null where the field is absent, and `(hidden)` where it is secret.
#[derive(Debug, Serialize, JsonSchema)]
struct FieldChange {
    path: String,
    before: Value,
    after: Value,
}

type Flat<'a> = BTreeMap<String, &'a Value>;

fn flatten<'a>(value: &'a Value, path: &str, flat: &mut Flat<'a>) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            let dot = if path.is_empty() { "" } else { "." };
            for (name, inner) in fields {
                flatten(inner, &format!("{path}{dot}{}", values::dotted(&[name])), flat);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, inner) in items.iter().enumerate() {
                flatten(inner, &format!("{path}[{index}]"), flat);
            }
        }
        Value::Null => {}
        leaf => drop(flat.insert(path.into(), leaf)),
    }
}

fn by_name(objects: &[Value]) -> BTreeMap<String, Flat<'_>> {
    let mut named = BTreeMap::new();
    for object in objects {
        flatten(
            object,
            "",
            named.entry(Id::of(object).map(|id| id.to_string()).unwrap_or_default()).or_default(),
        );
    }
    named
}

fn compare(before: &[Value], after: &[Value]) -> Vec<ObjectChange> {
    let (before, after, mut changes) = (by_name(before), by_name(after), Vec::new());
    for object in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        let sides = [before.get(object), after.get(object)];
        let field = |path: &String| {
            let [before, after] =
                sides.map(|side| side.and_then(|it| it.get(path)).map_or(Value::Null, |&it| it.clone()));
            (before != after).then(|| FieldChange { path: path.clone(), before, after })
        };
        let paths: BTreeSet<_> = sides.into_iter().flatten().flat_map(BTreeMap::keys).collect();
        let fields: Vec<_> = paths.into_iter().filter_map(field).collect();
        let change = match sides {
            [None, _] => ChangeType::Added,
            [_, None] => ChangeType::Removed,
            _ => ChangeType::Changed,
        };
        changes.extend((!fields.is_empty()).then(|| ObjectChange { object: object.clone(), change, fields }));
    }
    changes
}

/// An object that both have, but in different namespaces. One that names none is in `default`.
pub fn first_moved(before: &[Value], after: &[Value], default: &str) -> Option<Id> {
    let ids = |objects: &[Value]| objects.iter().filter_map(|object| Id::of(object).ok()).collect::<Vec<_>>();
    let (after, place) =
        (ids(after), |id: &Id| id.collection.namespace.clone().unwrap_or_else(|| default.into()));
    ids(before).into_iter().find(|old| {
        let same =
            after.iter().filter(|new| (&new.collection.kind, &new.name) == (&old.collection.kind, &old.name));
        let places: Vec<_> = same.map(place).collect();
        !places.is_empty() && !places.contains(&place(old))
    })
}

/// For two renderings that differ only in their secrets.
pub fn differing_fields(real: &[Value], decoy: &[Value]) -> SecretFields {
    let mut found = SecretFields::default();
    for ObjectChange { object, fields, .. } in compare(real, decoy) {
        // A secret has shaped a name or a key, which must not be stored.
        if fields.iter().any(|field| field.before.is_null() || field.after.is_null()) {
            return SecretFields::any();
        }
        found.known.extend(fields.into_iter().map(|field| (object.clone(), field.path)));
    }
    found
}

/// Without `is_before_known`, nobody can say which of the old fields were secret.
pub fn between(
    before: &[Value],
    after: &[Value],
    (secret, is_before_known): (&SecretFields, bool),
    redactor: &Redactor,
) -> Vec<ObjectChange> {
    let mut changes = compare(before, after);
    for ObjectChange { object, fields, .. } in &mut changes {
        for FieldChange { path, before, after } in fields {
            let is_data = object.starts_with("Secret ")
                && (path.starts_with("data.") || path.starts_with("stringData."));
            let is_secret =
                is_data || secret.is_any || secret.known.contains(&(object.clone(), path.clone()));
            for (value, is_secret) in [(before, is_secret || !is_before_known), (after, is_secret)] {
                match value {
                    Value::Null => {}
                    _ if is_secret => *value = Redactor::HIDDEN.into(),
                    Value::String(text) => *text = redactor.without_secrets(text),
                    _ => {}
                }
            }
            *path = redactor.without_secrets(path);
        }
        *object = redactor.without_secrets(object);
    }
    changes
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_follows_from_a_secret_shows_only_as_changed() {
        let object = |kind: &str, data: Value| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "a"}, "data": data});
        let release = |hash: &str, size: u8| {
            [
                object("ConfigMap", json!({"hash": hash, "size": [size]})),
                object("Secret", json!({"key": size})),
            ]
        };
        let secret = differing_fields(&release("real", 2), &release("decoy", 2));
        let changes =
            json!(between(&release("old", 1), &release("real", 2), (&secret, true), &Redactor::default()));
        let hidden = |path| json!({"path": path, "before": "(hidden)", "after": "(hidden)"});
        assert_eq!(
            changes[0]["fields"],
            json!([hidden("data.hash"), {"path": "data.size[0]", "before": 1, "after": 2}])
        );
        assert_eq!(
            changes[1],
            json!({"object": "Secret a", "change": "changed", "fields": [hidden("data.key")]})
        );

        let keyed = |key: &str| [object("ConfigMap", json!({key: "x"}))];
        assert!(differing_fields(&keyed("real"), &keyed("decoy")).is_any);
    }
}
