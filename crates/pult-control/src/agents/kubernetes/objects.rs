//! The objects that a version becomes.

use std::net::IpAddr;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use pult_flow::workload::{Credentials, DRAIN_TIME, POD_PORT, WorkloadSpec, parcel};
use pult_flow::{Opening, openings};
use pult_kube::{INSTANCE_LABEL, Id};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::{Host, Url};

use super::site::{AGENT_LABEL, AgentContainer, COMPONENT_LABEL, Kind, Site};
use crate::agents::runtime::Marks;

pub const CONTAINER: &str = "agent";
pub const DATA_FOLDER: &str = "/var/lib/pult";
const PARCEL_FOLDER: &str = "/etc/pult/workload";
/// The group of the user in pult's image.
const GROUP: u32 = 65532;

const AGENT_ID: &str = "pult.dev/agent-id";
const REVISION: &str = "pult.dev/revision";
const SECRET_MARKS: &str = "pult.dev/secret-marks";
const SHAPE: &str = "pult.dev/shape";

/// The settings that a Deployment was made with. It keeps them, so that a new server restarts no agent.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shape {
    container: AgentContainer,
    pull_secrets: Vec<String>,
    volume_claim: Option<String>,
    pub flow_parts: usize,
}

fn annotation<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][name].as_str()
}

pub fn shape_of(deployment: &Value) -> Option<Shape> {
    serde_json::from_str(annotation(deployment, SHAPE)?).ok()
}

pub fn agent_of(object: &Value) -> Option<&str> {
    annotation(object, AGENT_ID)
}

pub fn revision_of(pod: &Value) -> Option<&str> {
    annotation(pod, REVISION)
}

/// Of a pod or a Secret. What does not say has no current secret.
pub fn marks_of(object: &Value) -> Marks {
    annotation(object, SECRET_MARKS).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

pub struct Objects<'a> {
    pub site: &'a Site,
    pub spec: &'a WorkloadSpec,
}

impl Objects<'_> {
    /// As this server's settings have it.
    pub fn shape(&self, flow_parts: usize) -> Shape {
        let pods = &self.site.pods;
        let lfx = pods.lfx.as_ref().filter(|_| self.spec.lfx_python.is_some());
        Shape {
            container: lfx.map_or(&pods.native, |(container, _)| container).clone(),
            pull_secrets: pods.pull_secrets.clone(),
            volume_claim: pods.volume_claim.clone(),
            flow_parts,
        }
    }

    fn labels_and_annotations(&self) -> Value {
        let mut labels = self.site.labels(&self.spec.name);
        labels[AGENT_LABEL] = self.spec.agent_id.trim_matches(['.', '_', '-']).into();
        labels["app.kubernetes.io/managed-by"] = "pult".into();
        let annotations = json!({AGENT_ID: self.spec.agent_id, "pult.dev/version": self.spec.version});
        json!({"labels": labels, "annotations": annotations})
    }

    fn object(&self, Id { collection, name }: Id, (field, content): (&str, Value)) -> Value {
        let mut metadata = self.labels_and_annotations();
        (metadata["name"], metadata["namespace"]) = (name.into(), json!(collection.namespace));
        json!({"apiVersion": collection.api_version, "kind": collection.kind, "metadata": metadata, field: content})
    }

    fn id(&self, kind: Kind) -> Id {
        self.site.id(kind, &self.spec.name)
    }

    fn marks(&self) -> Value {
        json!(self.spec.secret_revisions).to_string().into()
    }

    pub fn secret(&self, credentials: &Credentials) -> Value {
        let data = json!({parcel::SETTINGS_FILE: STANDARD.encode(parcel::settings(self.spec, credentials))});
        let mut secret = self.object(self.id(Kind::Secret), ("data", data));
        secret["metadata"]["annotations"][SECRET_MARKS] = self.marks();
        secret
    }

    pub fn flow_part(&self, index: usize, packed: &[u8]) -> Value {
        let data = json!({parcel::part_file(index): STANDARD.encode(packed)});
        let mut secret = self.object(self.site.flow_part(&self.spec.name, index), ("data", data));
        secret["immutable"] = true.into();
        secret
    }

    pub fn service(&self) -> Value {
        let port = json!({"name": "http", "protocol": "TCP", "port": POD_PORT, "targetPort": POD_PORT});
        let spec =
            json!({"type": "ClusterIP", "selector": self.site.labels(&self.spec.name), "ports": [port]});
        self.object(self.id(Kind::Service), ("spec", spec))
    }

    /// One pod, since a conversation lives in its files.
    pub fn deployment(&self, shape: &Shape) -> Value {
        let mut metadata = self.labels_and_annotations();
        metadata["annotations"][REVISION] = parcel::revision(self.spec).into();
        metadata["annotations"][SECRET_MARKS] = self.marks();
        let spec = json!({
            "replicas": 1,
            "revisionHistoryLimit": 0,
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
            "selector": {"matchLabels": self.site.labels(&self.spec.name)},
            "template": {"metadata": metadata, "spec": self.pod(shape)},
        });
        let mut deployment = self.object(self.id(Kind::Deployment), ("spec", spec));
        deployment["metadata"]["annotations"][SHAPE] = json!(shape).to_string().into();
        deployment
    }

    fn pod(&self, shape: &Shape) -> Value {
        let parts = (0..shape.flow_parts).map(|index| self.site.flow_part(&self.spec.name, index));
        let secrets = std::iter::once(self.id(Kind::Secret)).chain(parts);
        let sources: Vec<_> = secrets.map(|id| json!({"secret": {"name": id.name}})).collect();
        let mut security = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
        let data = match &shape.volume_claim {
            Some(claim) => {
                (security["fsGroup"], security["fsGroupChangePolicy"]) =
                    (GROUP.into(), "OnRootMismatch".into());
                json!({"name": "data", "persistentVolumeClaim": {"claimName": claim}})
            }
            None => json!({"name": "data", "emptyDir": {}}),
        };
        let pull_secrets: Vec<_> = shape.pull_secrets.iter().map(|name| json!({"name": name})).collect();
        let mut pod = json!({
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": DRAIN_TIME.as_secs() + 10,
            "securityContext": security,
            "containers": [self.container(shape)],
            "volumes": [{"name": "workload", "projected": {"sources": sources}}, {"name": "tmp", "emptyDir": {}}, data],
        });
        if !pull_secrets.is_empty() {
            pod["imagePullSecrets"] = pull_secrets.into();
        }
        pod
    }

    fn container(&self, shape: &Shape) -> Value {
        let probe = |period: u32, failures: u32| {
            let request = json!({"path": "/healthz", "port": POD_PORT});
            json!({"httpGet": request, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures})
        };
        let mut data = json!({"name": "data", "mountPath": DATA_FOLDER});
        if shape.volume_claim.is_some() {
            data["subPath"] = format!("{}/agent-{}", self.site.instance, self.spec.agent_id).into();
        }
        json!({
            "name": CONTAINER,
            "image": shape.container.image,
            "command": ["/usr/local/bin/pult"],
            "args": ["workload", "/tmp/workload", "--parcel", PARCEL_FOLDER, "--revision", parcel::revision(self.spec)],
            "ports": [{"name": "http", "protocol": "TCP", "containerPort": POD_PORT}],
            "resources": {"requests": shape.container.requests, "limits": shape.container.limits},
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
            "startupProbe": probe(1, 300),
            "readinessProbe": probe(5, 3),
            "livenessProbe": probe(10, 6),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [
                {"name": "workload", "mountPath": PARCEL_FOLDER, "readOnly": true},
                {"name": "tmp", "mountPath": "/tmp"},
                data,
            ],
        })
    }

    /// In: registries, and the servers that probe. Out: DNS, gateways, and what the version's tools may reach.
    pub fn network_policy(&self) -> Value {
        let tcp = |port: u16| json!({"protocol": "TCP", "port": port});
        let mut egress = vec![
            // A cluster's resolver may be a pod, or a cache on the node.
            json!({"ports": [{"protocol": "UDP", "port": 53}, tcp(53)]}),
            // The port behind a Service cannot be told from its URL.
            json!({"to": self.pult(&["api", "gateway"])}),
        ];
        for Opening { range, except, port } in
            self.gateway().into_iter().chain(openings(&self.spec.allowed_hosts))
        {
            let mut block = json!({"cidr": range.to_string()});
            if !except.is_empty() {
                block["except"] = except.iter().map(ToString::to_string).collect();
            }
            let port = port.map_or_else(|| json!({"protocol": "TCP"}), tcp);
            egress.push(json!({"to": [{"ipBlock": block}], "ports": [port]}));
        }
        let spec = json!({
            "podSelector": {"matchLabels": self.site.labels(&self.spec.name)},
            "policyTypes": ["Ingress", "Egress"],
            "ingress": [{"from": self.pult(&["api", "registry", "worker"]), "ports": [tcp(POD_PORT)]}],
            "egress": egress,
        });
        self.object(self.id(Kind::NetworkPolicy), ("spec", spec))
    }

    /// This installation's processes, in the cluster and outside.
    fn pult(&self, components: &[&str]) -> Vec<Value> {
        let pods = json!({
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.site.server_namespace}},
            "podSelector": {
                "matchLabels": {INSTANCE_LABEL: self.site.instance},
                "matchExpressions": [{"key": COMPONENT_LABEL, "operator": "In", "values": components}],
            },
        });
        let outside = self.site.pods.peers.iter().map(|range| json!({"ipBlock": {"cidr": range}}));
        std::iter::once(pods).chain(outside).collect()
    }

    /// A gateway that is named by its address.
    fn gateway(&self) -> Option<Opening> {
        let url = Url::parse(&self.spec.gateway_url).ok()?;
        let address: IpAddr = match url.host()? {
            Host::Ipv4(address) => address.into(),
            Host::Ipv6(address) => address.into(),
            Host::Domain(_) => return None,
        };
        Some(Opening { range: address.into(), except: Vec::new(), port: url.port_or_known_default() })
    }
}
