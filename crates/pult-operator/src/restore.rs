//! `PlatformRestore`: a backup, loaded into a Platform that has never run.

use futures_util::future::BoxFuture;
use pult_api::resource::Resource;
use pult_api::restore::{ReplicaReturn, ReportState, RestoreStatus};
use pult_api::time::Time;
use pult_client::{Client, Command, Link};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::backup::{Location, name_rule};
use crate::frame::{
    API_VERSION, Column, Controller, Definition, NotReady, Pass, Ready, Verdict, condition, schema_of,
};
use crate::jobs::{self, Once};
use crate::observe::{self, text};
use crate::platform::{AWAITING_RESTORE, Place, Plan, Pod, SECRETS, seal, selecting};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.backup) != has(self.location)", "message": "name either backup or location"},
    {
        "rule": "!has(self.location) || has(self.location.s3) != has(self.location.claimName)",
        "message": "a location has either s3 or claimName",
    },
    {
        "rule": "self.platform == oldSelf.platform && (!has(self.backup) || self.backup == oldSelf.backup) && has(self.location) == has(oldSelf.location) && (!has(self.location) || self.location == oldSelf.location)",
        "message": "only confirmReplicas can be changed",
    },
]))]
struct Spec {
    /// A new Platform in this namespace, whose spec.restoreFrom names this restore.
    platform: String,
    /// A PlatformBackup in this namespace.
    backup: Option<String>,
    /// Or any backup's file.
    location: Option<Location>,
    /// Asserts that no gateway or registry of the original serves this installation's callers any more.
    /// Until this, or `pult replica confirm`, no revocation is reported done.
    #[serde(default)]
    confirm_replicas: bool,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    /// Of the Platform that it fills.
    platform_uid: Option<String>,
    /// When the data was in the new database.
    loaded_at: Option<String>,
    /// When the list of replicas was confirmed.
    confirmed_at: Option<String>,
    failure: Option<String>,
}

pub struct Restores;

impl Controller for Restores {
    fn definition(&self) -> Definition {
        Definition {
            kind: "PlatformRestore",
            plural: "platformrestores",
            description: "Fills a new Platform from a backup. It overwrites nothing.",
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
    suffix: "restore",
    done_at: "loadedAt",
    running: ("Loading", "loading the backup"),
    failed: "RestoreFailed",
    start: |pass, name| Box::pin(start(pass, name)),
    gather: |_, _| Box::pin(std::future::ready(Ok(()))),
};

async fn reconcile(pass: &mut Pass) -> Verdict {
    let spec: Spec = pass.spec()?;
    JOB.run(pass).await?;
    if pass.status["confirmedAt"].is_null() {
        pass.status["confirmedAt"] = Box::pin(confirmation(pass, &spec)).await?.to_string().into();
    }
    Ok(Ready::new(
        "Restored",
        format!("the Platform {} was restored, and its replicas confirmed", spec.platform),
    ))
}

fn missing(kind: &str, name: &str) -> NotReady {
    NotReady::waiting("Waiting", format!("there is no {kind} {name}"))
}

/// Of the Platform's `Ready`, if that speaks of its present spec.
fn reason_of(platform: &Value) -> &Value {
    let ready = condition(platform, "Ready");
    if ready["observedGeneration"] == platform["metadata"]["generation"] {
        &ready["reason"]
    } else {
        &Value::Null
    }
}

async fn start(pass: &mut Pass, name: &str) -> Result<Value, NotReady> {
    let spec: Spec = pass.spec()?;
    let platform = pass.get(API_VERSION, "Platform", &spec.platform).await?;
    let platform = platform.ok_or_else(|| missing("Platform", &spec.platform))?;
    if platform["spec"]["restoreFrom"] != pass.name() || platform["status"]["database"].is_string() {
        let message = format!(
            "a restore overwrites nothing: it needs a new Platform with spec.restoreFrom: {}, and {} is not one",
            pass.name(),
            spec.platform
        );
        return Err(NotReady::stalled("PlatformNotNew", message));
    }
    let of_backup = match &spec.backup {
        Some(backup) => Some(location_of(pass, backup).await?),
        None => None,
    };
    let location = of_backup.as_ref().or(spec.location.as_ref());
    let location =
        location.ok_or_else(|| NotReady::stalled("InvalidSpec", "name either backup or location"))?;
    if reason_of(&platform) != AWAITING_RESTORE {
        return Err(NotReady::waiting(
            "Waiting",
            format!("waiting for the database of the Platform {}", spec.platform),
        ));
    }
    let plan = Plan::of(&platform, pass.settings())?;
    let (place, key) = (Place::wanted(&plan.spec), format!("{SECRETS}/master.key"));
    let pod = Pod::of_job(&plan, &["restore", &location.path(), "--master-key", &key]);
    // A process has one set of AWS_ variables. If both the backup and the blobs have any, the blobs' win.
    let pod = location.attach(pod).data(&plan, &place).blob_volume(&plan, &place);
    let pod = seal(pass, &plan, pod.secrets(&[("master.key", plan.master_key())])).await?;
    pass.status["platformUid"] = platform["metadata"]["uid"].clone();
    pass.save_status().await?;
    pass.own(jobs::finite(name, pod)).await
}

async fn location_of(pass: &Pass, name: &str) -> Result<Location, NotReady> {
    let backup = pass.get(API_VERSION, "PlatformBackup", name).await?;
    let status = &backup.ok_or_else(|| missing("PlatformBackup", name))?["status"];
    if status["failure"].is_string() {
        return Err(NotReady::stalled("BackupFailed", format!("the PlatformBackup {name} has failed")));
    }
    let location =
        Location::deserialize(&status["location"]).ok().filter(|_| status["completedAt"].is_string());
    location.ok_or_else(|| NotReady::waiting("Waiting", format!("waiting for the PlatformBackup {name}")))
}

async fn confirmation(pass: &Pass, spec: &Spec) -> Result<Time, NotReady> {
    let platform = pass.get(API_VERSION, "Platform", &spec.platform).await?.unwrap_or_default();
    let client =
        if reason_of(&platform) == "Serving" { pass.platform_api(&spec.platform).await? } else { None };
    let starting =
        || NotReady::waiting("Starting", format!("loaded; waiting for the Platform {}", spec.platform));
    let client = client.ok_or_else(starting)?;
    let mut status: RestoreStatus = client.get(&Link::to("restore")).await?;
    if spec.confirm_replicas && status.awaits_confirmation() {
        for pod in observe::pods(pass, &selecting(&spec.platform, "gateway,registry")).await? {
            let name = text(&pod["metadata"]["name"]);
            let is_its =
                |it: &ReplicaReturn| it.name.split(':').next() == Some(name) && !it.report.is_awaited();
            if pod["status"]["phase"] == "Running" && !status.replicas.iter().any(is_its) {
                return Err(NotReady::waiting("Starting", format!("waiting for the pod {name} to report")));
            }
        }
        status = confirm(&client, &status).await?;
    }
    status.confirmed_at.ok_or_else(|| {
        NotReady::waiting(
            "AwaitingConfirmation",
            "the Platform serves, but reports no revocation done; set spec.confirmReplicas once the original's gateways and registries are out of use",
        )
    })
}

/// The Platform's own replicas have reported, so those that have not called are the original's.
async fn confirm(client: &Client, status: &RestoreStatus) -> Result<RestoreStatus, pult_client::Error> {
    let (absent, present): (Vec<_>, Vec<_>) =
        status.replicas.iter().partition(|it| it.report == ReportState::Absent);
    for replica in absent {
        let link = Link::to("replicas").join(&replica.id);
        if let Some(record) = client.find::<Resource>(&link).await? {
            let accepted: Value = client.command(&Command::delete(link, record.revision)).await?;
            let operation = Link::given(accepted["operationLink"].as_str().unwrap_or_default());
            client.follow(&operation, |_| ()).await?;
        }
    }
    let ids: Vec<_> = present.iter().map(|replica| &replica.id).collect();
    client
        .command(&Command::post(Link::to("restore").join("confirmation"), &json!({"replicaIds": ids})))
        .await
}
