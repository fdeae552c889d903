//! The OpenAPI document, made from the same endpoints that serve the requests.

use pult_api::API_ROOT;
use pult_api::problem::Problem;
use pult_api::resource::{Confirmed, WatchEvent};
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::endpoint::Handler;
use super::{Endpoint, schemas};
use crate::kinds;

pub fn document(endpoints: &[Endpoint]) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let generator = &mut settings.into_generator();
    let mut paths = json!({});
    for endpoint in endpoints.iter().filter(|endpoint| !endpoint.is_for_replicas) {
        paths[&endpoint.path][endpoint.method.to_lowercase()] = operation(endpoint, generator);
    }
    let mut named: Map<_, _> =
        kinds::ALL.iter().flat_map(|&kind| schemas::definitions(kind, generator)).collect();
    named.extend(generator.take_definitions(true));
    named.sort_keys();
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "pult",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "pult reports a change as done only after the system that enforces it has confirmed it. \
                A 202 names an operation: wait for it with `GET /operations/{id}?wait=30`.",
            "license": {"name": "Apache-2.0", "identifier": "Apache-2.0"},
        },
        "servers": [{"url": API_ROOT}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": named, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    })
}

fn operation(endpoint: &Endpoint, generator: &mut SchemaGenerator) -> Value {
    let words: Vec<_> =
        endpoint.path.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut operation = json!({
        "operationId": format!("{}_{}", endpoint.method.to_lowercase(), words.join("_")),
        "summary": endpoint.summary,
        "tags": [endpoint.path.split(['/', ':']).nth(1)],
        "parameters": parameters(endpoint),
        "responses": {
            endpoint.answer.0.to_string(): {"description": "Success", "content": success(endpoint, generator)},
            "default": {
                "description": "A problem",
                "content": {"application/problem+json": {"schema": generator.subschema_for::<Problem>()}},
            },
        },
    });
    if let Some(body) = &endpoint.body {
        let media_type =
            if endpoint.method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        operation["requestBody"] =
            json!({"required": true, "content": {media_type: {"schema": body(generator)}}});
    }
    if matches!(endpoint.handler, Handler::Upload(_)) {
        operation["requestBody"] = json!({"content": raw_bytes()});
    }
    operation
}

fn raw_bytes() -> Value {
    json!({"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}})
}

fn success(endpoint: &Endpoint, generator: &mut SchemaGenerator) -> Value {
    if endpoint.answers_bytes {
        return raw_bytes();
    }
    let schema = match (&endpoint.answer.1, endpoint.kind) {
        (Some(shape), _) => shape(generator),
        (None, Some(kind)) => {
            json!({"allOf": [schemas::resource_of(kind), generator.subschema_for::<Confirmed>()]})
        }
        (None, None) => json!({}),
    };
    let mut content = json!({"application/json": {"schema": schema}});
    let takes = |parameter| endpoint.parameters.iter().any(|&(name, _)| name == parameter);
    if takes("watch") {
        content["text/event-stream"] = json!({"schema": generator.subschema_for::<WatchEvent>()});
    }
    if takes("format") {
        content["text/csv"] = json!({"schema": {"type": "string"}});
    }
    content
}

fn parameters(endpoint: &Endpoint) -> Vec<Value> {
    let parameter = |name: &str, place: &str, description: &str| {
        let schema = match name {
            "limit" => json!({"type": "integer", "minimum": 1, "maximum": 1000}),
            "wait" => json!({"type": "number", "minimum": 0}),
            "tail" => json!({"type": "integer", "minimum": 0}),
            "watch" | "follow" | "unmatched" | "allNamespaces" => json!({"type": "boolean"}),
            "format" => json!({"type": "string", "enum": ["json", "csv"]}),
            "Idempotency-Key" => json!({"type": "string", "pattern": "^[A-Za-z0-9._~-]{16,128}$"}),
            _ => json!({"type": "string"}),
        };
        let is_required = place != "query" || description.starts_with("Required:");
        json!({"name": name, "in": place, "required": is_required, "description": description, "schema": schema})
    };
    let placeholders = endpoint.path.split('{').skip(1).filter_map(|rest| rest.split_once('}'));
    let mut parameters: Vec<_> = placeholders.map(|(name, _)| parameter(name, "path", "")).collect();
    parameters
        .extend(endpoint.parameters.iter().map(|(name, description)| parameter(name, "query", description)));
    if endpoint.in_namespace {
        parameters.push(parameter(
            "namespace",
            "query",
            "Left out, it is the token's namespace, or else `default`.",
        ));
    }
    if endpoint.is_write {
        parameters.push(parameter(
            "Idempotency-Key",
            "header",
            "The same key with the same request gets the first answer again.",
        ));
    }
    if endpoint.needs_if_match {
        parameters.push(parameter("If-Match", "header", "The resource's ETag, such as `\"r3\"`."));
    }
    parameters
}
