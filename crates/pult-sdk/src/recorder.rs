//! The recording pass: the pipeline function runs, its steps are noted, and none is done.

use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;
use pult_api::automation::plan::PlannedStep;
use pult_api::automation::run::MOST_STEPS;
use serde_json::Value;
use tokio::sync::Notify;

use crate::{Activity, Result};

/// An activity's function, with JSON for its argument and its result.
pub type Function = Box<dyn FnOnce(Activity, Value) -> LocalBoxFuture<'static, Result<Value>> + Send>;

#[derive(Default)]
pub struct Recorder {
    pub steps: Mutex<Vec<PlannedStep>>,
    /// On a machine, the pass is a search for this function.
    pub wanted: Option<String>,
    pub found: Mutex<Option<Function>>,
    /// The pass has its function, or more steps than a run may have.
    pub is_over: Notify,
}

impl Recorder {
    pub fn offer(&self, name: &str, function: impl FnOnce() -> Function) {
        if self.wanted.as_deref() == Some(name) {
            self.found.lock().get_or_insert_with(function);
            self.is_over.notify_one();
        }
    }

    pub fn is_full(&self) -> bool {
        self.steps.lock().len() as u64 > MOST_STEPS
    }

    pub async fn pass_step(&self) {
        if self.is_full() || self.found.lock().is_some() {
            self.is_over.notify_one();
            return std::future::pending().await;
        }
        // So the branches of a `join!` begin before any ends, and the plan shows them side by side.
        if self.wanted.is_none() {
            tokio::task::yield_now().await;
        }
    }
}
