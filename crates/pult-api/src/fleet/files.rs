//! Rendered files: what a node is asked to do with them, what it saw, and what clients are told.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::resource::Labels;
use crate::time::Time;

pub const LARGEST_FILE: usize = 1 << 20;
/// All the files of one machine together.
pub const LARGEST_SET: usize = 4 << 20;
pub const MOST_FILES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FilesOrder {
    /// Makes all of these the machine's files, or none of them.
    Apply(Vec<File>),
    /// Reads these paths, and changes nothing.
    Read(Vec<String>),
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct File {
    pub rule: String,
    pub path: String,
    pub content: String,
    pub mode: u32,
    pub check: Option<Invocation>,
    pub reload: Option<Invocation>,
    /// For each of the two commands.
    pub timeout_seconds: u32,
}

/// A list of arguments, or a line for `/bin/sh`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list of arguments, or a line for the shell")]
pub enum Invocation {
    Arguments(Vec<String>),
    Line(String),
}

impl Invocation {
    pub fn parts(&self) -> &[String] {
        match self {
            Self::Arguments(arguments) => arguments,
            Self::Line(line) => std::slice::from_ref(line),
        }
    }
}

/// Leaves out the content, which may hold passwords.
impl fmt::Debug for File {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} from {}", self.path, self.rule)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FilesOutcome {
    /// Every file, as it was read back after the reloads.
    Applied(Vec<Confirmed>),
    Failed(Fault, Aftermath),
    Read(Vec<Found>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Confirmed {
    pub path: String,
    pub rule: String,
    pub sha256: String,
    pub mode: u32,
    pub is_changed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fault {
    pub code: String,
    pub message: String,
    /// The end of what a command printed. It may quote the file, so it stays out of journals.
    pub output: String,
}

impl Fault {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), output: String::new() }
    }
}

/// How a failure left the machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Aftermath {
    Untouched,
    /// The old files were read back, and what had been reloaded was reloaded with them.
    Restored,
    NotRestored(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Found {
    Absent,
    Text {
        content: String,
        mode: u32,
    },
    /// It cannot be shown, for this reason.
    Opaque(String),
}

/// What a node says, unasked, about the files that it last confirmed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DriftReport {
    /// The unit that confirmed them.
    pub unit: String,
    pub files: Vec<Drifted>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drifted {
    pub path: String,
    pub change: DriftKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DriftKind {
    Edited,
    Removed,
    ModeChanged,
    Unreadable,
}

/// A machine's `state.config`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigState {
    pub status: ConfigStatus,
    /// What the node last confirmed.
    pub files: Vec<ManagedFile>,
    /// Those of them that have been changed on the machine since.
    pub drift: Vec<Drifted>,
    pub confirmed_at: Option<Time>,
    /// The configure that wrote `files`.
    pub confirmed_by: Option<String>,
    /// The unit whose files `drift` speaks of.
    pub drift_since: Option<String>,
    /// Why the last configure failed here, if it did.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ConfigStatus {
    #[default]
    Unconfigured,
    Confirmed,
    Drifted,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManagedFile {
    pub path: String,
    pub rule: String,
    pub sha256: String,
    pub mode: String,
}

/// Which machines to configure, and how.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Configure {
    /// The machines with all of these labels. With no labels, every machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<ByLabels>,
    pub machine_ids: Vec<String>,
    /// How many machines are changed at once: 10 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_size: Option<u32>,
    /// How long a machine may take, and may take to connect: 600 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ByLabels {
    pub labels: Labels,
}

/// What a configure would change.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    pub machines: Vec<MachinePreview>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachinePreview {
    pub machine_id: String,
    /// Why it cannot be configured, or its files could not be read.
    pub error: Option<String>,
    pub files: Vec<FilePreview>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FilePreview {
    pub path: String,
    pub rule: String,
    pub change: FileChange,
    /// A unified diff from what is on the machine now.
    pub diff: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileChange {
    Create,
    Update,
    Unchanged,
    /// No rule names it any more. It stays on the machine, and is no longer watched.
    Release,
}

/// What came of a configure on each machine.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub machines: Vec<MachineResult>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineResult {
    pub machine_id: String,
    pub status: ResultStatus,
    /// The paths that were replaced.
    pub changed: Vec<String>,
    pub error: Option<crate::operation::Failure>,
    /// The end of what the failed check or reload printed.
    pub output: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ResultStatus {
    /// Nothing has been sent to it, or what was sent never started.
    NotStarted,
    Running,
    Confirmed,
    /// It failed before any file was replaced.
    Untouched,
    /// It failed, and the old files are back.
    Restored,
    /// It failed, and the old files are not known to be back.
    NotRestored,
}
