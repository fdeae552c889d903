//! The managed PostgreSQL and Valkey, and volumes. A volume is never deleted.

use pult_api::secret::Sha256;
use pult_kube::INSTANCE_LABEL;
use serde_json::{Value, json};

use super::plan::{COMPONENT_LABEL, Plan};
use super::pod::{Pod, SECRETS, push};
use super::record::Record;
use super::secrets::seal;
use super::spec::Volume;
use crate::frame::{NotReady, Pass, condition};
use crate::observe;

/// That of the public images.
const USER: u32 = 999;
/// The digest of a pod's image, resources and secrets.
const ESSENCE: &str = "pult.dev/essence";
const POLICIES: &str = "networking.k8s.io/v1";

pub fn claim_spec(volume: &Volume, default_size: &str) -> Value {
    json!({
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": volume.storage_class_name,
        "resources": {"requests": {"storage": volume.size.as_deref().unwrap_or(default_size)}},
    })
}

async fn claim(pass: &Pass, plan: &Plan, name: &str, spec: Value, holds_data: bool) -> Result<(), NotReady> {
    if holds_data && pass.get("v1", "PersistentVolumeClaim", &plan.named(name)).await?.is_none() {
        let message = format!(
            "the PersistentVolumeClaim {} held data, and is gone; put it back, or restore a backup in place",
            plan.named(name)
        );
        return Err(NotReady::stalled("VolumeLost", message));
    }
    let mut claim =
        plan.object("v1", "PersistentVolumeClaim", name, if name == "blobs" { "api" } else { name });
    claim["spec"] = spec;
    pass.keep(claim).await.map(drop)
}

/// The workload, if PostgreSQL is managed.
pub async fn provide_for_data(pass: &Pass, plan: &Plan, record: &Record) -> Result<Option<Value>, NotReady> {
    if record.place.s3.is_none() {
        claim(pass, plan, "blobs", claim_spec(&plan.spec.blobs, "10Gi"), record.is_installed).await?;
    }
    if record.place.is_external {
        return remove(pass, plan, "postgres").await.map(|()| None);
    }
    let managed = &plan.spec.postgres;
    claim(pass, plan, "postgres", claim_spec(&managed.volume, "10Gi"), record.is_installed).await?;
    // initdb needs a name for its user, whose number differs between images.
    let mut users = plan.object("v1", "ConfigMap", "postgres", "postgres");
    users["data"] = json!({"passwd": format!("postgres:x:{USER}:{USER}::/tmp:/bin/sh\n")});
    pass.own(users).await?;
    let mut pod = Pod::new(plan, "postgres", &record.postgres_image, USER)
        .with("command", json!(["/bin/sh", "-c", include_str!("postgres.sh")]))
        .with("readinessProbe", json!({"exec": {"command": ["pg_isready", "-h", "127.0.0.1", "-U", "pult"]}, "periodSeconds": 2, "timeoutSeconds": 5}))
        // At SIGTERM it would wait for its clients.
        .with("lifecycle", json!({"preStop": {"exec": {"command": ["pg_ctl", "stop", "-m", "fast", "-W"]}}}))
        .resources(managed.resources.as_ref())
        .set("PGDATA", "/data/pgdata")
        .set_if_installed("INSTALLED", plan)
        .claim("data", "/data", &plan.named("postgres"))
        .mount("shm", "/dev/shm", json!({"emptyDir": {"medium": "Memory"}}))
        .secrets(&[("password", plan.own_key("postgres", "password"))]);
    push(
        &mut pod.0["spec"]["volumes"],
        json!({"name": "users", "configMap": {"name": plan.named("postgres")}}),
    );
    push(
        &mut pod.container()["volumeMounts"],
        json!({"name": "users", "mountPath": "/etc/passwd", "subPath": "passwd"}),
    );
    run(pass, plan, "postgres", 5432, pod.0, &["api", "worker", "job"]).await.map(Some)
}

/// The workload, if Valkey is managed.
pub async fn provide_valkey(pass: &Pass, plan: &Plan) -> Result<Option<Value>, NotReady> {
    if plan.spec.valkey.url_from.is_some() {
        return Ok(None);
    }
    let managed = &plan.spec.valkey.managed;
    claim(pass, plan, "valkey", claim_spec(&managed.volume, "1Gi"), false).await?;
    let file = format!("{SECRETS}/valkey.conf");
    let command =
        ["valkey-server", &file, "--dir", "/data", "--save", "60 1", "--maxmemory-policy", "noeviction"];
    let pod = Pod::new(plan, "valkey", managed.image.as_ref().unwrap_or(&pass.settings().valkey_image), USER)
        .with("command", json!(command))
        .with("readinessProbe", json!({"tcpSocket": {"port": 6379}, "periodSeconds": 2}))
        .resources(managed.resources.as_ref())
        .claim("data", "/data", &plan.named("valkey"))
        .secrets(&[("valkey.conf", plan.own_key("valkey", "valkey.conf"))]);
    let pod = seal(pass, plan, pod).await?;
    run(pass, plan, "valkey", 6379, pod, &["api", "worker", "gateway", "registry"]).await.map(Some)
}

async fn run(
    pass: &Pass,
    plan: &Plan,
    name: &str,
    port: u16,
    mut pod: Value,
    clients: &[&str],
) -> Result<Value, NotReady> {
    let selector = plan.selector(name);
    let mut policy = plan.object(POLICIES, "NetworkPolicy", name, name);
    let clients = json!({
        "matchLabels": {INSTANCE_LABEL: plan.name},
        "matchExpressions": [{"key": COMPONENT_LABEL, "operator": "In", "values": clients}],
    });
    policy["spec"] = json!({
        "podSelector": {"matchLabels": selector},
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [{"podSelector": clients}], "ports": [{"port": port}]}],
    });
    pass.own(policy).await?;
    let mut service = plan.object("v1", "Service", name, name);
    service["spec"] = json!({"selector": selector, "ports": [{"name": name, "port": port}]});
    pass.own(service).await?;
    let container = &pod["spec"]["containers"][0];
    let essence = json!([container["image"], container["resources"], pod["metadata"]["annotations"]]);
    pod["metadata"]["annotations"][ESSENCE] = Sha256::of(essence.to_string()).to_string().into();
    let mut set = plan.object("apps/v1", "StatefulSet", name, name);
    set["spec"] = json!({
        "replicas": 1, "serviceName": plan.named(name), "selector": {"matchLabels": selector}, "template": pod,
        "updateStrategy": {"type": "OnDelete"},
    });
    let mut set = pass.own(set).await?;
    if replace_pod(pass, &set).await? {
        set["status"]["availableReplicas"] = 0.into();
    }
    Ok(set)
}

/// Whether the pod is ending. It is the only one, so a ready one ends only for a change of its [`ESSENCE`].
async fn replace_pod(pass: &Pass, set: &Value) -> Result<bool, NotReady> {
    let id = pass.id_of("v1", "Pod", &format!("{}-0", observe::text(&set["metadata"]["name"])));
    let pod = pass.cluster().get(&id).await?.unwrap_or_default();
    let (metadata, status) = (&pod["metadata"], &set["status"]);
    if metadata["ownerReferences"][0]["uid"] != set["metadata"]["uid"]
        || !metadata["deletionTimestamp"].is_null()
    {
        return Ok(true);
    }
    let is_due = status["observedGeneration"] == set["metadata"]["generation"]
        && metadata["labels"]["controller-revision-hash"] != status["updateRevision"]
        && (condition(&pod, "Ready")["status"] != "True"
            || metadata["annotations"][ESSENCE]
                != set["spec"]["template"]["metadata"]["annotations"][ESSENCE]);
    if is_due {
        pass.cluster().delete(&id).await?;
    }
    Ok(is_due)
}

/// All but its volume and its Secret.
pub async fn remove(pass: &Pass, plan: &Plan, name: &str) -> Result<(), NotReady> {
    for (api_version, kind) in
        [("apps/v1", "StatefulSet"), ("v1", "Service"), ("v1", "ConfigMap"), (POLICIES, "NetworkPolicy")]
    {
        pass.remove(api_version, kind, &plan.named(name)).await?;
    }
    Ok(())
}
