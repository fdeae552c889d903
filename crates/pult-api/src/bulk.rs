//! What a bulk preview reports.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BulkAction {
    SetModelState,
    RevokeKeys,
    SetKeyTier,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BulkReport {
    pub id: String,
    pub action: BulkAction,
    /// Until then it can be executed, once.
    pub expires_at: Time,
    pub items: Vec<BulkItem>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BulkItem {
    pub id: String,
    /// A key's name, or a model's `gatewayName`.
    pub name: String,
    pub resource_link: String,
    pub revision: i64,
    /// A model's `desiredState`, a key's `tierId`, or whether a key is `active`, `revoked` or `expired`.
    pub from: String,
    pub to: String,
    /// Why an execution leaves it alone. Null for an item that it acts on.
    pub skipped: Option<Skip>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Skip {
    /// Publishing and unpublishing its agent are the only ways to change it.
    AgentKey,
    /// The key is revoked or has expired.
    KeyEnded,
    /// It is as asked, and the replicas have confirmed that.
    AlreadySo,
    /// It is being deleted, or its creation failed.
    Unavailable,
}
