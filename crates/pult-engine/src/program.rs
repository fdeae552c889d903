//! What an operation runs.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::{Attempt, StepResult};

pub(crate) type Action<App> = Arc<dyn Fn(Attempt<App>) -> BoxFuture<'static, StepResult> + Send + Sync>;

/// Stored operations name a program and its version. To change a released program's steps, add a
/// new version and keep the old one for the operations that are still open.
pub struct Program<App> {
    pub name: &'static str,
    pub version: u32,
    pub steps: Vec<Step<App>>,
}

/// A step may run twice, and may be dropped at any `.await`. So may its undo, which must also cope
/// with a step that got part of the way or never started.
pub struct Step<App> {
    pub(crate) name: &'static str,
    pub(crate) run: Action<App>,
    pub(crate) undo: Option<Action<App>>,
    pub(crate) is_point_of_no_return: bool,
}

/// How often a step or an undo is tried, unless the operation is irrevocable and so must go on.
pub(crate) const MAX_TRIES: u32 = 7;

/// The pause after the given number of failed tries: 50 ms, doubling up to 10 s.
pub(crate) fn backoff(failures: u32) -> Duration {
    (Duration::from_millis(25) * 2u32.pow(failures.min(10))).min(Duration::from_secs(10))
}

fn action<App, F>(function: fn(Attempt<App>) -> F) -> Action<App>
where
    App: 'static,
    F: Future<Output = StepResult> + Send + 'static,
{
    Arc::new(move |attempt| Box::pin(function(attempt)))
}

impl<App: 'static> Step<App> {
    pub fn new<F>(name: &'static str, run: fn(Attempt<App>) -> F) -> Self
    where
        F: Future<Output = StepResult> + Send + 'static,
    {
        Self { name, run: action(run), undo: None, is_point_of_no_return: false }
    }

    #[must_use]
    pub fn undone_by<F>(self, undo: fn(Attempt<App>) -> F) -> Self
    where
        F: Future<Output = StepResult> + Send + 'static,
    {
        Self { undo: Some(action(undo)), ..self }
    }

    /// Once this step has succeeded, the operation is never cancelled or undone.
    #[must_use]
    pub fn point_of_no_return(self) -> Self {
        Self { is_point_of_no_return: true, ..self }
    }
}
