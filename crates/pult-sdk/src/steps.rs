//! The one path of every step: recorded, replayed from the history, or sent.

use std::any::TypeId;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, ensure};
use futures_util::FutureExt as _;
use futures_util::future::{BoxFuture, Shared};
use pult_api::automation::plan::PlannedStep;
use pult_api::automation::run::{MOST_VALUE_BYTES, Step, StepKind, StepRequest, StepStatus, Work};
use pult_api::resource::wire_name;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Run;
use crate::graph::Graph;
use crate::history::fingerprint;
use crate::leader::Leader;
use crate::recorder::Recorder;
use crate::server::Halt;

const MOST_NAME_BYTES: usize = 128;

/// A step that failed for good. It fails in the same way on every replay.
#[derive(Clone, Debug, thiserror::Error)]
#[error("step `{step}`: {message}")]
pub struct StepError {
    pub step: String,
    pub message: String,
}

pub enum Role {
    Leading(Arc<Leader>),
    Recording(Arc<Recorder>),
}

pub type SharedStep = Shared<BoxFuture<'static, Step>>;

/// What the code has asked for so far.
#[derive(Default)]
pub struct Book {
    keys: HashSet<String>,
    graph: Graph,
    shared: HashMap<String, SharedStep>,
    repeats: HashMap<String, u32>,
    /// Each creation, until the code asks for its outcome.
    pub unchecked: Vec<Option<SharedStep>>,
    /// Resources are created in the order of their declaration.
    pub last_creation: Option<SharedStep>,
    pub functions: HashMap<&'static str, TypeId>,
}

pub struct Ask {
    pub key: String,
    pub kind: StepKind,
    pub name: String,
    /// All that must be the same on a replay.
    pub terms: Value,
    pub machines: Vec<String>,
    pub needed: Vec<String>,
}

impl Ask {
    pub fn new(key: impl Into<String>, kind: StepKind, name: impl Into<String>, terms: Value) -> Self {
        Self { key: key.into(), kind, name: name.into(), terms, machines: Vec::new(), needed: Vec::new() }
    }
}

pub enum Turn {
    Ended(Step),
    Recorded(Arc<Recorder>, String),
    /// With the request but for its work.
    Open(Arc<Leader>, StepRequest),
    Halted,
}

impl Turn {
    /// `work` is called only if the step is to be sent.
    pub async fn take<F>(self, run: &Run, work: impl FnOnce(Arc<Leader>) -> F) -> Step
    where
        F: Future<Output = Result<Work>>,
    {
        match self {
            Self::Ended(step) => {
                if let (StepStatus::Failed, Role::Leading(leader)) = (step.status, &run.0.role) {
                    leader.history.let_other_branches_catch_up().await;
                }
                step
            }
            Self::Recorded(recorder, key) => {
                recorder.pass_step().await;
                Step { key, status: StepStatus::Succeeded, ..Step::default() }
            }
            Self::Open(leader, mut request) => {
                leader.history.await_replay(&request.key).await;
                if leader.server.is_halted() {
                    return std::future::pending().await;
                }
                let kind = request.work.kind();
                let work = work(Arc::clone(&leader)).await;
                request.work = work.unwrap_or_else(|error| Work::Fail { kind, error: format!("{error:#}") });
                Box::pin(leader.see_through(request)).await
            }
            Self::Halted => std::future::pending().await,
        }
    }
}

impl Run {
    pub(crate) fn ask(&self, Ask { key, kind, name, terms, machines, needed }: Ask) -> Turn {
        let mut book = self.0.book.lock();
        if !book.keys.insert(key.clone()) {
            let rule = "two steps have this name; in a loop, put the index or the item into it";
            return Turn::Ended(failed(&key, rule));
        }
        let after = book.graph.begin(&needed);
        drop(book);
        match &self.0.role {
            Role::Recording(recorder) => {
                let step = PlannedStep {
                    key: key.clone(),
                    type_name: wire_name(&kind),
                    what: name,
                    machines,
                    after,
                };
                recorder.steps.lock().push(step);
                Turn::Recorded(Arc::clone(recorder), key)
            }
            Role::Leading(leader) => {
                let fingerprint = fingerprint(json!([kind, terms, machines]));
                let halt = match leader.history.claim(&key, &name, &fingerprint) {
                    Err(change) => Halt::CodeChanged(change),
                    Ok(Some(step)) if step.status == StepStatus::Cancelled => Halt::Ending,
                    Ok(Some(step)) if step.status.has_ended() => return Turn::Ended(step),
                    Ok(_) => {
                        let work = Work::Fail { kind, error: String::new() };
                        return Turn::Open(
                            Arc::clone(leader),
                            StepRequest { key, name, fingerprint, after, work },
                        );
                    }
                };
                leader.server.halt(halt);
                Turn::Halted
            }
        }
    }

    /// A step that the code waits for.
    pub(crate) async fn step<F>(&self, ask: Ask, work: impl FnOnce(Arc<Leader>) -> F) -> Step
    where
        F: Future<Output = Result<Work>>,
    {
        let step = self.ask(ask).take(self, work).await;
        self.deliver(&step.key);
        step
    }

    pub(crate) fn deliver(&self, key: &str) {
        self.0.book.lock().graph.deliver(key);
    }

    /// `stem` the first time, and then `stem-2`, `stem-3`…
    pub(crate) fn next_key(&self, stem: &str) -> String {
        match *self.0.book.lock().repeats.entry(stem.into()).and_modify(|count| *count += 1).or_insert(1) {
            1 => stem.into(),
            count => format!("{stem}-{count}"),
        }
    }

    /// A step that is taken once, and gives all who ask the same answer.
    pub(crate) async fn shared_step<W, F>(&self, ask: Ask, work: W) -> Step
    where
        W: FnOnce(Arc<Leader>) -> F + Send + 'static,
        F: Future<Output = Result<Work>> + Send + 'static,
    {
        let (run, key) = (self.clone(), ask.key.clone());
        let first = async move { run.ask(ask).take(&run, work).await };
        let shared = self.0.book.lock().shared.entry(key).or_insert_with(|| first.boxed().shared()).clone();
        let step = shared.await;
        self.deliver(&step.key);
        step
    }

    /// A step's result, or the default in a recording pass.
    pub(crate) fn result<T: DeserializeOwned + Default>(&self, key: &str, value: &Value) -> Result<T> {
        if self.is_recording() {
            return Ok(T::default());
        }
        decode(value).map_err(|error| {
            let change = format!("the result of the step `{key}` does not fit the code's type: {error}");
            if let Role::Leading(leader) = &self.0.role {
                let halt = if leader.history.holds(key) { Halt::CodeChanged } else { Halt::Broken };
                leader.server.halt(halt(change.clone()));
            }
            anyhow!(change)
        })
    }
}

pub fn failed(key: &str, message: impl Into<String>) -> Step {
    Step { key: key.into(), status: StepStatus::Failed, error: Some(message.into()), ..Step::default() }
}

pub fn succeeded(step: Step) -> Result<Value> {
    if step.status == StepStatus::Succeeded {
        return Ok(step.result);
    }
    Err(StepError { step: step.key, message: step.error.unwrap_or_else(|| "it failed".into()) }.into())
}

/// The colon is left for the steps that follow from a named one, such as `server:ready`.
pub fn check_name(name: &str) -> Result<()> {
    ensure!(
        (1..=MOST_NAME_BYTES).contains(&name.len())
            && !name.contains(|it: char| it == ':' || it.is_control()),
        "{:?} cannot name a step: a name is 1 to {MOST_NAME_BYTES} bytes on one line, without ':'",
        &name[..name.floor_char_boundary(MOST_NAME_BYTES)]
    );
    Ok(())
}

pub fn encode(value: &impl Serialize, what: &str) -> Result<Value> {
    let value = serde_json::to_value(value).with_context(|| format!("{what} cannot be JSON"))?;
    let size = value.to_string().len();
    ensure!(size <= MOST_VALUE_BYTES, "{what} is {size} bytes as JSON, and the limit is {MOST_VALUE_BYTES}");
    Ok(value)
}

pub fn decode<T: DeserializeOwned>(value: &Value) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| anyhow!("{error}"))
}
