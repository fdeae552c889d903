//! What `GET /kinds` tells a client, so that it needs no code for each kind.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KindInfo {
    /// As in a document's `kind`.
    pub kind: String,
    /// As in a path.
    pub collection: String,
    pub namespaced: bool,
    /// There is exactly one, read and replaced at `/<collection>`.
    pub singleton: bool,
    pub deletable: bool,
    #[serde(default)]
    pub changeable: bool,
    /// The caller may list it, in the namespace that was asked about.
    #[serde(default)]
    pub readable: bool,
    /// The caller may try `POST /<collection>` with a document there.
    #[serde(default)]
    pub creatable: bool,
    /// The caller may try to change or delete any of them there.
    #[serde(default)]
    pub manageable: bool,
    /// Its creation waits for the data planes, and answers once with a secret.
    #[serde(default)]
    pub issues_secret: bool,
    /// The fields that hold the ids of other resources.
    #[serde(default)]
    pub references: Vec<ReferenceInfo>,
    /// The read-only fields that lie beside those of its spec.
    #[serde(default)]
    pub derived_fields: Vec<String>,
    /// What a table of this kind shows after the id.
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "TableColumn")]
pub struct Column {
    pub title: String,
    /// A JSON Pointer into the resource.
    pub pointer: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReferenceInfo {
    /// Without positions in lists: `targets.modelId`.
    pub field: String,
    /// Each id is that of a resource in one of these.
    pub collections: Vec<String>,
}
