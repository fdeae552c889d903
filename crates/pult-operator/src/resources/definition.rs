//! The kinds, and what their custom resources have besides the fields of pult's own.

use pult_api::resource::{Labels, Resource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::frame::{Column, Definition, Pass, schema_of};

pub struct Kind {
    /// The same in Kubernetes and in pult.
    pub name: &'static str,
    plural: &'static str,
    pub collection: &'static str,
    description: &'static str,
    column: Column,
}

pub const SERVICE_CONFIGS: &str = "service-configs";
pub const SERVICE_PATCHES: &str = "service-patches";

pub static KINDS: [Kind; 6] = [
    Kind {
        name: "Tier",
        plural: "tiers",
        collection: "tiers",
        description: "Limits in a Platform, which count for each key of the tier.",
        column: Column { name: "Requests/min", path: ".spec.requestsPerMinute" },
    },
    Kind {
        name: "Provider",
        plural: "providers",
        collection: "providers",
        description: "A service that runs models for a Platform.",
        column: Column { name: "Adapter", path: ".spec.adapter" },
    },
    Kind {
        name: "Model",
        plural: "models",
        collection: "models",
        description: "A provider's model, under the name that a Platform's callers use.",
        column: Column { name: "Gateway name", path: ".spec.gatewayName" },
    },
    Kind {
        name: "Route",
        plural: "routes",
        collection: "routes",
        description: "One name over several of a Platform's models.",
        column: Column { name: "Gateway name", path: ".spec.gatewayName" },
    },
    Kind {
        name: "ServiceConfig",
        plural: "serviceconfigs",
        collection: SERVICE_CONFIGS,
        description: "A Helm release that a Platform installs and keeps.",
        column: Column { name: "Chart", path: ".spec.chart" },
    },
    Kind {
        name: "ServicePatch",
        plural: "servicepatches",
        collection: SERVICE_PATCHES,
        description: "Values that are laid over those of a service config.",
        column: Column { name: "Service", path: ".spec.serviceConfigId" },
    },
];

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    /// The Platform, in the same namespace.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub platform: String,
    /// Its id in the Platform. Left out, it is the name of this resource.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9._-]*[a-z0-9_-][a-z0-9._-]*$"))]
    pub id: Option<String>,
    /// Its labels in the Platform.
    #[expect(dead_code, reason = "they are sent as they stand in the spec")]
    labels: Option<Labels>,
    /// Take over what the Platform already has under this id.
    #[serde(default)]
    pub adopt: bool,
    /// What happens in the Platform when this resource is deleted.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// The provider's API key. A change of the Secret is followed.
    pub credential_from: Option<CredentialSource>,
}

impl Envelope {
    pub const FIELDS: [&str; 6] = ["platform", "id", "labels", "adopt", "deletionPolicy", "credentialFrom"];
}

#[derive(Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Keep,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CredentialSource {
    /// A Secret in the same namespace.
    pub secret_key_ref: SecretKey,
}

#[derive(Deserialize, JsonSchema)]
pub struct SecretKey {
    pub name: String,
    pub key: String,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Its id in the Platform. It is set before the first command is sent.
    pub id: Option<String>,
    /// When the Platform made the resource. It tells this one from a later one with the same id.
    created_at: Option<String>,
    /// The resource's revision when it was last seen to match.
    revision: Option<i64>,
    /// A digest of what it matched.
    digest: Option<String>,
    /// Stands for the version of the Secret whose credential it then had.
    pub credential_version: Option<String>,
    /// A digest of what the commands since then were for.
    pub attempted: Option<String>,
}

impl Status {
    pub fn of(pass: &Pass) -> Self {
        Self::deserialize(&pass.status).unwrap_or_default()
    }

    pub fn settled(live: &Resource, digest: &str, credential_version: Option<String>) -> Self {
        Self {
            id: Some(live.id.clone()),
            created_at: Some(live.created_at.to_string()),
            revision: Some(live.revision),
            digest: Some(digest.into()),
            credential_version,
            attempted: None,
        }
    }

    pub fn is_about(&self, live: &Resource) -> bool {
        self.created_at == Some(live.created_at.to_string())
    }

    pub fn is_settled(&self, live: &Resource, digest: &str) -> bool {
        self.is_about(live) && self.revision == Some(live.revision) && self.digest.as_deref() == Some(digest)
    }

    pub fn write(&self, pass: &mut Pass) {
        json_patch::merge(&mut pass.status, &json!(self));
    }
}

impl Kind {
    /// `own` is the schema of pult's spec, with the fields that are set once under `immutable`.
    pub fn definition(&self, own: &Value) -> Definition {
        let list = |names: &Value| names.as_array().cloned().unwrap_or_default();
        let mut spec = schema_of::<Envelope>();
        spec["required"] = [list(&spec["required"]), list(&own["required"])].concat().into();
        if let Some(fields) = spec["properties"].as_object_mut() {
            fields.retain(|name, _| name != "credentialFrom" || self.name == "Provider");
            fields.extend(own["properties"].as_object().cloned().unwrap_or_default());
        }
        let immutable = list(&own["immutable"]);
        for name in ["platform", "id"].into_iter().chain(immutable.iter().filter_map(Value::as_str)) {
            spec["properties"][name]["x-kubernetes-validations"] = json!([{"rule": "self == oldSelf", "message": "cannot be changed; delete the resource and make it again"}]);
        }
        spec["x-kubernetes-validations"] =
            json!([{"rule": "has(self.id) == has(oldSelf.id)", "message": "id cannot be changed"}]);
        Definition {
            kind: self.name,
            plural: self.plural,
            description: self.description,
            spec,
            status: schema_of::<Status>(),
            columns: vec![Column { name: "Platform", path: ".spec.platform" }, self.column.clone()],
            rules: vec![json!({
                "rule": "has(self.spec.id) || self.metadata.name.size() <= 63",
                "message": "a name of more than 63 characters needs a spec.id",
            })],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_field_of_the_envelope_reaches_the_platform() {
        let schema = schema_of::<Envelope>();
        let mut names: Vec<_> = schema["properties"].as_object().unwrap().keys().collect();
        names.retain(|name| !Envelope::FIELDS.contains(&name.as_str()));
        assert!(names.is_empty(), "{names:?}");
    }
}
