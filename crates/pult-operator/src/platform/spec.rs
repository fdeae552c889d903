//! What a Platform's author writes. The comments are what `kubectl explain` shows.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A part of Kubernetes' own API, which the API server checks when it is used.
type Native = Map<String, Value>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.topology != 'enterprise' || has(self.database) && has(self.s3)",
        "message": "the topology enterprise needs database and s3",
    },
    {
        "rule": "self.topology != 'enterprise' || ((!has(self.api) || !has(self.api.replicas) || self.api.replicas >= 3) && (!has(self.worker) || !has(self.worker.replicas) || self.worker.replicas >= 3) && (!has(self.gateway) || !has(self.gateway.replicas) || self.gateway.replicas >= 3) && (!has(self.registry) || !has(self.registry.replicas) || self.registry.replicas >= 3))",
        "message": "the topology enterprise needs 3 or more replicas of each part",
    },
    {
        "rule": "self.topology == 'enterprise' || !has(self.worker)",
        "message": "in the topology growth, api is also the worker",
    },
    {
        "rule": "!has(self.restoreFrom) || has(self.masterKeySecret)",
        "message": "restoreFrom needs masterKeySecret, since no backup holds the master key",
    },
]))]
pub struct Spec {
    /// growth: one replica of each part. enterprise: three or more, over zones, with disruption budgets.
    pub topology: Topology,
    /// pult's image. Left out, it is the operator's default, and follows that.
    #[schemars(length(min = 1))]
    pub image: Option<String>,
    #[schemars(extend("enum" = ["Always", "IfNotPresent", "Never"]))]
    pub image_pull_policy: Option<String>,
    pub image_pull_secrets: Vec<Named>,
    /// A Secret with the key master.key. Left out, NAME-master-key is made, and never deleted.
    pub master_key_secret: Option<String>,
    /// A PlatformRestore. A new Platform does not start before that has filled it.
    pub restore_from: Option<String>,
    /// An external PostgreSQL. Adding it moves the data there.
    pub database: Option<External>,
    /// An external blob store. Adding or changing it copies the blobs there.
    pub s3: Option<S3>,
    /// The managed PostgreSQL, without database.
    pub postgres: Managed,
    /// The volume for blobs, without s3.
    pub blobs: Volume,
    pub valkey: Valkey,
    /// The management API and the console.
    pub api: Part,
    pub worker: Part,
    pub gateway: Part,
    pub registry: Part,
    /// One host for the console, the API, models and agents.
    pub ingress: Option<Ingress>,
    pub load_balancer: Option<LoadBalancer>,
    /// More settings, for all of pult's pods but agents.
    pub env: Vec<Variable>,
    /// Secrets whose keys become files in /etc/pult/files/SECRET, such as authorities' certificates.
    pub files: Vec<Named>,
    /// For the control plane. Left out, NAME-server is made. Either gets the rights to run agents.
    pub service_account_name: Option<String>,
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Native>,
    /// For pult's pods.
    pub affinity: Option<Native>,
    pub priority_class_name: Option<String>,
    pub pod_annotations: BTreeMap<String, String>,
    /// In enterprise, leave a pod pending rather than spread unevenly. Nodes then need the zone label.
    pub require_zones: bool,
    /// How long a pod that is being replaced still accepts calls, until all routes to it are gone. 5 by default.
    #[schemars(range(max = 600))]
    pub shutdown_delay_seconds: Option<u32>,
    /// How long open calls then get to finish. 30 by default.
    #[schemars(range(min = 1, max = 86400))]
    pub drain_seconds: Option<u32>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Topology {
    #[default]
    Growth,
    Enterprise,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Named {
    pub name: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// A Secret in this namespace.
    pub name: String,
    pub key: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct External {
    /// Holds postgres://USER:PASSWORD@HOST/DATABASE.
    pub url_from: SecretKey,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct S3 {
    /// s3://BUCKET/PREFIX
    #[schemars(pattern(r"^s3://[A-Za-z0-9._-]+(/[^/]+)*/?$"))]
    pub url: String,
    /// A Secret whose keys are AWS_ variables, such as AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL.
    pub secret_name: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    /// Such as 20Gi. It can grow, if the storage class allows that.
    #[schemars(pattern(r"^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$"))]
    pub size: Option<String>,
    pub storage_class_name: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Managed {
    #[schemars(length(min = 1))]
    pub image: Option<String>,
    pub volume: Volume,
    pub resources: Option<Native>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Valkey {
    /// Holds the URL of an external Valkey or Redis. Left out, one is managed.
    pub url_from: Option<SecretKey>,
    #[serde(flatten)]
    pub managed: Managed,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Part {
    #[schemars(range(min = 1, max = 1000))]
    pub replicas: Option<u32>,
    pub resources: Option<Native>,
    /// It wins over the Platform's env.
    pub env: Vec<Variable>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Variable {
    pub name: String,
    pub value: Option<String>,
    /// As in a container's env.
    pub value_from: Option<Native>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ingress {
    #[schemars(pattern(r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$"))]
    pub host: String,
    pub class_name: Option<String>,
    /// With it, the host speaks HTTPS.
    pub tls_secret_name: Option<String>,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
}

/// A Service of the type LoadBalancer for each of some parts, on port 7400. The pods speak plain HTTP.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LoadBalancer {
    #[schemars(length(min = 1))]
    pub parts: Vec<Exposed>,
    pub class_name: Option<String>,
    #[serde(default)]
    pub source_ranges: Vec<String>,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Exposed {
    Api,
    Gateway,
    Registry,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The image that all pods ran when the Platform was last ready.
    pub image: Option<String>,
    /// Where the data is now: managed or external.
    pub database: Option<String>,
    /// Where the blobs are now: volume, or a place in S3.
    pub blobs: Option<String>,
    pub api_url: Option<String>,
    pub gateway_url: Option<String>,
    pub registry_url: Option<String>,
    /// Of the ingress.
    pub url: Option<String>,
}
