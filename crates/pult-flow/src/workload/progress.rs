//! What is known of one task, and how A2A shows it.

use std::sync::Arc;
use std::time::SystemTime;

use a2a::{Artifact, Message, Part, Role, Task, TaskState, TaskStatus};
use serde::{Deserialize, Serialize};

use crate::run::MAX_TEXT_BYTES;

/// It only grows, so a reader needs nothing but its own position.
pub(super) struct Progress {
    /// The task as it began.
    pub opening: Task,
    /// The start of the first answer.
    said: String,
    /// Where each piece of `said` ends.
    cuts: Vec<usize>,
    pub ending: Option<Ending>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ending {
    pub status: TaskStatus,
    pub answers: Vec<Arc<str>>,
}

impl Progress {
    pub const fn new(opening: Task) -> Self {
        Self { opening, said: String::new(), cuts: Vec::new(), ending: None }
    }

    pub fn say(&mut self, piece: &str) {
        if !piece.is_empty() && self.said.len() < MAX_TEXT_BYTES {
            self.said.push_str(piece);
            self.cuts.push(self.said.len());
        }
    }

    pub fn said(&self) -> &str {
        &self.said
    }

    /// The piece that starts after this many bytes.
    pub fn piece_at(&self, start: usize) -> Option<&str> {
        let end = self.cuts.get(self.cuts.partition_point(|&cut| cut <= start))?;
        self.said.get(start..*end)
    }

    pub fn status(&self) -> &TaskStatus {
        self.ending.as_ref().map_or(&self.opening.status, |ending| &ending.status)
    }

    /// An end without an answer. What was said so far stays, since a stream has shown it.
    pub fn cut_short(&self, state: TaskState, reason: &str, at: SystemTime) -> Ending {
        let message = Message {
            message_id: format!("{}-end", self.opening.id),
            task_id: Some(self.opening.id.clone()),
            context_id: Some(self.opening.context_id.clone()),
            ..Message::new(Role::Agent, vec![Part::text(reason)])
        };
        let answers = (!self.said.is_empty()).then(|| self.said().into()).into_iter().collect();
        Ending { status: TaskStatus { message: Some(message), ..status(state, at) }, answers }
    }

    pub fn task(&self, shown: Shown) -> Task {
        let texts: Vec<&str> = match &self.ending {
            Some(ending) => ending.answers.iter().map(AsRef::as_ref).collect(),
            None => Some(self.said()).filter(|said| !said.is_empty()).into_iter().collect(),
        };
        let artifacts = || texts.iter().enumerate().map(|(index, text)| artifact(index, text)).collect();
        Task {
            id: self.opening.id.clone(),
            context_id: self.opening.context_id.clone(),
            status: self.status().clone(),
            artifacts: (shown.artifacts && !texts.is_empty()).then(artifacts),
            history: self.opening.history.as_ref().filter(|_| shown.history).cloned(),
            metadata: None,
        }
    }
}

/// Which parts of a task its caller wants.
#[derive(Clone, Copy)]
pub(super) struct Shown {
    pub history: bool,
    pub artifacts: bool,
}

impl Shown {
    pub const ALL: Self = Self { history: true, artifacts: true };

    /// A task has one message, so a length only says whether to show it.
    pub fn with_history_length(length: Option<i32>) -> Result<Self, a2a::A2AError> {
        match length {
            Some(..0) => Err(a2a::A2AError::invalid_params("historyLength must not be negative")),
            _ => Ok(Self { history: length != Some(0), ..Self::ALL }),
        }
    }
}

pub(super) fn status(state: TaskState, at: SystemTime) -> TaskStatus {
    // Some clients' clocks end at microseconds, and they send timestamps back as filters.
    let spare = at.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.subsec_nanos() % 1000);
    let at = at - std::time::Duration::from_nanos(spare.into());
    TaskStatus { state, message: None, timestamp: Some(at.into()) }
}

pub(super) fn artifact(index: usize, text: &str) -> Artifact {
    Artifact {
        artifact_id: format!("answer-{}", index + 1),
        name: None,
        description: None,
        parts: vec![Part::text(text)],
        metadata: None,
        extensions: None,
    }
}
