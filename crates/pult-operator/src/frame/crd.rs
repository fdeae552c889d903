//! Custom resource definitions, from Rust types.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::{GROUP, VERSION};

const ANYTHING: &str = "x-kubernetes-preserve-unknown-fields";
/// What a structural schema takes as JSON Schema has it.
const KEPT: [&str; 10] = [
    "description",
    "maxItems",
    "maxLength",
    "maxProperties",
    "maximum",
    "minItems",
    "minLength",
    "minimum",
    "pattern",
    "required",
];

#[derive(Clone, Default)]
pub struct Definition {
    pub kind: &'static str,
    pub plural: &'static str,
    pub description: &'static str,
    /// From [`schema_of`]. `#[schemars(extend("x-kubernetes-validations" = …))]` adds rules in CEL.
    pub spec: Value,
    /// From [`schema_of`], or null. The conditions are added to it.
    pub status: Value,
    /// For `kubectl get`, before those that all kinds have.
    pub columns: Vec<Column>,
    /// Rules in CEL on the whole resource, such as on its name.
    pub rules: Vec<Value>,
}

#[derive(Clone)]
pub struct Column {
    pub name: &'static str,
    pub path: &'static str,
}

impl Definition {
    pub fn crd(&self) -> Value {
        let column =
            |name: &str, holds: &str, path: &str| json!({"name": name, "type": holds, "jsonPath": path});
        let ready = |field: &str| format!(".status.conditions[?(@.type==\"Ready\")].{field}");
        let mut columns: Vec<_> = self.columns.iter().map(|it| column(it.name, "string", it.path)).collect();
        columns.extend([
            column("Ready", "string", &ready("status")),
            column("Status", "string", &ready("message")),
            column("Age", "date", ".metadata.creationTimestamp"),
        ]);
        let mut schema = json!({
            "description": self.description,
            "type": "object",
            "required": ["spec"],
            "properties": {"spec": structural(&self.spec), "status": self.status_schema()},
        });
        if !self.rules.is_empty() {
            schema["x-kubernetes-validations"] = self.rules.clone().into();
        }
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{}.{GROUP}", self.plural)},
            "spec": {
                "group": GROUP,
                "scope": "Namespaced",
                "names": {"kind": self.kind, "plural": self.plural, "categories": ["pult"]},
                "versions": [{
                    "name": VERSION, "served": true, "storage": true,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": schema},
                }],
            },
        })
    }

    fn status_schema(&self) -> Value {
        let mut schema =
            if self.status.is_null() { json!({"type": "object"}) } else { structural(&self.status) };
        if let Some(fields) = schema.as_object_mut() {
            fields.shift_remove("required");
        }
        // Without it, Flux takes a resource that the operator has not seen yet for ready.
        schema["default"] = json!({"observedGeneration": -1});
        let (text, number) = (json!({"type": "string"}), json!({"type": "integer", "format": "int64"}));
        schema["properties"]["observedGeneration"] = number.clone();
        schema["properties"]["conditions"] = json!({
            "type": "array",
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["type"],
            "items": {
                "type": "object",
                "required": ["type", "status"],
                "properties": {
                    "type": text, "status": text, "reason": text, "message": text, "observedGeneration": number,
                    "lastTransitionTime": {"type": "string", "format": "date-time"},
                },
            },
        });
        schema
    }
}

/// JSON Schema without references.
pub fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().into()
}

/// The subset that Kubernetes takes. What that cannot say is left to the controller to check.
fn structural(schema: &Value) -> Value {
    let choices = schema["oneOf"].as_array().or(schema["anyOf"].as_array()).into_iter().flatten();
    let choices: Vec<_> = choices.filter(|choice| choice["type"] != "null").map(structural).collect();
    let mut result = match &choices[..] {
        [] => Map::new(),
        [Value::Object(only)] => only.clone(),
        _ if choices.iter().all(|choice| choice["type"] == "string" && choice["enum"].is_array()) => {
            let names: Vec<_> =
                choices.iter().filter_map(|choice| choice["enum"].as_array()).flatten().collect();
            Map::from_iter([("type".into(), json!("string")), ("enum".into(), json!(names))])
        }
        _ => Map::from_iter([(ANYTHING.into(), json!(true))]),
    };
    for (name, value) in schema.as_object().into_iter().flatten() {
        let without_null = |null: Value| -> Vec<Value> {
            let items = value.as_array().cloned().unwrap_or_else(|| vec![value.clone()]);
            items.into_iter().filter(|item| *item != null).collect()
        };
        let (name, value) = match (name.as_str(), value) {
            ("type", _) => match &without_null(json!("null"))[..] {
                [only] => ("type", only.clone()),
                _ => continue,
            },
            ("enum" | "const", _) => ("enum", without_null(Value::Null).into()),
            ("default", Value::Bool(_) | Value::Number(_)) => ("default", value.clone()),
            ("default", Value::String(text)) if !text.is_empty() => ("default", value.clone()),
            ("properties", Value::Object(fields)) => {
                ("properties", fields.iter().map(|(name, field)| (name.clone(), structural(field))).collect())
            }
            ("items", _) => ("items", structural(value)),
            ("additionalProperties", Value::Bool(false)) => continue,
            ("additionalProperties", Value::Object(_)) if schema["properties"].is_null() => {
                ("additionalProperties", structural(value))
            }
            ("additionalProperties", _) => (ANYTHING, json!(true)),
            (name, _) if KEPT.contains(&name) || name.starts_with("x-kubernetes-") => (name, value.clone()),
            _ => continue,
        };
        result.insert(name.into(), value);
    }
    let is_open_object = result.get("type").is_some_and(|it| it == "object")
        && !result.contains_key("properties")
        && !result.contains_key("additionalProperties");
    if is_open_object || !result.contains_key("type") && !result.contains_key("x-kubernetes-int-or-string") {
        result.insert(ANYTHING.into(), json!(true));
    }
    result.into()
}

#[cfg(test)]
#[expect(dead_code, reason = "only the types' schemas are used")]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[derive(JsonSchema)]
    enum Colour {
        /// Warm.
        Red,
        Blue,
    }

    #[derive(JsonSchema)]
    #[schemars(deny_unknown_fields)]
    struct Sample {
        colour: Option<Colour>,
        count: Option<u32>,
        labels: BTreeMap<String, String>,
        values: Map<String, Value>,
        any: Vec<Value>,
    }

    #[test]
    fn options_enums_maps_and_free_values_become_structural() {
        let expected = json!({
            "type": "object",
            "required": ["labels", "values", "any"],
            "properties": {
                "colour": {"type": "string", "enum": ["Blue", "Red"]},
                "count": {"type": "integer", "minimum": 0},
                "labels": {"type": "object", "additionalProperties": {"type": "string"}},
                "values": {"type": "object", ANYTHING: true},
                "any": {"type": "array", "items": {ANYTHING: true}},
            },
        });
        assert_eq!(structural(&schema_of::<Sample>()), expected);
    }
}
