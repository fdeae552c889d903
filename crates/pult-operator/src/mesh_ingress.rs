//! `MeshIngress`: the port of a Platform that nodes dial.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::BoxFuture;
use pult_kube::{Collection, INSTANCE_LABEL};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::frame::{API_VERSION, Column, Controller, Definition, NotReady, Pass, Ready, Verdict, schema_of};

pub const MESH_PORT: u16 = 27199;
/// Of the container's port. A pod that declares none of this name is no endpoint.
pub const PORT_NAME: &str = "mesh";
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const NETWORKING: &str = "networking.k8s.io/v1";

pub struct MeshIngress;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.type != 'Ingress' || has(self.host)", "message": "the type Ingress needs a host"},
    {"rule": "self.type == 'Ingress' || !has(self.className)", "message": "className is only for the type Ingress"},
    {
        "rule": "self.type in ['NodePort', 'LoadBalancer'] || !has(self.nodePort)",
        "message": "nodePort is only for the types NodePort and LoadBalancer",
    },
    {
        "rule": "self.type == 'LoadBalancer' || !has(self.sourceRanges)",
        "message": "sourceRanges is only for the type LoadBalancer",
    },
]))]
struct Spec {
    /// The Platform, in the same namespace.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    platform: String,
    /// `Ingress` needs a controller that passes TLS through, and serves on port 443.
    #[serde(default, rename = "type")]
    exposure: Exposure,
    /// The name or address by which nodes reach it.
    #[schemars(length(min = 1, max = 253))]
    host: Option<String>,
    /// The Ingress's class.
    class_name: Option<String>,
    #[schemars(range(min = 1, max = 65535))]
    node_port: Option<u16>,
    /// The networks that the load balancer admits, such as 192.0.2.0/24.
    source_ranges: Option<Vec<String>>,
    /// For the Ingress, or with any other type for the Service.
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
enum Exposure {
    #[default]
    LoadBalancer,
    NodePort,
    #[serde(rename = "ClusterIP")]
    ClusterIp,
    Ingress,
}

#[derive(Default, Serialize, JsonSchema)]
struct Status {
    /// What nodes dial, as HOST:PORT. With the type NodePort and no host, it is :PORT, on any node of the cluster.
    address: Option<String>,
    /// The ready pods that listen behind it.
    listeners: Option<usize>,
}

impl Controller for MeshIngress {
    fn definition(&self) -> Definition {
        Definition {
            kind: "MeshIngress",
            plural: "meshingresses",
            description: "Exposes TCP 27199 of a Platform, the port that nodes dial.",
            spec: schema_of::<Spec>(),
            status: schema_of::<Status>(),
            columns: vec![
                Column { name: "Platform", path: ".spec.platform" },
                Column { name: "Address", path: ".status.address" },
            ],
            rules: vec![json!({
                "rule": "self.metadata.name.matches('^[a-z]([-a-z0-9]{0,56}[a-z0-9])?$')",
                "message": "the name must be at most 58 of a-z, 0-9 and -, and start with a letter",
            })],
        }
    }

    fn owns(&self) -> Vec<Collection> {
        vec![Collection::new("v1", "Service"), Collection::new(NETWORKING, "Ingress")]
    }

    fn reconcile<'a>(&'a self, pass: &'a mut Pass) -> BoxFuture<'a, Verdict> {
        Box::pin(async move {
            let mut status = Status::default();
            let verdict = expose(pass, &mut status).await;
            json_patch::merge(&mut pass.status, &json!(status));
            verdict
        })
    }
}

async fn expose(pass: &Pass, status: &mut Status) -> Verdict {
    let (spec, name) = (pass.spec::<Spec>()?, format!("{}-mesh", pass.name()));
    if pass.get(API_VERSION, "Platform", &spec.platform).await?.is_none() {
        // Other pods may have the labels that the Service selects.
        pass.remove(NETWORKING, "Ingress", &name).await?;
        pass.remove("v1", "Service", &name).await?;
        return Err(NotReady::waiting("PlatformMissing", format!("there is no Platform {}", spec.platform)));
    }
    let mut front = pass.own(service(&spec, &name)).await?;
    if spec.exposure == Exposure::Ingress {
        front = pass.own(ingress(&spec, &name)).await?;
    } else {
        pass.remove(NETWORKING, "Ingress", &name).await?;
    }
    let slices = Collection::new("discovery.k8s.io/v1", "EndpointSlice").within(pass.namespace());
    let listeners =
        listeners(&pass.cluster().list(&slices, &format!("kubernetes.io/service-name={name}")).await?);
    *status = Status { address: address(&spec, &front), listeners: Some(listeners) };

    let Some(address) = &status.address else {
        let kind = front["kind"].as_str().unwrap_or_default();
        return Err(NotReady::waiting(
            "NoAddress",
            format!("nothing has given the {kind} {name} an address"),
        ));
    };
    if listeners == 0 {
        let message = format!("{address} is exposed, but no API pod of the Platform is ready");
        return Err(NotReady::waiting("NoListener", message));
    }
    // A pod declares the port whatever its image is, and an older pult does not open it.
    let dial = TcpStream::connect((format!("{name}.{}.svc", pass.namespace()), MESH_PORT));
    if !matches!(tokio::time::timeout(PROBE_TIMEOUT, dial).await, Ok(Ok(_))) {
        let message = format!("{address} is exposed, but the Service {name} accepts no connection");
        return Err(NotReady::waiting("NoListener", message));
    }
    Ok(Ready::new("Exposed", format!("nodes dial {address}")))
}

fn service(spec: &Spec, name: &str) -> Value {
    let is_front = spec.exposure != Exposure::Ingress;
    let mut port = json!({"name": PORT_NAME, "port": MESH_PORT, "targetPort": PORT_NAME, "protocol": "TCP"});
    if let Some(number) = spec.node_port {
        port["nodePort"] = number.into();
    }
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "annotations": is_front.then_some(&spec.annotations)},
        "spec": {
            "type": if is_front { spec.exposure } else { Exposure::ClusterIp },
            "selector": {INSTANCE_LABEL: spec.platform, "app.kubernetes.io/component": "api"},
            "ports": [port],
            "loadBalancerSourceRanges": spec.source_ranges,
        },
    })
}

fn ingress(spec: &Spec, name: &str) -> Value {
    let backend = json!({"service": {"name": name, "port": {"number": MESH_PORT}}});
    json!({
        "apiVersion": NETWORKING,
        "kind": "Ingress",
        "metadata": {"name": name, "annotations": spec.annotations},
        "spec": {
            "ingressClassName": spec.class_name,
            "rules": [{"host": spec.host, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}],
        },
    })
}

/// None until the cluster has allotted what the type needs, whatever the spec's host is.
fn address(spec: &Spec, front: &Value) -> Option<String> {
    let balancer = &front["status"]["loadBalancer"]["ingress"][0];
    let balancer = balancer["hostname"].as_str().or(balancer["ip"].as_str());
    let (allotted, port) = match spec.exposure {
        Exposure::LoadBalancer => (balancer?, MESH_PORT.into()),
        Exposure::Ingress => (balancer?, 443),
        Exposure::NodePort => ("", front["spec"]["ports"][0]["nodePort"].as_u64()?),
        Exposure::ClusterIp => (front["spec"]["clusterIP"].as_str()?, MESH_PORT.into()),
    };
    let host = spec.host.as_deref().unwrap_or(allotted);
    Some(if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
}

/// Pods without the port are listed too, in a slice that has no ports.
fn listeners(slices: &[Value]) -> usize {
    let with_port = slices.iter().filter(|slice| slice["ports"][0]["port"].is_u64());
    let endpoints = with_port.filter_map(|slice| slice["endpoints"].as_array()).flatten();
    endpoints.filter(|endpoint| endpoint["conditions"]["ready"] == true).count()
}
