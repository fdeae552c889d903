//! Who owns what.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::resource::{Phase, VerifiedState, status};
use crate::time::Time;

/// The label that names the run which made a resource. No transfer changes it.
pub const RUN_LABEL: &str = "pult.dev/run";

/// Gives a resource and its subtree to a new parent.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Transfer {
    /// `<collection>/<id>`, or null for no parent. It cannot be left out.
    pub parent: Option<String>,
    /// After this long the server deletes the subtree. Left out, the resource has no TTL from now on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds: Option<u64>,
}

/// A resource with what it owns, and what owns it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Tree {
    /// The topmost first, and the parent last. Only those that the caller may see.
    pub ancestors: Vec<TreeNode>,
    /// The resource first, and each node before its children.
    pub nodes: Vec<TreeNode>,
    /// The subtree holds some that the caller may not see.
    pub hidden: bool,
    /// The subtree holds more than the 1,000 nearest to its root.
    pub more: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TreeNode {
    /// `<collection>/<id>`.
    pub name: String,
    pub resource_link: String,
    /// Absent on kinds that belong to the installation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// 0 for the resource that was asked about, and for its ancestors.
    pub depth: usize,
    pub phase: Phase,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verified_state: Option<VerifiedState>,
    /// Its `state.status`, where its kind has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_status: Option<String>,
    /// The run that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delete_at: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delete_error: Option<String>,
    /// After a failed deletion, the `resourceLink`s of up to 10 of its users that the caller may see.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub used_by: Vec<String>,
}

impl TreeNode {
    /// The one word that says most about how it stands.
    pub fn status(&self) -> String {
        status(self.phase, self.verified_state, self.own_status.as_deref())
    }

    /// The links and names of the users that `deleteError` does not name.
    pub fn other_users(&self) -> impl Iterator<Item = (&str, String)> {
        let named = self.delete_error.as_deref().unwrap_or_default();
        self.used_by.iter().filter_map(move |link| {
            let name = link.trim_start_matches(crate::API_ROOT).trim_start_matches('/');
            let is_named = named.split([' ', ',']).any(|word| name.split('?').next() == Some(word));
            (!is_named).then(|| (link.as_str(), name.replace("?namespace=", " in ")))
        })
    }
}
