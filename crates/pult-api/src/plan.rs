//! `POST /plans`: what it would take to make the server match a set of documents.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PlanRequest {
    /// Each has `kind`, `id` and spec fields, and may have `namespace`, `labels` and `parent`.
    /// A refusal names its fields as `documents[2].providerId`.
    pub documents: Vec<Map<String, Value>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    /// One for each document, in an order in which every reference exists when it is needed.
    pub items: Vec<PlanItem>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlanItem {
    /// The document's position in the request.
    pub document: usize,
    pub collection: String,
    pub id: String,
    /// The spec, labels and parent as they are. Null for a resource that does not exist.
    pub before: Option<Map<String, Value>>,
    /// The same, as they would be.
    pub after: Map<String, Value>,
    /// Null where nothing would change.
    pub command: Option<PlannedCommand>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlannedCommand {
    pub method: String,
    /// An absolute path, with its query.
    pub path: String,
    pub if_match: Option<String>,
    pub body: Value,
}
