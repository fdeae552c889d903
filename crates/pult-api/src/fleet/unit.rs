//! Units: durable pieces of work for one machine, each run at most once.

use serde::{Deserialize, Serialize};

use super::files::{FilesOrder, FilesOutcome};
use super::run::{RunOrder, RunOutcome};
use crate::automation::remote::{ActivityOrder, ActivityOutcome, ProcessOrder, ProcessState};

/// The most that an order or an outcome may take, as JSON.
pub const MOST_UNIT_BYTES: usize = 32 << 20;
/// Of longer output, this much of the beginning is kept, and [`OUTPUT_TAIL_BYTES`] of the end.
pub const OUTPUT_HEAD_BYTES: u64 = 8 << 20;
pub const OUTPUT_TAIL_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Order {
    Files(FilesOrder),
    Run(RunOrder),
    Activity(ActivityOrder),
    Process(ProcessOrder),
}

impl Order {
    /// The digests of the blobs that its machine may fetch while it is open.
    pub fn blobs(&self) -> Vec<&str> {
        match self {
            Self::Run(order) => order.blobs(),
            Self::Activity(order) => vec![&order.binary],
            Self::Files(_) | Self::Process(_) => Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Files(FilesOutcome),
    Run(RunOutcome),
    Activity(ActivityOutcome),
    Process(ProcessState),
    /// It was stopped before it started.
    Withdrawn,
    /// Nobody can say how it ended. It may have run, in part or in full.
    Lost {
        detail: String,
    },
}

impl Outcome {
    pub fn lost(detail: impl Into<String>) -> Self {
        Self::Lost { detail: detail.into() }
    }
}
