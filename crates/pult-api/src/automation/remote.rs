//! What pipelines have done on machines: activities, and supervised processes.
//!
//! For an activity, the node starts the pipeline's binary without arguments, in an empty folder, with
//! [`ROLE`] set to [`MACHINE_ROLE`]. The binary reads an [`ActivityCall`] from the file that [`CALL_FILE`]
//! names, writes an [`ActivityResult`] to the one that [`RESULT_FILE`] names, and exits with 0.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::time::Time;

/// The variable that tells a pipeline's binary what to do. Without it, the binary leads a run.
pub const ROLE: &str = "PULT_ROLE";
pub const LEAD_ROLE: &str = "lead";
pub const MACHINE_ROLE: &str = "machine";
pub const PLAN_ROLE: &str = "plan";
/// The exit code by which the binary says that the function has returned, and its result could not be written.
pub const RESULT_UNWRITTEN: u8 = 74;
pub const CALL_FILE: &str = "PULT_CALL_FILE";
pub const RESULT_FILE: &str = "PULT_RESULT_FILE";
/// The most that an [`ActivityResult`] may take, as JSON.
pub const MOST_RESULT_BYTES: u64 = 1 << 20;
/// How much of a process's latest output is kept.
pub const PROCESS_LOG_BYTES: u64 = 1 << 20;

/// Secrets' values by name. `Debug` shows only the names.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretValues(pub BTreeMap<String, String>);

impl fmt::Debug for SecretValues {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.0.keys()).finish()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActivityOrder {
    /// The digest of the pipeline's binary.
    pub binary: String,
    pub call: ActivityCall,
    /// Counted from the binary's start, so it holds without a link.
    pub timeout_seconds: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ActivityCall {
    /// The name of the function to run.
    pub activity: String,
    pub input: Value,
    pub namespace: String,
    pub run_id: String,
    /// The run's own input, for a recording pass that has to reach the activity.
    pub run_input: Value,
    /// The step's key, which all attempts share.
    pub step: String,
    pub machine_id: String,
    /// From 1.
    pub attempt: u32,
    /// By the secrets' ids.
    pub secrets: SecretValues,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ActivityResult {
    Completed { value: Value },
    Failed { message: String, is_retryable: bool },
}

/// Secrets' values are masked in all of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ActivityOutcome {
    Completed {
        value: Value,
    },
    /// The function failed, or the binary ended without a result.
    Failed {
        message: String,
        is_retryable: bool,
    },
    /// Its time ran out, and its processes were seen gone.
    TimedOut,
    /// It was told to stop, and its processes were seen gone.
    Stopped,
    /// Nothing of it ran.
    NotStarted {
        detail: String,
    },
}

/// A program that a machine's node keeps running.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ProcessSpec {
    pub machine_id: String,
    /// The program and its arguments. No shell reads them.
    pub command: Vec<String>,
    #[serde(default)]
    pub environment: BTreeMap<String, String>,
    /// Variables, and the ids of the secrets whose values they get.
    #[serde(default)]
    pub secret_environment: BTreeMap<String, String>,
    /// An absolute path. Without it, the process gets an empty folder that goes with it.
    #[serde(default)]
    pub working_directory: Option<String>,
    /// Without it, the process is ready once it has run for a second.
    #[serde(default)]
    pub readiness: Option<Readiness>,
    #[serde(default)]
    pub restart: Restart,
    /// How long a change waits for it to be ready: 300 unless given.
    #[serde(default)]
    pub timeout_seconds: Option<u32>,
}

/// A probe, which the node makes on the machine's loopback address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Readiness {
    pub port: u16,
    /// With it, an HTTP GET of this path must answer 2xx. Without it, the port must accept a connection.
    #[serde(default)]
    pub path: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Restart {
    #[default]
    Always,
    OnFailure,
    Never,
}

/// What the node last saw of a process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ProcessState {
    pub status: ProcessStatus,
    /// Why it has this status.
    pub detail: Option<String>,
    pub restarts: u32,
    /// Of the last time that it exited. It is 128 and the signal's number where a signal ended it.
    pub exit_code: Option<i32>,
    pub started_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProcessStatus {
    /// Its node has not reported on it yet.
    #[default]
    Waiting,
    /// It runs, and has not passed its probe yet.
    Starting,
    Ready,
    /// It runs, and no longer passes its probe.
    Unready,
    /// It has ended, and is about to be started again.
    Restarting,
    /// It has ended, and is not started again.
    Exited,
    /// It was told to stop, and was seen gone.
    Stopped,
    /// Its node is away, or cannot say what became of it.
    Unknown,
}

impl ProcessStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Starting => "starting",
            Self::Ready => "ready",
            Self::Unready => "unready",
            Self::Restarting => "restarting",
            Self::Exited => "exited",
            Self::Stopped => "stopped",
            Self::Unknown => "unknown",
        }
    }
}

/// Its unit lasts until the process is stopped or has exited for good. The outcome is its last [`ProcessState`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProcessOrder {
    /// Units that were lost. Whatever is left of them is ended first.
    pub supersedes: Vec<String>,
    /// Empty where there is nothing more to do than that.
    pub command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// By the variables' names.
    pub secret_environment: SecretValues,
    pub working_directory: Option<String>,
    pub readiness: Option<Readiness>,
    pub restart: Restart,
}
