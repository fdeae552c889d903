//! Pipelines and runs, and what the leader of a run says to the control plane.
//!
//! | Route | Body | Answer |
//! |---|---|---|
//! | `POST /pipelines` | `id` and a [`PipelineSpec`] | `Accepted`. Its stand is `stands/<id>`. |
//! | `POST /runs` | `id` and a [`RunSpec`] | `Accepted`. An id that exists is joined. |
//! | `GET /runs/ID` | | a resource, whose `state` is a [`RunState`] |
//! | `POST /runs/ID:lead` | [`Lead`] | [`Lease`] |
//! | `POST /runs/ID:resign` | | `{}`. The token ends, and the next leader need not wait. |
//! | `GET /runs/ID/steps?limit=&cursor=` | | `Page<`[`Step`]`>`, oldest first |
//! | `POST /runs/ID/steps` | [`StepRequest`] | [`Step`] |
//! | `POST /runs/ID/logs` | [`LogBatch`] | `{}` |
//! | `GET /runs/ID/logs?cursor=&follow=&tail=` | | [`RunLog`] |
//! | `POST /runs/ID:finish` | [`Finish`] | [`RunState`] |
//! | `POST /runs/ID:cancel` | | `Accepted`. Its operation ends when all that the run owned is gone. |
//!
//! Only `POST /pipelines`, `POST /runs` and `:cancel` need an idempotency key. The others may be repeated as they are.
//!
//! The run token is the fence. Each new leader gets a new one, and the one before then answers 401
//! `unauthenticated`. While the run is ending, a step answers 409 [`RUN_ENDING`]. Once it has ended, its token
//! answers 401 [`RUN_ENDED`].

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use super::tree::RUN_LABEL;
use crate::resource::Labels;
use crate::selector::Selector;
use crate::time::Time;

/// 409 from `:lead`: another leader's lease holds. Ask again.
pub const LED_ELSEWHERE: &str = "led_elsewhere";
/// 409 from a step: the history has this key with another fingerprint.
pub const CODE_CHANGED: &str = "code_changed";
pub const RUN_ENDING: &str = "run_ending";
/// 401 to the run's token, and 409 from `:lead` to anyone else.
pub const RUN_ENDED: &str = "run_ended";

/// Renew it about three times as often.
pub const LEASE_SECONDS: u32 = 6;
/// The longest that a step or `:finish` waits before it answers with how things stand.
pub const WAIT_SECONDS: u64 = 10;

pub const MOST_STEPS: u64 = 100_000;
pub const MOST_KEY_BYTES: usize = 256;
pub const MOST_AFTER: usize = 256;
pub const MOST_MACHINES: usize = 1000;
/// Of a run's input or output, an activity's input or a noted value, as JSON.
pub const MOST_VALUE_BYTES: usize = 256 << 10;
pub const MOST_BATCH_LINES: usize = 1000;
/// A longer line is cut.
pub const MOST_LINE_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct PipelineSpec {
    pub description: Option<String>,
    /// Its binary, which managed runs start.
    pub artifact_id: Option<String>,
    /// What its runs may do beyond their namespace. With any, only an admin of the installation may change or run it.
    pub grants: Grants,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Grants {
    /// To own providers, models, routes and tiers.
    pub models: bool,
    /// To run activities, processes and jobs on these machines.
    pub machine_ids: Vec<String>,
    /// The same on every machine with all of these labels, such as `gpu=true,pool=eval`. `*` is every machine.
    pub machine_labels: Option<String>,
    /// To own cluster profiles, and so any Kubernetes object.
    pub kubernetes: bool,
}

impl Grants {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn has_machines(&self) -> bool {
        !self.machine_ids.is_empty() || self.machine_labels.is_some()
    }

    pub fn has_machine(&self, id: &str, labels: &Labels) -> bool {
        let selects = |text: &str| text == "*" || text.parse::<Selector>().is_ok_and(|it| it.matches(labels));
        self.machine_ids.iter().any(|own| own == id) || self.machine_labels.as_deref().is_some_and(selects)
    }

    /// Whether it takes nothing away from `other`.
    pub fn covers(&self, other: &Self) -> bool {
        self.models >= other.models
            && self.kubernetes >= other.kubernetes
            && other.machine_ids.iter().all(|id| self.machine_ids.contains(id))
            && (other.machine_labels.is_none() || other.machine_labels == self.machine_labels)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunSpec {
    pub pipeline_id: String,
    /// Any JSON. It is no place for a secret: name one instead.
    #[serde(default)]
    pub input: Value,
    #[serde(default)]
    pub mode: RunMode,
    /// How long it may go without a leader before it ends as `abandoned`: 300 by default.
    #[serde(default)]
    pub leader_timeout_seconds: Option<u32>,
    /// How long it may take in all before it ends as `timed_out`. No limit by default.
    #[serde(default)]
    pub timeout_seconds: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunMode {
    /// Its user starts the binary.
    #[default]
    Inplace,
    /// The server starts the pipeline's binary.
    Managed,
}

/// What was observed of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RunState {
    pub status: RunStatus,
    /// What the status will be, from the moment that it is `ending`.
    pub outcome: Option<RunStatus>,
    /// What the pipeline returned.
    pub output: Value,
    /// Why it did not succeed.
    pub error: Option<String>,
    /// What keeps it `ending`: something that cannot be deleted, or a node that is away. The server goes on trying.
    pub cleanup: Option<String>,
    pub started_by: String,
    /// The digest of the pipeline's binary when a managed run was started.
    pub binary: Option<String>,
    /// The name that its latest leader gave.
    pub leader: Option<String>,
    /// How many leaders it has had.
    pub leaders: u32,
    /// The operation that ends it.
    pub operation_id: Option<String>,
    pub ended_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    /// It has had no leader yet.
    #[default]
    Pending,
    Running,
    /// Its activities are being stopped, and what it owns deleted.
    Ending,
    Succeeded,
    Failed,
    Cancelled,
    TimedOut,
    /// Its leader stayed away.
    Abandoned,
}

impl RunStatus {
    /// It takes a leader, and steps.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }

    pub fn has_ended(self) -> bool {
        !self.is_open() && self != Self::Ending
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Ending => "ending",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::TimedOut => "timed_out",
            Self::Abandoned => "abandoned",
        }
    }
}

/// With the token of someone who may start the run, it takes the lease. With the run token, it renews it:
/// a managed run's binary is started with that token.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Lead {
    /// Tells this process from any other, such as `host:pid`. The same name may take the lease again at once.
    pub leader: String,
    /// Do not wait for another leader's lease to lapse.
    #[serde(default)]
    pub take_over: bool,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    /// The run token. Absent from a renewal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    pub lease_seconds: u32,
    /// A renewal says `ending` once the run is cancelled.
    pub status: RunStatus,
    pub pipeline_id: String,
    pub input: Value,
}

/// Send it again until the step has ended. A refusal (4xx) stores nothing.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StepRequest {
    /// Names the step within its run, the same on every replay.
    pub key: String,
    /// For people: `evaluate`, `keys/eval`.
    pub name: String,
    /// Of what the code asked, in at most 128 bytes. The server only compares it.
    pub fingerprint: String,
    /// The keys of the steps that it came after.
    #[serde(default)]
    pub after: Vec<String>,
    pub work: Work,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum Work {
    /// `POST /<collection>` in the step's transaction. The parent is the run unless the body names one.
    /// It succeeds at once with a [`Made`]. A key's secret goes into a `Secret` that is the key's child.
    Create {
        collection: String,
        body: Map<String, Value>,
    },
    /// Waits until the run's or another's resource is ready, and fails if it never will be. The result is the
    /// `Resource` as it was then, without its confidential fields.
    Ready {
        collection: String,
        id: String,
    },
    /// `POST /<collection>/<id>:transfer`. It succeeds at once with a [`Made`].
    Transfer {
        collection: String,
        id: String,
        parent: String,
        ttl_seconds: Option<u64>,
    },
    /// Gives a provider of the run the value of a secret as its credential. It succeeds at once with a [`Made`].
    Credential {
        provider_id: String,
        secret_id: String,
    },
    /// Deletes a resource of the run or its stand, and waits until it is gone.
    Delete {
        collection: String,
        id: String,
    },
    /// The result is the sorted ids of the connected machines that the run may use, that have these labels
    /// (`gpu=true,pool=eval`) and meet these needs (as in a job). It fails if there is none.
    Machines {
        #[serde(default)]
        labels: Option<String>,
        #[serde(default)]
        needs: Vec<Value>,
    },
    Activity(Box<ActivityCall>),
    /// The result is the first value that was sent under this key: a time, a random number, a digest.
    Note {
        value: Value,
    },
    /// Stores a failure, so that a refusal that the code has seen is the same on a replay.
    Fail {
        kind: StepKind,
        error: String,
    },
}

impl Work {
    pub fn kind(&self) -> StepKind {
        match self {
            Self::Create { .. } => StepKind::Create,
            Self::Ready { .. } => StepKind::Ready,
            Self::Transfer { .. } => StepKind::Transfer,
            Self::Credential { .. } => StepKind::Credential,
            Self::Delete { .. } => StepKind::Delete,
            Self::Machines { .. } => StepKind::Machines,
            Self::Activity(_) => StepKind::Activity,
            Self::Note { .. } => StepKind::Note,
            Self::Fail { kind, .. } => *kind,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Made {
    pub collection: String,
    pub id: String,
    pub operation_id: String,
    /// The `Secret` that holds a key's secret. An activity or a process may name it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_id: Option<String>,
}

/// Each try is made from the request that is being answered, so a resumed leader may name a newer binary.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ActivityCall {
    /// The digest of the pipeline's binary, which the run then holds.
    pub binary: String,
    /// The name under which the binary knows the function.
    pub function: String,
    #[serde(default)]
    pub input: Value,
    pub machine_ids: Vec<String>,
    /// As in a job. A machine that does not meet them fails without being sent anything.
    #[serde(default)]
    pub needs: Vec<Value>,
    /// The ids of the secrets that it may read.
    #[serde(default)]
    pub secrets: Vec<String>,
    /// Of one try: 3,600 by default.
    #[serde(default)]
    pub timeout_seconds: Option<u32>,
    #[serde(default)]
    pub retry: Retry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Retry {
    /// On each machine, from 1 to 100. With 1, the function runs at most once.
    pub attempts: u32,
    /// Before the second try. It doubles, up to five minutes.
    pub delay_milliseconds: u32,
}

impl Retry {
    pub const AT_MOST_ONCE: Self = Self { attempts: 1, delay_milliseconds: 0 };
}

impl Default for Retry {
    fn default() -> Self {
        Self { attempts: 3, delay_milliseconds: 1000 }
    }
}

/// An entry of a run's history. Once it has ended, it never changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Step {
    pub key: String,
    pub name: String,
    pub kind: StepKind,
    pub fingerprint: String,
    pub after: Vec<String>,
    pub status: StepStatus,
    /// Null for an activity, whose results are in `machines`.
    pub result: Value,
    pub error: Option<String>,
    /// An activity's machines, in the order of its call. It ends when all have, and succeeds if all did.
    pub machines: Vec<MachineStep>,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    Create,
    Ready,
    Transfer,
    Credential,
    Delete,
    Machines,
    Activity,
    #[default]
    Note,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepStatus {
    #[default]
    Running,
    Succeeded,
    Failed,
    /// The run ended first.
    Cancelled,
}

impl StepStatus {
    pub fn has_ended(self) -> bool {
        self != Self::Running
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineStep {
    pub machine_id: String,
    pub status: StepStatus,
    /// How many tries were begun.
    pub attempts: u32,
    /// What the function returned.
    pub result: Value,
    /// Of the latest try that failed.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LogBatch {
    /// Counts this leader's batches from 1. One that is not above the last is dropped, as a repeat.
    pub number: u64,
    pub lines: Vec<String>,
}

/// A page of what the leader, the activities and pult wrote, in the order that it was stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunLog {
    pub items: Vec<RunLine>,
    /// For the lines after these. It is null once the run has ended and every line has been given.
    pub next_cursor: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunLine {
    pub at: Time,
    /// `leader`, `pult`, or the key of an activity's step.
    pub source: String,
    /// Of an activity.
    pub machine_id: Option<String>,
    pub line: String,
}

/// Ends the run: as failed if there is an error. The answer waits for the cleanup, and says `ending` if that
/// takes longer; ask again. The first outcome stands. This route answers the token of an ended run too.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Finish {
    pub output: Value,
    pub error: Option<String>,
}
