//! `Platform`: one installation of pult.

mod data;
mod exposure;
mod plan;
mod pod;
mod record;
mod rights;
mod secrets;
mod servers;
mod spec;
mod stores;

use std::time::Duration;

pub use data::AWAITING_RESTORE;
use futures_util::future::BoxFuture;
pub use plan::{Plan, Role, selecting};
pub use pod::{Pod, SECRETS};
use pult_client::Link;
use pult_kube::{Collection, Id};
pub use record::Place;
use record::Record;
pub use secrets::seal;
use serde_json::{Value, json};
pub use spec::{S3, Volume};
pub use stores::claim_spec;

use crate::frame::{Column, Controller, Definition, NotReady, Pass, Ready, Verdict, schema_of};
use crate::observe;

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const AGENTS_KINDS: [(&str, &str); 4] = [
    ("apps/v1", "Deployment"),
    ("v1", "Service"),
    ("v1", "Secret"),
    ("networking.k8s.io/v1", "NetworkPolicy"),
];

pub struct Platforms;

impl Controller for Platforms {
    fn definition(&self) -> Definition {
        Definition {
            kind: "Platform",
            plural: "platforms",
            description: "An installation of pult. Deleting it keeps its volumes and Secrets.",
            spec: schema_of::<spec::Spec>(),
            status: schema_of::<spec::Status>(),
            columns: vec![Column { name: "Topology", path: ".spec.topology" }],
            rules: vec![json!({
                "rule": "self.metadata.name.matches('^[a-z]([a-z0-9-]{0,38}[a-z0-9])?$')",
                "message": "a Platform's name is 1 to 40 of a-z, 0-9 and -, and starts with a letter",
            })],
        }
    }

    /// Whatever else is changed or deleted comes back at the next resync.
    fn owns(&self) -> Vec<Collection> {
        let kinds =
            [("apps/v1", "Deployment"), ("apps/v1", "StatefulSet"), ("batch/v1", "Job"), ("v1", "Service")];
        kinds.map(|(api_version, kind)| Collection::new(api_version, kind)).into()
    }

    fn reconcile<'a>(&'a self, pass: &'a mut Pass) -> BoxFuture<'a, Verdict> {
        Box::pin(reconcile(pass))
    }

    fn has_finalizer(&self) -> bool {
        true
    }

    fn clean_up<'a>(&'a self, pass: &'a mut Pass) -> BoxFuture<'a, Result<(), NotReady>> {
        Box::pin(clean_up(pass))
    }
}

async fn reconcile(pass: &mut Pass) -> Verdict {
    let plan = &Plan::of(&pass.object, pass.settings())?;
    for (field, role) in
        [("apiUrl", Role::Api), ("gatewayUrl", Role::Gateway), ("registryUrl", Role::Registry)]
    {
        pass.status[field] = plan.url_of(role).into();
    }
    pass.status["url"] = json!(plan.public_url());
    let (wanted, stored) = (Place::wanted(&plan.spec), Record::read(pass, plan).await?);
    let has_data = stored.is_some();
    let mut record = stored.unwrap_or_else(|| Record {
        place: wanted.clone(),
        is_installed: false,
        is_moving: false,
        migrated: String::new(),
        postgres_image: pass.settings().postgres_image.clone(),
    });
    if let Some(image) = &plan.spec.postgres.image {
        record.postgres_image.clone_from(image);
    }
    show_place(pass, has_data.then_some(&record.place));
    record.place.check_move(&wanted)?;
    if record.place == wanted {
        servers::scale_data_planes(pass, plan).await?;
    }

    Box::pin(secrets::provide(pass, plan, &record.place, has_data)).await?;
    Box::pin(rights::grant(pass, plan)).await?;
    Box::pin(exposure::inside(pass, plan)).await?;
    // The servers can do without these two, so trouble there holds nothing back.
    let exposed = Box::pin(exposure::outside(pass, plan)).await;
    let valkey = Box::pin(stores::provide_valkey(pass, plan)).await;

    let postgres = Box::pin(stores::provide_for_data(pass, plan, &record)).await?;
    if !has_data {
        if let Some(postgres) = &postgres {
            observe::rolled_out(pass, postgres).await?;
        }
        Box::pin(data::prepare(pass, plan, &record.place)).await?;
        record.is_installed = plan.spec.restore_from.is_some();
    }
    Box::pin(data::relocate(pass, plan, &mut record)).await?;
    Box::pin(data::migrate(pass, plan, &mut record)).await?;
    show_place(pass, Some(&record.place));
    let deployments = Box::pin(roll_out(pass, plan, &mut record)).await?;

    for workload in postgres.iter().filter(|_| !record.place.is_external).chain(&deployments) {
        observe::rolled_out(pass, workload).await?;
    }
    exposed?;
    match valkey? {
        Some(workload) => observe::rolled_out(pass, &workload).await?,
        None => stores::remove(pass, plan, "valkey").await?,
    }
    if let Some(client) = pass.platform_api(&plan.name).await? {
        client.get::<Value>(&Link::to("me")).await?;
    }
    for role in [Role::Gateway, Role::Registry] {
        Box::pin(reach(pass, &plan.named(role.name()))).await?;
    }
    pass.status["image"] = plan.image.clone().into();
    Ok(Ready::new("Serving", "all pods are ready, and their Services answer"))
}

/// A Service leads to its first pod only some time after that pod is ready.
async fn reach(pass: &Pass, service: &str) -> Result<(), NotReady> {
    let client = pult_net::local_http_client()
        .map_err(|error| NotReady::failed("PlatformUnavailable", error.to_string()))?;
    let probe = client.get(format!("{}/readyz", pass.url_of(service))).timeout(PROBE_TIMEOUT);
    match probe.send().await {
        Ok(answer) if answer.status().is_success() => Ok(()),
        _ => Err(NotReady::waiting(
            "PlatformUnavailable",
            format!("the Service {service} does not answer yet"),
        )),
    }
}

fn show_place(pass: &mut Pass, place: Option<&Place>) {
    pass.status["database"] = json!(place.map(Place::database));
    pass.status["blobs"] = json!(place.map(Place::blobs));
}

/// In the order of an upgrade: a data plane may lag behind the control plane, and never the reverse.
///
/// Only old pods hold the next part back. So gateways can be scaled and mended while an API pod is down.
async fn roll_out(pass: &Pass, plan: &Plan, record: &mut Record) -> Result<Vec<Value>, NotReady> {
    let mut deployments = Vec::new();
    for role in Role::ALL.into_iter().filter(|role| plan.is_enterprise() || *role != Role::Worker) {
        let deployment = servers::deploy(pass, plan, role).await?;
        if role.is_control_plane() {
            observe::replaced(pass, &deployment).await?;
            if !record.is_installed && deployment["status"]["availableReplicas"].as_u64() > Some(0) {
                record.is_installed = true;
                record.write(pass, plan).await?;
            }
        }
        deployments.push(deployment);
    }
    if !plan.is_enterprise() {
        pass.remove("apps/v1", "Deployment", &plan.named("worker")).await?;
        pass.remove("policy/v1", "PodDisruptionBudget", &plan.named("worker")).await?;
    }
    Ok(deployments)
}

/// The data planes go first, so that they can deliver their usage and give up their leases.
async fn clean_up(pass: &Pass) -> Result<(), NotReady> {
    let service = pass.get("v1", "Service", &format!("{}-api", pass.name())).await?;
    // With somebody else's Service in its way it never had pods, and those with its labels are theirs too.
    let is_foreign = service.as_ref().is_some_and(|service| !pass.is_own(service));
    // `kubectl delete --cascade=orphan` leaves everything running.
    let is_orphaned = !is_foreign && service.is_some_and(|it| it["metadata"]["ownerReferences"].is_null());
    if is_orphaned
        || pass.object["metadata"]["finalizers"].as_array().into_iter().flatten().any(|it| it == "orphan")
    {
        return Ok(());
    }
    if !is_foreign {
        data::stop(pass, &["gateway", "registry"], "Deleting").await?;
        data::stop(pass, &["api", "worker"], "Deleting").await?;
        let agents = selecting(pass.name(), "agent");
        for (api_version, kind) in AGENTS_KINDS {
            let collection = Collection::new(api_version, kind).within(pass.namespace());
            for object in pass.cluster().list(&collection, &agents).await? {
                pass.cluster().delete(&Id::of(&object)?).await?;
            }
        }
    }
    rights::revoke(pass).await
}
