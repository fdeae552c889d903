//! Jobs: what a node is told to run, how that ended, and what clients see of it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::time::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunOrder {
    pub task: Task,
    pub environment: BTreeMap<String, String>,
    pub container: Option<Container>,
    /// The node counts it from the start, so it holds without a link.
    pub timeout_seconds: u32,
}

impl RunOrder {
    /// A command on the host, with an hour to run.
    pub fn command(arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let task = Task::Command(arguments.into_iter().map(Into::into).collect());
        Self { task, environment: BTreeMap::new(), container: None, timeout_seconds: 3600 }
    }

    /// The digests of what the node must fetch for it.
    pub fn blobs(&self) -> Vec<&str> {
        let Task::Playbook(playbook) = &self.task else { return Vec::new() };
        let content = &playbook.content;
        content.playbook.iter().chain(&content.collections).map(String::as_str).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Task {
    Command(Vec<String>),
    Playbook(Box<Playbook>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Playbook {
    pub text: String,
    /// The one host of its inventory.
    pub host: String,
    /// The groups that the host is in.
    pub groups: Vec<String>,
    /// The host's variables. They are data, and Ansible evaluates no template in them.
    pub host_variables: Map<String, Value>,
    /// As with `--extra-vars`.
    pub variables: Map<String, Value>,
    #[serde(default)]
    pub content: HubContent,
}

/// What a playbook takes from the hub, by digest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HubContent {
    /// It takes the place of the text: YAML, or a tar.gz of a project.
    pub playbook: Option<String>,
    /// Which of the project's files to run.
    pub file: Option<String>,
    pub collections: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Container {
    pub image: String,
    /// Further arguments of `podman run` or `docker run`.
    pub options: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RunOutcome {
    /// The code is 128 and the signal's number where a signal ended it.
    Exited { code: i32 },
    /// Its time ran out, and its processes were seen gone.
    TimedOut,
    /// It was told to stop, and its processes were seen gone.
    Stopped,
    /// Nothing of it ran.
    NotStarted { detail: String },
    /// It exited with 0 and yet did nothing, as a playbook does whose plays match no host.
    Idle { detail: String },
}

/// What was observed of a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct JobState {
    pub status: JobStatus,
    /// How many machines have each status: `2 succeeded, 1 failed`.
    pub summary: String,
    /// The job's task. Cancelling it stops the job.
    pub operation_id: String,
    pub ended_at: Option<Time>,
    /// One for each machine, by its id.
    pub results: Vec<JobResult>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobStatus {
    #[default]
    Running,
    Cancelling,
    Succeeded,
    Failed,
    Cancelled,
}

impl JobStatus {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Running | Self::Cancelling)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Cancelling => "cancelling",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobResult {
    pub machine_id: String,
    pub status: ResultStatus,
    pub exit_code: Option<i32>,
    /// Why it has this status, where the exit code does not say.
    pub detail: Option<String>,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ResultStatus {
    Succeeded,
    Failed,
    TimedOut,
    Cancelled,
    /// Its needs are unmet, so nothing was sent.
    Refused,
    /// Its node did not connect in time, so nothing was sent.
    Unreachable,
    /// Too many others had failed, so nothing was sent.
    Skipped,
    /// It was sent, and how it ended is not known.
    Lost,
    Running,
    /// Its node has yet to say that it has started.
    Sent,
    #[default]
    Waiting,
}

impl ResultStatus {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Waiting | Self::Sent | Self::Running)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::Cancelled => "cancelled",
            Self::Refused => "refused",
            Self::Unreachable => "unreachable",
            Self::Skipped => "skipped",
            Self::Lost => "lost",
            Self::Running => "running",
            Self::Sent => "sent",
            Self::Waiting => "waiting",
        }
    }
}

/// A page of a job's output.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobLog {
    pub items: Vec<LogLine>,
    /// The last 1 KiB of each line that is still being written. It comes among later items once it is whole.
    pub unfinished: Vec<LogLine>,
    /// For the lines after these. It is null once the job has ended and every line has been given.
    pub next_cursor: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LogLine {
    pub machine_id: String,
    pub line: String,
}
