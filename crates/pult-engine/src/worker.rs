//! Takes operations whose turn has come, and drives each to its end.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt as _;
use pult_api::secret::random_id;
use pult_api::time::Time;
use pult_store::{Result, Store, Wake};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::attempt::{Hold, Standing};
use crate::journal::Task;
use crate::program::{MAX_TRIES, backoff};
use crate::{Attempt, Journal, Program, StepError, StepResult, inject_fault, parse, save};

/// With the store's one-second backstop, a dead worker's operations resume within 7 s.
const LEASE: Duration = Duration::from_secs(6);
const RENEWAL: Duration = Duration::from_secs(2);
const BATCH: usize = 256;
const STORE_PAUSE: Duration = Duration::from_millis(500);

pub struct Worker<App> {
    id: String,
    store: Store,
    app: Arc<App>,
    programs: Vec<Program<App>>,
}

impl<App: Send + Sync + 'static> Worker<App> {
    pub fn new(store: Store, app: Arc<App>, programs: Vec<Program<App>>) -> Self {
        Self { id: random_id("worker"), store, app, programs }
    }

    /// Works until `stop`, then drops the running steps and hands their operations back.
    pub async fn run(self, stop: CancellationToken) {
        let worker = Arc::new(self);
        let mut running = JoinSet::new();
        stop.run_until_cancelled(Arc::clone(&worker).dispatch(&mut running)).await;
        running.shutdown().await;
        if let Err(error) = worker.move_leases(Time::default()).await {
            tracing::warn!("open operations will resume only when their leases end: {error}");
        }
    }

    async fn dispatch(self: Arc<Self>, running: &mut JoinSet<()>) {
        let mut wakes = self.store.subscribe();
        let mut renewed = Instant::now();
        loop {
            while running.try_join_next().is_some() {}
            if renewed.elapsed() >= RENEWAL
                && (running.is_empty() || self.move_leases(Time::now() + LEASE).await.is_ok())
            {
                renewed = Instant::now();
            }
            let claimed = self.claim().await.unwrap_or_else(|error| {
                tracing::error!("cannot take operations: {error}");
                Vec::new()
            });
            let more = claimed.len() == BATCH;
            for hold in claimed {
                running.spawn(Arc::clone(&self).drive(hold));
            }
            if !more {
                wakes.wait(|wake| *wake == Wake::Queue).await;
            }
        }
    }

    async fn move_leases(&self, until: Time) -> Result<()> {
        let mut tx = self.store.write().await?;
        tx.move_leases(&self.id, until).await?;
        tx.commit().await
    }

    async fn claim(&self) -> Result<Vec<Hold>> {
        // Most wakes find nothing, and should not stand in the writers' queue to learn that.
        if self.store.read().await?.ready_operations(Time::now(), 1).await?.is_empty() {
            return Ok(Vec::new());
        }
        let mut tx = self.store.write().await?;
        let mut claimed = Vec::new();
        for id in tx.ready_operations(Time::now(), BATCH).await? {
            let row = tx.operation(&id).await?;
            let journal =
                row.and_then(|row| parse(&row).ok()).filter(|journal| self.program(journal).is_some());
            let Some(mut journal) = journal else {
                // A lease that nobody renews takes it out of the way for a while.
                tracing::warn!(
                    operation = id,
                    "this version cannot run the operation, and leaves it for a newer one"
                );
                tx.lease_operation(&id, "", Time::now() + LEASE).await?;
                continue;
            };
            let fence = tx.lease_operation(&id, &self.id, Time::now() + LEASE).await?;
            journal.begin();
            save(&mut tx, &journal).await?;
            claimed.push(Hold { store: self.store.clone(), journal: Arc::new(journal), fence });
        }
        tx.commit().await?;
        Ok(claimed)
    }

    fn program(&self, journal: &Journal) -> Option<&Program<App>> {
        self.programs
            .iter()
            .find(|program| program.name == journal.program && program.version == journal.version)
    }

    async fn drive(self: Arc<Self>, mut hold: Hold) {
        while hold.task().is_some() {
            let next = tokio::select! {
                // The step's future is gone by the time that its outcome is stored.
                outcome = self.attempt(&hold) => self.record(&hold, outcome).await,
                next = interruption(&hold) => next,
            };
            let Some(journal) = next else { return };
            hold.journal = Arc::new(journal);
        }
        let Journal { id, request, state, error, .. } = &*hold.journal;
        match error {
            None => {
                tracing::debug!(operation = id, "{} of {} succeeded", request.type_name, request.resource)
            }
            Some(error) => tracing::warn!(
                operation = id,
                ?state,
                "{} of {}: {}",
                request.type_name,
                request.resource,
                error.message
            ),
        }
    }

    async fn attempt(&self, hold: &Hold) -> StepResult {
        if hold.journal.failures() > 0 {
            sleep(backoff(hold.journal.failures())).await;
            transition(hold, Journal::begin).await?;
        }
        let action = self.program(&hold.journal).zip(hold.task()).and_then(|(program, task)| match task {
            Task::Run(index) => Some(&program.steps.get(index)?.run),
            Task::Undo(index) => program.steps.get(index)?.undo.as_ref(),
        });
        let Some(action) = action else { return Ok(()) };
        inject_fault(&hold.store, &hold.journal, "before").await?;
        let step = action(Attempt { app: Arc::clone(&self.app), hold: hold.clone() });
        AssertUnwindSafe(step)
            .catch_unwind()
            .await
            .unwrap_or_else(|_| Err(StepError::retry("internal", "the step crashed; see the log")))?;
        inject_fault(&hold.store, &hold.journal, "after").await
    }

    /// Stores the outcome, for as long as that takes. `None` means that the operation is no longer ours.
    async fn record(&self, hold: &Hold, outcome: StepResult) -> Option<Journal> {
        let apply = |journal: &mut Journal| match outcome.clone() {
            Ok(()) => journal.succeed(),
            Err(StepError::Retry(failure))
                if journal.is_irrevocable() || journal.failures() + 1 < MAX_TRIES =>
            {
                journal.retry(failure)
            }
            Err(StepError::Retry(failure) | StepError::Fail(failure)) => journal.fail(failure),
        };
        loop {
            match transition(hold, apply).await {
                Ok(journal) => return journal,
                Err(error) => tracing::error!(operation = hold.journal.id, "cannot record a step: {error}"),
            }
            sleep(STORE_PAUSE).await;
        }
    }
}

/// Applies a change unless the operation has moved on, and returns the journal if it is still ours.
async fn transition(hold: &Hold, change: impl Fn(&mut Journal)) -> Result<Option<Journal>> {
    let mut tx = hold.store.write().await?;
    match hold.standing(&mut tx).await? {
        Standing::Lost => Ok(None),
        Standing::Moved(journal) => Ok(Some(journal)),
        Standing::Held(mut journal) => {
            change(&mut journal);
            save(&mut tx, &journal).await?;
            tx.commit().await?;
            Ok(Some(journal))
        }
    }
}

/// Returns when the task is no longer what the operation needs.
async fn interruption(hold: &Hold) -> Option<Journal> {
    let mut wakes = hold.store.subscribe();
    let wanted = Wake::Operation(hold.journal.id.clone());
    loop {
        match async { hold.standing(&mut hold.store.read().await?).await }.await {
            Ok(Standing::Moved(journal)) => return Some(journal),
            Ok(Standing::Lost) => return None,
            Ok(Standing::Held(_)) | Err(_) => wakes.wait(|wake| *wake == wanted).await,
        }
    }
}
