//! Jobs that run one of pult's commands.

use futures_util::future::BoxFuture;
use pult_api::secret::Sha256;
use pult_api::time::Time;
use serde_json::{Value, json};

use crate::frame::{NotReady, Pass, condition};
use crate::observe::{self, because, text};

/// The digest of what a Job was made from. Its pod's template cannot be changed.
const TASK: &str = "pult.dev/task";
const MORE_TRIES: u8 = 2;

enum Progress {
    /// With what holds it up, if anything does.
    Running(Option<String>),
    Succeeded,
    Failed(String),
}

/// It gives up after a few tries, whose pods stay for their logs.
pub fn finite(name: &str, mut pod: Value) -> Value {
    pod["spec"]["restartPolicy"] = "Never".into();
    json!({
        "apiVersion": "batch/v1", "kind": "Job",
        "metadata": {"name": name, "labels": pod["metadata"]["labels"]},
        "spec": {"backoffLimit": MORE_TRIES, "podReplacementPolicy": "Failed", "template": pod},
    })
}

/// A Job that a resource runs once. Its end is kept in the resource's status, and a failed one stays for its logs.
pub struct Once {
    /// Follows the resource's name in the Job's.
    pub suffix: &'static str,
    /// The field of the status for the time of its success.
    pub done_at: &'static str,
    /// The reason and the message while it runs.
    pub running: (&'static str, &'static str),
    /// The reason after its failure.
    pub failed: &'static str,
    /// Makes the Job, under the name that it is given.
    pub start: for<'a> fn(&'a mut Pass, &'a str) -> BoxFuture<'a, Result<Value, NotReady>>,
    /// Copies what the Job has found into the status, before it is removed.
    pub gather: for<'a> fn(&'a mut Pass, &'a Value) -> BoxFuture<'a, Result<(), NotReady>>,
}

impl Once {
    /// Succeeds once the Job has.
    pub async fn run(&self, pass: &mut Pass) -> Result<(), NotReady> {
        let name = format!("{}-{}", pass.name(), self.suffix);
        if pass.status[self.done_at].is_null() && pass.status["failure"].is_null() {
            let job = match started(pass, &name).await? {
                Some(job) => job,
                None => (self.start)(pass, &name).await?,
            };
            match follow(pass, &job).await? {
                Progress::Running(cause) => {
                    let (reason, doing) = self.running;
                    return Err(NotReady::waiting(reason, format!("{doing}{}", because(cause))));
                }
                Progress::Failed(cause) => pass.status["failure"] = cause.into(),
                Progress::Succeeded => {
                    (self.gather)(pass, &job).await?;
                    pass.status[self.done_at] = Time::now().to_string().into();
                }
            }
            pass.save_status().await?;
        }
        if let Some(cause) = pass.status["failure"].as_str() {
            return Err(NotReady::stalled(self.failed, cause));
        }
        pass.remove("batch/v1", "Job", &name).await.map(drop)
    }
}

/// The Job of this very resource. One that an earlier resource of the same name has left is cleared away.
async fn started(pass: &Pass, name: &str) -> Result<Option<Value>, NotReady> {
    let job = pass.get("batch/v1", "Job", name).await?;
    let job =
        job.filter(|job| job["metadata"]["ownerReferences"][0]["uid"] == pass.object["metadata"]["uid"]);
    if job.is_none() {
        cancel(pass, name, "Waiting", "waiting for an earlier Job to end").await?;
    }
    Ok(job)
}

/// Succeeds once a Job with this very pod has. The kubelet tries it again and again.
pub async fn accomplish(
    pass: &Pass,
    name: &str,
    pod: Value,
    reason: &'static str,
    doing: &str,
) -> Result<(), NotReady> {
    let task = Sha256::of(pod.to_string()).to_string();
    let job = match pass.get("batch/v1", "Job", name).await?.filter(|job| pass.is_own(job)) {
        Some(job) if job["metadata"]["annotations"][TASK] == task => job,
        _ => {
            cancel(pass, name, reason, doing).await?;
            let mut job = finite(name, pod);
            job["metadata"]["annotations"][TASK] = task.into();
            job["spec"]["backoffLimit"] = i32::MAX.into();
            job["spec"]["template"]["spec"]["restartPolicy"] = "OnFailure".into();
            pass.own(job).await?
        }
    };
    match follow(pass, &job).await? {
        Progress::Succeeded => Ok(()),
        Progress::Running(cause) => {
            let restarts = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"].as_u64();
            let is_stuck = pods(pass, &job).await?.iter().any(|pod| restarts(pod) > Some(MORE_TRIES.into()));
            let message = format!("{doing}{}", because(cause));
            Err(if is_stuck {
                NotReady::stalled(reason, message)
            } else {
                NotReady::waiting(reason, message)
            })
        }
        Progress::Failed(cause) => {
            Err(NotReady::stalled(reason, format!("{doing}: {cause}; delete the Job {name} to try again")))
        }
    }
}

/// Succeeds once neither the Job nor a running pod of it is left.
async fn cancel(pass: &Pass, name: &str, reason: &'static str, doing: &str) -> Result<(), NotReady> {
    if pass.remove("batch/v1", "Job", name).await? {
        return Err(NotReady::waiting(reason, doing));
    }
    observe::ended(pass, &format!("batch.kubernetes.io/job-name={name}"), reason, doing).await
}

async fn follow(pass: &Pass, job: &Value) -> Result<Progress, NotReady> {
    if condition(job, "Complete")["status"] == "True" {
        return Ok(Progress::Succeeded);
    }
    let (failed, pods) = (condition(job, "Failed"), pods(pass, job).await?);
    let cause = if pods.is_empty() { refusal(pass, job).await? } else { observe::trouble(&pods) };
    Ok(if failed["status"] == "True" {
        Progress::Failed(cause.unwrap_or_else(|| text(&failed["message"]).into()))
    } else {
        Progress::Running(cause)
    })
}

/// Only an event tells that a quota or a policy has refused a Job's pod.
async fn refusal(pass: &Pass, job: &Value) -> Result<Option<String>, NotReady> {
    let fields = format!("involvedObject.uid={},reason=FailedCreate", text(&job["metadata"]["uid"]));
    let events = pass.cluster().list_by_fields(&pass.id_of("v1", "Event", "").collection, &fields).await?;
    Ok(events.first().map(|event| text(&event["message"]).into()))
}

pub async fn pods(pass: &Pass, job: &Value) -> Result<Vec<Value>, NotReady> {
    observe::pods(pass, &format!("batch.kubernetes.io/controller-uid={}", text(&job["metadata"]["uid"])))
        .await
}
