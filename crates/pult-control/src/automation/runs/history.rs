//! A step as it is stored.

use pult_api::automation::run::{Step, StepRequest, StepStatus};
use pult_api::time::Time;
use pult_store::history::HistoryRow;
use pult_store::{Reader, Transaction};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::tries::Try;
use super::{Run, brief};
use crate::error::Result;
use crate::model::Typed;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(skip)]
    pub number: u64,
    pub step: Step,
    /// One for each of an activity's machines, until it has ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tries: Vec<Try>,
    /// Of all of an activity's results so far.
    #[serde(default)]
    pub result_bytes: usize,
}

impl Entry {
    pub fn new(number: u64, asked: &StepRequest) -> Self {
        let step = Step {
            key: asked.key.clone(),
            name: asked.name.clone(),
            kind: asked.work.kind(),
            fingerprint: asked.fingerprint.clone(),
            after: asked.after.clone(),
            started_at: Some(Time::now()),
            ..Step::default()
        };
        Self { number, step, tries: Vec::new(), result_bytes: 0 }
    }

    pub fn parse(row: &HistoryRow) -> Result<Self> {
        Ok(Self { number: row.position, ..pult_api::json::read(&row.document)? })
    }

    pub async fn find(reader: &mut Reader, run: &Typed<Run>, key: &str) -> Result<Option<Self>> {
        reader.step(&run.private.uid, key).await?.as_ref().map(Self::parse).transpose()
    }

    /// Gives its size.
    pub async fn save(&self, tx: &mut Transaction, run: &Typed<Run>) -> Result<usize> {
        let row = HistoryRow { position: self.number, document: serde_json::to_string(self)? };
        tx.put_step(&run.private.uid, &self.step.key, &row, !self.step.status.has_ended()).await?;
        Ok(row.document.len())
    }

    /// Of its units.
    pub fn holder(&self, run: &Typed<Run>) -> String {
        format!("{}-{}", run.private.uid, self.number)
    }

    pub fn end(&mut self, status: StepStatus) {
        (self.step.status, self.step.ended_at) = (status, Some(Time::now()));
        self.tries.clear();
    }

    pub fn settle(&mut self, verdict: Verdict) {
        self.end(if verdict.is_ok() { StepStatus::Succeeded } else { StepStatus::Failed });
        match verdict {
            Ok(result) => self.step.result = result,
            Err(error) => self.step.error = Some(brief(&error)),
        }
    }
}

/// A step's result, or why it failed.
pub type Verdict = std::result::Result<Value, String>;
