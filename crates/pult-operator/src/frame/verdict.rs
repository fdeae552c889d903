//! How a pass over a resource ends.

use std::time::Duration;

pub type Verdict = Result<Ready, NotReady>;

#[derive(Debug)]
pub struct Ready {
    pub reason: &'static str,
    pub message: String,
    /// When to look again, if before the next resync.
    pub recheck: Option<Duration>,
}

impl Ready {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), recheck: None }
    }
}

/// A message must read the same while the cause is the same, or each pass would write it.
#[derive(Debug)]
pub struct NotReady {
    pub reason: &'static str,
    pub message: String,
    pub(super) outlook: Outlook,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outlook {
    Waiting,
    Failed,
    Stalled,
}

impl NotReady {
    /// Things are under way. It is looked at again within seconds.
    pub fn waiting(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), outlook: Outlook::Waiting }
    }

    /// It is tried again, less and less often.
    pub fn failed(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), outlook: Outlook::Failed }
    }

    /// Only a person can help. It also sets the condition `Stalled`, at which Flux stops waiting.
    pub fn stalled(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), outlook: Outlook::Stalled }
    }
}

impl From<pult_kube::Error> for NotReady {
    fn from(error: pult_kube::Error) -> Self {
        let reason = if error.is_passing() { "ClusterUnavailable" } else { "ClusterRefused" };
        Self::failed(reason, error.to_string())
    }
}

impl From<pult_client::Error> for NotReady {
    fn from(error: pult_client::Error) -> Self {
        match error.problem() {
            Some(problem) if problem.status < 500 => Self::failed("PlatformRefused", error.to_string()),
            _ => Self::waiting("PlatformUnavailable", error.to_string()),
        }
    }
}
