//! What is done to a Platform's data before servers may use it: restore, move and migration.

use pult_api::secret::Sha256;
use secrecy::ExposeSecret as _;

use super::plan::{Plan, selecting};
use super::pod::Pod;
use super::record::{Place, Record};
use super::secrets::seal;
use crate::frame::{API_VERSION, NotReady, Pass};
use crate::{jobs, observe};

/// The reason by which a Platform says that a restore can begin.
pub const AWAITING_RESTORE: &str = "AwaitingRestore";
const CHECK: [&str; 3] = ["operator", "move", "--check"];

/// For a Platform without data. Succeeds once servers may start on the places that the spec names.
pub async fn prepare(pass: &Pass, plan: &Plan, place: &Place) -> Result<(), NotReady> {
    if place.s3.is_some() {
        let pod = Pod::of_job(plan, &CHECK).data(plan, place).set("PULT_MOVE_BLOBS_TO", place.blobs());
        let pod = seal(pass, plan, pod).await?;
        jobs::accomplish(pass, &plan.named("check"), pod, "Checking", "trying the database and S3").await?;
    }
    let Some(name) = &plan.spec.restore_from else { return Ok(()) };
    let restore = pass.get(API_VERSION, "PlatformRestore", name).await?.unwrap_or_default();
    if restore["status"]["loadedAt"].is_null() {
        // In a restore in place, those of the lost database still run. Its gateways stay, to report what they know.
        stop(pass, &["api", "worker"], "Stopping").await?;
        let message = format!("waiting for the PlatformRestore {name} to load its backup");
        return Err(NotReady::waiting(AWAITING_RESTORE, message));
    }
    if restore["status"]["platformUid"] != pass.object["metadata"]["uid"] {
        let message =
            format!("the PlatformRestore {name} has filled another Platform; delete it, and make it again");
        return Err(NotReady::stalled("RestoreUsed", message));
    }
    Ok(())
}

/// Succeeds once the data is where the spec wants it. Gateways and registries serve throughout.
pub async fn relocate(pass: &Pass, plan: &Plan, record: &mut Record) -> Result<(), NotReady> {
    let (from, to) = (record.place.clone(), Place::wanted(&plan.spec));
    let pod = |args: &[&str]| {
        let mut pod = Pod::of_job(plan, args).data(plan, &from);
        if to.is_external != from.is_external {
            pod = pod.set_from("PULT_MOVE_DATABASE_TO", &plan.database_url(true));
        }
        if to.s3 != from.s3 {
            pod = pod.set("PULT_MOVE_BLOBS_TO", to.blobs());
        }
        pod
    };
    if !record.is_moving && from != to {
        // A slip in an address must not stop the control plane.
        let check = seal(pass, plan, pod(&CHECK)).await?;
        jobs::accomplish(pass, &plan.named("check"), check, "Checking", "trying the new places for the data")
            .await?;
        record.is_moving = true;
        record.write(pass, plan).await?;
    }
    if record.is_moving {
        stop(pass, &["api", "worker"], "Moving").await?;
        let moving = seal(pass, plan, pod(&["operator", "move"]).blob_volume(plan, &from)).await?;
        jobs::accomplish(pass, &plan.named("move"), moving, "Moving", "moving the data").await?;
        (record.place, record.is_moving) = (to, false);
        record.write(pass, plan).await?;
    }
    pass.remove("batch/v1", "Job", &plan.named("move")).await.map(drop)
}

/// Succeeds once this image has migrated this database. Until then, the running pods are left alone.
pub async fn migrate(pass: &Pass, plan: &Plan, record: &mut Record) -> Result<(), NotReady> {
    let (name, source) = (plan.named("migrate"), plan.database_url(record.place.is_external));
    let (url, salt) =
        (pass.secret(&source.name, &source.key).await?, pass.secret(&plan.named("replica"), "token").await?);
    let wanted =
        Sha256::of([plan.image.as_str(), url.expose_secret(), salt.expose_secret()].join("\n")).to_string();
    if record.migrated != wanted {
        let args: &[&str] = if record.is_installed { &["migrate", "--existing"] } else { &["migrate"] };
        let pod = seal(pass, plan, Pod::of_job(plan, args).set_from("PULT_DATABASE", &source)).await?;
        jobs::accomplish(pass, &name, pod, "Migrating", "migrating the database").await?;
        record.migrated = wanted;
    }
    record.write(pass, plan).await?;
    for job in [plan.named("check"), name] {
        pass.remove("batch/v1", "Job", &job).await?;
    }
    Ok(())
}

/// Succeeds once no pod of these parts runs, or can come back.
pub async fn stop(pass: &Pass, components: &[&str], reason: &'static str) -> Result<(), NotReady> {
    let message = format!("stopping the pods of {}", components.join(" and "));
    let mut were_there = false;
    for component in components {
        were_there |= pass.remove("apps/v1", "Deployment", &format!("{}-{component}", pass.name())).await?;
    }
    let selector = selecting(pass.name(), &components.join(","));
    let sets = pass.id_of("apps/v1", "ReplicaSet", "").collection;
    if were_there || !pass.cluster().list(&sets, &selector).await?.is_empty() {
        return Err(NotReady::waiting(reason, message));
    }
    observe::ended(pass, &selector, reason, &message).await
}
