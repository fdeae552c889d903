//! A tool's input schema, reduced as lfx reduces it: to types, descriptions and defaults.

use serde_json::{Map, Value, json};

/// References can be circular, or double at each level. Past these limits a value may be anything.
const MAX_DEPTH: usize = 12;
const MAX_PARTS: usize = 1000;
const MAX_COPIED_BYTES: usize = 64 << 10;

pub(super) fn parameters(schema: &Value) -> Value {
    let mut reducer = Reducer { definitions: &schema["$defs"], parts: MAX_PARTS, bytes: MAX_COPIED_BYTES };
    reducer.object(schema, 0)
}

struct Reducer<'a> {
    definitions: &'a Value,
    parts: usize,
    bytes: usize,
}

impl Reducer<'_> {
    fn object(&mut self, schema: &Value, depth: usize) -> Value {
        let (mut properties, mut required) = (Map::new(), Vec::new());
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            if self.parts == 0 || !self.affords(name.len()) {
                break;
            }
            let mut reduced = self.reduce(property, depth + 1);
            if schema["required"].as_array().is_some_and(|names| names.iter().any(|one| one == name)) {
                required.push(name.as_str());
            } else {
                reduced = nullable(reduced);
                reduced["default"] = self.copy(&property["default"]).unwrap_or_default();
            }
            if let Some(description) = self.copy(&property["description"]).filter(Value::is_string) {
                reduced["description"] = description;
            }
            properties.insert(name.clone(), reduced);
        }
        let mut object = json!({"properties": properties, "type": "object"});
        if !required.is_empty() {
            object["required"] = required.into();
        }
        if depth > 0 && schema["additionalProperties"] != false {
            object["additionalProperties"] = true.into();
        }
        object
    }

    fn reduce(&mut self, schema: &Value, depth: usize) -> Value {
        self.parts = self.parts.saturating_sub(1);
        if depth > MAX_DEPTH || self.parts == 0 {
            return json!({});
        }
        if let Some(name) = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
            let target = self.definitions.get(name);
            return target.map_or_else(|| json!({"type": "string"}), |target| self.reduce(target, depth + 1));
        }
        if let Some(choices) = schema["anyOf"].as_array() {
            let first = choices.iter().find(|choice| choice["type"] != "null").unwrap_or(&Value::Null);
            let reduced = self.reduce(first, depth + 1);
            let is_optional_list = choices.len() == 2 && first["type"] == "array";
            return if is_optional_list && choices.iter().any(|choice| choice["type"] == "null") {
                nullable(reduced)
            } else {
                reduced
            };
        }
        let kinds = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        let reduced = match kinds.iter().filter_map(Value::as_str).find(|&kind| kind != "null") {
            Some("array") => json!({"items": self.reduce(&schema["items"], depth + 1), "type": "array"}),
            Some("object") if schema["properties"].as_object().is_some_and(|all| !all.is_empty()) => {
                self.object(schema, depth)
            }
            Some("object") => json!({"additionalProperties": true, "type": "object"}),
            Some(kind @ ("string" | "integer" | "number" | "boolean")) => json!({"type": kind}),
            _ => return json!({}),
        };
        if kinds.iter().any(|kind| kind == "null") { nullable(reduced) } else { reduced }
    }

    fn copy(&mut self, value: &Value) -> Option<Value> {
        (self.bytes > 0 && self.affords(value.to_string().len())).then(|| value.clone())
    }

    fn affords(&mut self, bytes: usize) -> bool {
        self.bytes = self.bytes.saturating_sub(bytes);
        self.bytes > 0
    }
}

fn nullable(schema: Value) -> Value {
    if schema.get("anyOf").is_some() { schema } else { json!({"anyOf": [schema, {"type": "null"}]}) }
}
