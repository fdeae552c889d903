//! The JSON Schemas of a kind, put together from its types and the shared envelope.

use pult_api::resource::{Labels, Resource};
use schemars::{JsonSchema as _, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::model::{AnyKind, Creation, Schemas};

fn reference(kind: &dyn AnyKind, suffix: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{}{suffix}", kind.about().kind)})
}

pub fn resource_of(kind: &dyn AnyKind) -> Value {
    reference(kind, "")
}

pub fn creation_of(kind: &dyn AnyKind) -> Value {
    reference(kind, "Document")
}

pub fn patch_of(kind: &dyn AnyKind) -> Value {
    reference(kind, "Patch")
}

pub fn page_of(kind: &dyn AnyKind) -> Value {
    json!({
        "type": "object",
        "required": ["items", "nextCursor"],
        "properties": {"items": {"type": "array", "items": resource_of(kind)}, "nextCursor": {"type": ["string", "null"]}},
    })
}

/// The named schemas that the references above lead to.
pub fn definitions(kind: &dyn AnyKind, generator: &mut SchemaGenerator) -> Map<String, Value> {
    let about = kind.about();
    let Schemas { mut spec, derived, state } = kind.schemas(generator);
    if let Some(field) = about.write_only {
        spec["properties"][field]["writeOnly"] = true.into();
    }
    let labels = json!({"properties": {"labels": generator.subschema_for::<Labels>()}});
    let mut definitions = Map::new();

    let mut resource = combine(&[Resource::json_schema(generator).as_value(), &spec, &derived]);
    resource["properties"]["state"] = state;
    resource["description"] = spec.get("description").cloned().unwrap_or(about.kind.into());
    definitions.insert(about.kind.into(), resource);

    if about.creation != Creation::Special {
        let mut document = combine(&[&spec, &labels]);
        if !about.is_singleton() {
            document["properties"]["id"] = json!({"type": "string", "pattern": "^[a-z0-9._-]{1,63}$", "description": "Left out, pult chooses one."});
        }
        if about.takes_parent {
            document["properties"]["parent"] = json!({"type": ["string", "null"], "description": "`<collection>/<id>` of what it is deleted with."});
        }
        document["additionalProperties"] = false.into();
        definitions.insert(format!("{}Document", about.kind), document);
    }
    if about.changeable {
        let mut properties = properties_of(&combine(&[&spec, &labels]));
        properties.retain(|name, _| !about.immutable.contains(&name.as_str()));
        for schema in properties.values_mut().filter_map(Value::as_object_mut) {
            // In a patch, a field that is left out keeps its value.
            schema.remove("default");
        }
        definitions
            .insert(format!("{}Patch", about.kind), json!({"type": "object", "properties": properties}));
    }
    definitions
}

fn properties_of(schema: &Value) -> Map<String, Value> {
    schema["properties"].as_object().cloned().unwrap_or_default()
}

fn combine(schemas: &[&Value]) -> Value {
    let properties: Map<_, _> = schemas.iter().flat_map(|schema| properties_of(schema)).collect();
    let required: Vec<_> =
        schemas.iter().filter_map(|schema| schema["required"].as_array()).flatten().collect();
    json!({"type": "object", "properties": properties, "required": required})
}
