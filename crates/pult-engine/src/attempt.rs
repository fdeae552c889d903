//! What a step is given, and how it ends.

use std::sync::{Arc, OnceLock};

use pult_api::operation::Failure;
use pult_store::{Address, Reader, Store, Transaction};
use serde::Deserialize;

use crate::faults::has_fault_after;
use crate::journal::Task;
use crate::{Journal, parse, save};

pub type StepResult<T = ()> = Result<T, StepError>;

#[derive(Clone, Debug)]
pub enum StepError {
    /// Trying again may help.
    Retry(Failure),
    Fail(Failure),
    /// This worker cannot do the step, and another may. It does not count as a try.
    Elsewhere,
}

impl StepError {
    pub fn retry(code: &str, message: impl Into<String>) -> Self {
        Self::Retry(Failure::new(code, message))
    }

    pub fn fail(code: &str, message: impl Into<String>) -> Self {
        Self::Fail(Failure::new(code, message))
    }
}

impl From<pult_store::Error> for StepError {
    fn from(error: pult_store::Error) -> Self {
        Self::retry("store_unavailable", error.to_string())
    }
}

/// One try at one step or undo.
pub struct Attempt<App> {
    pub app: Arc<App>,
    pub(crate) hold: Hold,
    /// The journal as [`Attempt::finish`] has committed it.
    pub(crate) finished: Arc<OnceLock<Journal>>,
}

/// A worker's right to do one task of one operation.
#[derive(Clone)]
pub(crate) struct Hold {
    pub store: Store,
    pub journal: Arc<Journal>,
    pub fence: i64,
}

pub(crate) enum Standing {
    Held(Journal),
    /// The operation is still ours, but was cancelled or completed from outside.
    Moved(Journal),
    Lost,
}

impl Hold {
    pub fn task(&self) -> Option<Task> {
        self.journal.task()
    }

    pub async fn standing(&self, reader: &mut Reader) -> pult_store::Result<Standing> {
        let Some(row) = reader.operation(&self.journal.id).await?.filter(|row| row.fence == self.fence)
        else {
            return Ok(Standing::Lost);
        };
        let journal = parse(&row)?;
        Ok(if journal.task() == self.task() { Standing::Held(journal) } else { Standing::Moved(journal) })
    }

    async fn write(&self) -> StepResult<(Transaction, Journal)> {
        let mut tx = self.store.write_after_others().await?;
        let journal = self.held(&mut tx).await?;
        Ok((tx, journal))
    }

    async fn held(&self, reader: &mut Reader) -> StepResult<Journal> {
        match self.standing(reader).await? {
            Standing::Held(journal) => Ok(journal),
            Standing::Moved(_) | Standing::Lost => {
                Err(StepError::retry("overtaken", "the operation has moved on"))
            }
        }
    }

    pub async fn report(&self, detail: String) -> StepResult {
        let (mut tx, mut journal) = self.write().await?;
        journal.report(detail);
        save(&mut tx, &journal).await?;
        Ok(tx.commit().await?)
    }
}

impl<App> Attempt<App> {
    pub fn operation_id(&self) -> &str {
        &self.hold.journal.id
    }

    pub fn resource(&self) -> &Address {
        &self.hold.journal.request.resource
    }

    pub fn is_withdrawal(&self) -> bool {
        self.hold.journal.request.is_withdrawal
    }

    pub fn input<'a, T: Deserialize<'a>>(&'a self) -> StepResult<T> {
        T::deserialize(&self.hold.journal.request.input)
            .map_err(|error| StepError::fail("unreadable_input", error.to_string()))
    }

    /// A write transaction, but only while this is still what the operation should be doing. So
    /// nothing that a step writes lands after a cancel, or after another worker has taken over.
    pub async fn write(&self) -> StepResult<Transaction> {
        Ok(self.hold.write().await?.0)
    }

    /// Commits the step's last transaction together with its success, which saves a commit.
    /// The next step may start at once, so nothing may follow this.
    pub async fn finish(self, mut tx: Transaction) -> StepResult {
        if has_fault_after(&self.hold.journal) {
            return Ok(tx.commit().await?);
        }
        let mut journal = self.hold.held(&mut tx).await?;
        journal.succeed();
        save(&mut tx, &journal).await?;
        tx.commit().await?;
        let _ = self.finished.set(journal);
        Ok(())
    }

    /// Tells those who follow the operation what the step is waiting for.
    pub async fn report(&self, detail: impl Into<String>) -> StepResult {
        self.hold.report(detail.into()).await
    }
}
