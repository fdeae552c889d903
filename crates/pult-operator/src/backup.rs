//! `PlatformBackup`: one backup, taken through the API and verified.

use futures_util::future::BoxFuture;
use pult_client::Link;
use pult_kube::Id;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::frame::{API_VERSION, Column, Controller, Definition, NotReady, Pass, Ready, Verdict, schema_of};
use crate::jobs::{self, Once};
use crate::observe::text;
use crate::platform::{Plan, Pod, Role, S3, Volume, claim_spec, seal};

const FOLDER: &str = "/var/lib/pult-backups";

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self == oldSelf", "message": "a backup cannot be changed; make another"},
    {"rule": "!(has(self.s3) && (has(self.claimName) || has(self.volume)))", "message": "a backup goes to s3 or to a volume"},
]))]
struct Spec {
    /// A Platform in this namespace.
    platform: String,
    /// The file goes under this prefix.
    s3: Option<S3>,
    /// Or it goes to this PersistentVolumeClaim. Left out, that is PLATFORM-backups, which is made if it is missing.
    claim_name: Option<String>,
    /// How to make that one.
    volume: Option<Volume>,
}

/// Where a backup lies.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Location {
    /// Its name under the prefix, or in the volume.
    #[schemars(pattern(r"^[A-Za-z0-9_][A-Za-z0-9._-]*$"))]
    pub file: String,
    pub s3: Option<S3>,
    pub claim_name: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    /// As a PlatformRestore's spec.location takes it.
    location: Option<Location>,
    /// The Secret with the key that a restore needs. The backup does not hold it.
    master_key_secret: Option<String>,
    /// When the file was written and verified.
    completed_at: Option<String>,
    /// In bytes.
    size: Option<u64>,
    /// How many blobs it lacks, since they were missing or damaged in the blob store.
    lost_blobs: Option<u64>,
    failure: Option<String>,
}

impl Location {
    /// As pult's commands take it, in a pod that [`Self::attach`] has prepared.
    pub fn path(&self) -> String {
        format!("{}/{}", self.s3.as_ref().map_or(FOLDER, |s3| s3.url.trim_end_matches('/')), self.file)
    }

    pub fn attach(&self, pod: Pod) -> Pod {
        match &self.claim_name {
            Some(claim) => pod.claim("backups", FOLDER, claim),
            None => pod.s3_access(self.s3.as_ref()),
        }
    }
}

/// The name becomes part of a Job's, and that a label.
pub fn name_rule() -> Value {
    json!({"rule": "size(self.metadata.name) <= 55", "message": "the name has at most 55 characters"})
}

pub struct Backups;

impl Controller for Backups {
    fn definition(&self) -> Definition {
        Definition {
            kind: "PlatformBackup",
            plural: "platformbackups",
            description: "One backup of a Platform, without its master key. Deleting it keeps the file.",
            spec: schema_of::<Spec>(),
            status: schema_of::<Status>(),
            columns: vec![Column { name: "Platform", path: ".spec.platform" }],
            rules: vec![name_rule()],
        }
    }

    fn reconcile<'a>(&'a self, pass: &'a mut Pass) -> BoxFuture<'a, Verdict> {
        Box::pin(reconcile(pass))
    }
}

const JOB: Once = Once {
    suffix: "backup",
    done_at: "completedAt",
    running: ("BackingUp", "taking the backup"),
    failed: "BackupFailed",
    start: |pass, name| Box::pin(start(pass, name)),
    gather: |pass, job| Box::pin(gather(pass, job)),
};

async fn reconcile(pass: &mut Pass) -> Verdict {
    JOB.run(pass).await?;
    let written = format!("{} is written and verified", text(&pass.status["location"]["file"]));
    Ok(match pass.status["lostBlobs"].as_u64() {
        Some(lost @ 1..) => Ready::new("Incomplete", format!("{written}, but lacks {lost} of the blobs")),
        Some(0) => Ready::new("Verified", written),
        None => Ready::new(
            "Written",
            format!("{written}; without its pod's log, it is unknown whether it lacks blobs"),
        ),
    })
}

async fn start(pass: &mut Pass, name: &str) -> Result<Value, NotReady> {
    let spec: Spec = pass.spec()?;
    let missing = || NotReady::waiting("PlatformMissing", format!("there is no Platform {}", spec.platform));
    let client = pass.platform_api(&spec.platform).await?.ok_or_else(missing)?;
    // The Job has only a few tries.
    client.get::<Value>(&Link::to("me")).await?;
    let platform = pass.get(API_VERSION, "Platform", &spec.platform).await?.ok_or_else(missing)?;
    let mut plan = Plan::of(&platform, pass.settings())?;
    // While an upgrade is stuck, the spec's image may be one that does not run.
    if let Some(running) = platform["status"]["image"].as_str() {
        plan.image = running.into();
    }
    let mut claim_name = spec.claim_name;
    if spec.s3.is_none() && claim_name.is_none() {
        // Without the Platform's labels, so that it is not cleared away with the Platform's own volumes.
        let claim = json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": plan.named("backups")},
            "spec": claim_spec(&spec.volume.unwrap_or_default(), "10Gi"),
        });
        pass.provide(claim).await?;
        claim_name = Some(plan.named("backups"));
    }
    let metadata = &pass.object["metadata"];
    let made = text(&metadata["creationTimestamp"]).replace(['-', ':'], "");
    let file = format!("{made}-{}-{:.8}.pult-backup", pass.name(), text(&metadata["uid"]));
    let location = Location { file, s3: spec.s3, claim_name };
    let pod = Pod::of_job(&plan, &["backup", &location.path(), "--output", "json", "--insecure"])
        .s3_access(plan.spec.s3.as_ref())
        .set("PULT_URL", &plan.url_of(Role::Api))
        .set_from("PULT_TOKEN", &plan.own_key("admin", "token"));
    let pod = seal(pass, &plan, location.attach(pod)).await?;
    pass.status["location"] = json!(location);
    pass.status["masterKeySecret"] = plan.master_key().name.into();
    pass.save_status().await?;
    pass.own(jobs::finite(name, pod)).await
}

async fn gather(pass: &mut Pass, job: &Value) -> Result<(), NotReady> {
    let contents = contents(pass, job).await?;
    for field in ["size", "lostBlobs"] {
        pass.status[field] = contents[field].clone();
    }
    Ok(())
}

/// What `pult backup` printed. Null if its pod has been cleared away.
async fn contents(pass: &Pass, job: &Value) -> Result<Value, NotReady> {
    let pods = jobs::pods(pass, job).await?;
    let Some(pod) = pods.iter().find(|pod| pod["status"]["phase"] == "Succeeded") else {
        return Ok(Value::Null);
    };
    let log = match pass.cluster().logs(&Id::of(pod)?, 100, false).await {
        Err(error) if error.is_passing() => return Err(error.into()),
        other => other.unwrap_or_default(),
    };
    // Lines of the other stream may lie between.
    let json: String = log.lines().filter(|line| line.trim_start().starts_with(['{', '"', '}'])).collect();
    Ok(serde_json::from_str(&json).unwrap_or_default())
}
