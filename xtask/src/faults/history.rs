//! Everything that a run did and saw, one JSON line for each event. It holds no secret: a secret
//! goes by the number of the command that issued it.

use std::fs::{self, File};
use std::io::{self, LineWriter, Write as _};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context as _, Result};
use parking_lot::Mutex;
use pult_api::operation::OperationState;
use pult_api::resource::{Phase, VerifiedState};
use serde::{Deserialize, Serialize};

use super::plan::Fault;

/// Since the run began, on the test's own clock.
pub type Micros = u64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    /// Taken after what it tells of.
    pub at: Micros,
    #[serde(flatten)]
    pub fact: Fact,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Fact {
    Planned {
        seed: u64,
        faults: usize,
        engine: String,
        gateways: Vec<String>,
    },
    Struck {
        target: String,
        fault: Fault,
    },
    Healed {
        target: String,
    },
    /// After a round's last fault, it took so long until a new key had been issued and revoked.
    Recovered {
        millis: u64,
    },
    Stalled {
        waiting_for: String,
    },
    /// A process gave up before it served, as it may while its database is away. It is started again.
    FailedToStart {
        process: String,
    },
    Crashed {
        process: String,
        how: String,
    },
    Sabotaged {
        how: String,
    },
    Sent(Command),
    Answered(Answer),
    /// A client saw an operation end.
    Ended {
        operation: String,
        state: OperationState,
    },
    Called(Call),
    /// The watch on keys gave the change with this number.
    Watched {
        change: i64,
    },
    /// Faults and clients have stopped. What follows, up to `Inspected`, is the state that they left.
    Settled,
    Operation(Operation),
    Record(Record),
    /// An entry of the snapshot.
    Entry {
        resource: String,
        secrets: usize,
    },
    /// An index finds this resource, which does not exist.
    DanglingIndex {
        path: String,
    },
    /// The store logged a change of a key under this number.
    Logged {
        change: i64,
    },
    AuditFault {
        detail: String,
    },
    OpenWorkflow {
        id: String,
    },
    StrayProcess {
        name: String,
    },
    Inspected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Create,
    Change,
    Rotate,
    Revoke,
    Delete,
}

/// What a client wants done once, however often it sends it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    pub number: u64,
    pub verb: Verb,
    /// `<collection>/<id>`. No id is used twice.
    pub resource: String,
    /// The revision in its `If-Match`.
    pub if_match: Option<i64>,
}

/// How one try of a command came out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    pub command: u64,
    pub api: String,
    /// None if no whole answer came.
    pub status: Option<u16>,
    pub code: Option<String>,
    /// Only an accepted command has one.
    pub operation: Option<String>,
    pub is_replay: bool,
    pub has_secret: bool,
    /// The replicas that may still accept a withdrawn secret.
    pub unconfirmed: Vec<String>,
}

impl Answer {
    /// A key command's word that the replicas have confirmed it.
    pub fn is_confirmation(&self) -> bool {
        matches!(self.status, Some(200 | 201))
    }

    pub fn is_refusal(&self) -> bool {
        self.operation.is_none() && matches!(self.status, Some(400..500))
    }
}

/// A call to a gateway that got an answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub gateway: String,
    pub secret: u64,
    /// Taken before it was sent.
    pub began: Micros,
    pub status: u16,
    pub code: Option<String>,
}

impl Call {
    /// Without a lease, a gateway judges no key.
    pub fn met_no_lease(&self) -> bool {
        self.status == 503 && self.code.as_deref() == Some("unavailable")
    }

    /// A call that failed at the provider has passed the check of its key too.
    pub fn was_admitted(&self) -> bool {
        self.status != 401 && !self.met_no_lease()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Operation {
    pub id: String,
    pub resource: String,
    pub state: OperationState,
    /// Workers still look at it.
    pub is_open: bool,
    /// The codes of the undos that failed.
    pub undo_errors: Vec<String>,
    pub audit_entries: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub resource: String,
    pub revision: i64,
    pub phase: Phase,
    pub verified: Option<VerifiedState>,
    /// The command whose spec it has, by the label that each one sets.
    pub command: Option<u64>,
    pub is_revoked: bool,
}

pub struct History {
    began: Instant,
    kept: Mutex<Kept>,
}

struct Kept {
    events: Vec<Event>,
    file: LineWriter<File>,
    failure: Option<io::Error>,
}

impl History {
    pub fn create(path: &Path) -> Result<Self> {
        let file = File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
        let kept = Kept { events: Vec::new(), file: LineWriter::new(file), failure: None };
        Ok(Self { began: Instant::now(), kept: Mutex::new(kept) })
    }

    pub fn now(&self) -> Micros {
        self.began.elapsed().as_micros() as Micros
    }

    pub fn record(&self, fact: Fact) {
        let mut kept = self.kept.lock();
        let event = Event { at: self.now(), fact };
        if let Err(error) = writeln!(kept.file, "{}", event.to_line()) {
            kept.failure = Some(error);
        }
        kept.events.push(event);
    }

    pub fn events(&self) -> Result<Vec<Event>> {
        let mut kept = self.kept.lock();
        kept.failure.take().map_or(Ok(()), Err).context("cannot write the history")?;
        Ok(kept.events.clone())
    }
}

impl Event {
    pub fn to_line(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

pub fn load(path: &Path) -> Result<Vec<Event>> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let read = |(line, number)| {
        serde_json::from_str(line).with_context(|| format!("{}:{number} is not an event", path.display()))
    };
    text.lines().zip(1_usize..).map(read).collect()
}
