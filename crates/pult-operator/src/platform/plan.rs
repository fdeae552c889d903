//! A Platform's spec, checked, and the names that follow from it.

use pult_kube::INSTANCE_LABEL;
use serde_json::{Value, json};

use super::spec::{Part, SecretKey, Spec, Topology};
use crate::frame::{NotReady, PORT, Settings};
use crate::observe::text;

pub const COMPONENT_LABEL: &str = "app.kubernetes.io/component";
/// The operator relies on its own values for these.
const RESERVED: [&str; 23] = [
    "PULT_ADMIN_TOKEN_FILE",
    "PULT_AGENT_NAMESPACE",
    "PULT_BLOBS",
    "PULT_CONTROL_PLANE",
    "PULT_DATA",
    "PULT_DATABASE",
    "PULT_DRAIN_TIMEOUT",
    "PULT_KUBE_INSTANCE",
    "PULT_LISTEN",
    "PULT_MASTER_KEY_FILE",
    "PULT_MESH_LISTEN",
    "PULT_MOVE_BLOBS_TO",
    "PULT_MOVE_DATABASE_TO",
    "PULT_NAME",
    "PULT_POD",
    "PULT_REPLICA_TOKEN_FILE",
    "PULT_REQUIRE_INSTALLATION",
    "PULT_ROLE",
    "PULT_SHUTDOWN_DELAY",
    "PULT_TLS_CERT",
    "PULT_TOKEN",
    "PULT_URL",
    "PULT_VALKEY",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Worker,
    Api,
    Gateway,
    Registry,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Worker, Self::Api, Self::Gateway, Self::Registry];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Worker => "worker",
            Self::Api => "api",
            Self::Gateway => "gateway",
            Self::Registry => "registry",
        }
    }

    pub const fn is_control_plane(self) -> bool {
        matches!(self, Self::Worker | Self::Api)
    }
}

pub struct Plan {
    pub name: String,
    pub namespace: String,
    pub image: String,
    pub spec: Spec,
}

impl Plan {
    pub fn of(platform: &Value, settings: &Settings) -> Result<Self, NotReady> {
        let invalid = |message: String| NotReady::stalled("InvalidSpec", message);
        let spec: Spec = serde_path_to_error::deserialize(&platform["spec"])
            .map_err(|error| invalid(format!("the Platform's spec.{error}")))?;
        let image = spec.image.clone().or_else(|| settings.image.clone());
        let image = image.ok_or_else(|| {
            invalid("the Platform needs spec.image, since the operator has no default".into())
        })?;
        let [name, namespace] = ["name", "namespace"].map(|field| text(&platform["metadata"][field]).into());
        let plan = Self { name, namespace, image, spec };
        let own = Role::ALL.map(|role| (format!("{}.env", role.name()), &plan.part(role).env));
        for (field, variables) in own.into_iter().chain([("env".into(), &plan.spec.env)]) {
            if let Some(variable) =
                variables.iter().find(|variable| RESERVED.contains(&variable.name.as_str()))
            {
                return Err(invalid(format!(
                    "the Platform's spec.{field} sets {}, which is the operator's to set",
                    variable.name
                )));
            }
        }
        Ok(plan)
    }

    pub fn is_enterprise(&self) -> bool {
        self.spec.topology == Topology::Enterprise
    }

    pub const fn part(&self, role: Role) -> &Part {
        match role {
            Role::Worker => &self.spec.worker,
            Role::Api => &self.spec.api,
            Role::Gateway => &self.spec.gateway,
            Role::Registry => &self.spec.registry,
        }
    }

    pub fn named(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.name)
    }

    pub fn selector(&self, component: &str) -> Value {
        json!({INSTANCE_LABEL: self.name, COMPONENT_LABEL: component})
    }

    pub fn labels(&self, component: &str) -> Value {
        let mut labels = self.selector(component);
        labels["app.kubernetes.io/name"] = "pult".into();
        labels["app.kubernetes.io/part-of"] = self.name.clone().into();
        labels
    }

    /// The head of an object.
    pub fn object(&self, api_version: &str, kind: &str, suffix: &str, component: &str) -> Value {
        let metadata = json!({"name": self.named(suffix), "labels": self.labels(component)});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    }

    pub fn url_of(&self, role: Role) -> String {
        format!("http://{}.{}.svc:{PORT}", self.named(role.name()), self.namespace)
    }

    pub fn public_url(&self) -> Option<String> {
        let ingress = self.spec.ingress.as_ref()?;
        Some(format!(
            "{}://{}",
            if ingress.tls_secret_name.is_some() { "https" } else { "http" },
            ingress.host
        ))
    }

    pub fn service_account(&self) -> String {
        self.spec.service_account_name.clone().unwrap_or_else(|| self.named("server"))
    }

    /// In one of the Secrets that the operator makes.
    pub fn own_key(&self, suffix: &str, key: &str) -> SecretKey {
        SecretKey { name: self.named(suffix), key: key.into() }
    }

    pub fn master_key(&self) -> SecretKey {
        let name = self.spec.master_key_secret.clone().unwrap_or_else(|| self.named("master-key"));
        SecretKey { name, key: "master.key".into() }
    }

    pub fn database_url(&self, is_external: bool) -> SecretKey {
        let external = self.spec.database.as_ref().filter(|_| is_external);
        external.map_or_else(|| self.own_key("postgres", "url"), |it| it.url_from.clone())
    }

    pub fn valkey_url(&self) -> SecretKey {
        self.spec.valkey.url_from.clone().unwrap_or_else(|| self.own_key("valkey", "url"))
    }
}

pub fn selecting(platform: &str, components: &str) -> String {
    format!("{INSTANCE_LABEL}={platform},{COMPONENT_LABEL} in ({components})")
}
