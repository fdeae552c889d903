//! Takes operations whose turn has come, and drives each to its end.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt as _;
use parking_lot::Mutex;
use pult_api::operation::OperationState;
use pult_api::secret::random_id;
use pult_api::time::Time;
use pult_store::{Reader, Result, Store, Transaction, Wake};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::attempt::{Hold, Standing};
use crate::journal::Task;
use crate::program::{MAX_TRIES, backoff};
use crate::{Attempt, Journal, Program, StepError, StepResult, TemporalSettings, inject_fault, parse, save};

/// With the store's one-second backstop, a dead worker's operations resume within 7 s.
pub(crate) const LEASE: Duration = Duration::from_secs(6);
const RENEWAL: Duration = Duration::from_secs(2);
const BATCH: usize = 256;
pub(crate) const STORE_PAUSE: Duration = Duration::from_millis(500);
/// How long a worker leaves an operation that it cannot run to the others.
const DEFERENCE: Duration = Duration::from_secs(1);
/// Most steps have ended by then, and so cost no look at their journal.
const FIRST_LOOK: Duration = Duration::from_millis(250);
/// The holder of a lease that nobody renews, where the journal already counts the next worker's try.
pub(crate) const BEGUN: &str = "begun";

pub(crate) const UNKNOWN_PROGRAM: &str =
    "this version cannot run the operation, and leaves it for a newer one";

pub struct Worker<App> {
    id: String,
    pub(crate) store: Store,
    app: Arc<App>,
    pub(crate) programs: Vec<Program<App>>,
    /// Whatever holds a lease runs here.
    running: TaskTracker,
    halt: CancellationToken,
    /// The operations that this worker leaves to the others, and until when.
    declined: Mutex<HashMap<String, Instant>>,
}

/// How a try has left the worker's hold.
#[derive(PartialEq, Eq)]
pub(crate) enum Tried {
    Held,
    Lost,
    /// The worker still has the lease, and must pass it on.
    Declined,
}

/// Which operations a worker takes without being told to.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    All,
    /// Withdrawals and undos that were accepted at least this long ago.
    #[cfg(feature = "temporal")]
    Urgent(Duration),
}

impl Scope {
    async fn ready(self, reader: &mut Reader, limit: usize) -> Result<Vec<String>> {
        match self {
            Self::All => reader.ready_operations(Time::now(), limit).await,
            #[cfg(feature = "temporal")]
            Self::Urgent(age) => reader.urgent_operations(Time::now(), Time::now() - age, limit).await,
        }
    }
}

impl<App: Send + Sync + 'static> Worker<App> {
    pub fn new(store: Store, app: Arc<App>, programs: Vec<Program<App>>) -> Self {
        let (running, halt) = (TaskTracker::new(), CancellationToken::new());
        Self { id: random_id("worker"), store, app, programs, running, halt, declined: Mutex::default() }
    }

    /// Works until `stop`, then drops the running steps and hands their operations back.
    pub async fn run(self, temporal: Option<TemporalSettings>, stop: CancellationToken) {
        let worker = Arc::new(self);
        let halt = worker.halt.clone().drop_guard();
        let work = async {
            match temporal {
                None => worker.dispatch(|| Scope::All).await,
                #[cfg(feature = "temporal")]
                Some(settings) => crate::temporal::work(&worker, settings).await,
                #[cfg(not(feature = "temporal"))]
                Some(_) => tracing::error!("this pult was built without Temporal"),
            }
        };
        stop.run_until_cancelled(work).await;
        drop(halt);
        worker.running.close();
        worker.running.wait().await;
        if let Err(error) = worker.move_leases(Time::now()).await {
            tracing::warn!("open operations will resume only when their leases end: {error}");
        }
    }

    /// Runs `work` until it ends or the worker stops. Meanwhile the worker's leases are renewed.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        self.running.spawn(self.halt.clone().run_until_cancelled_owned(work))
    }

    pub(crate) async fn dispatch(self: &Arc<Self>, scope: impl Fn() -> Scope) {
        let mut wakes = self.store.subscribe();
        let mut renewed = Instant::now();
        loop {
            if renewed.elapsed() >= RENEWAL
                && (self.running.is_empty() || self.move_leases(Time::now() + LEASE).await.is_ok())
            {
                renewed = Instant::now();
            }
            let claimed = self.claim(scope()).await.unwrap_or_else(|error| {
                tracing::error!("cannot take operations: {error}");
                Vec::new()
            });
            let more = claimed.len() == BATCH;
            for hold in claimed {
                self.spawn(Arc::clone(self).drive(hold));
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

    async fn claim(self: &Arc<Self>, scope: Scope) -> Result<Vec<Hold>> {
        // Most wakes find nothing, and should not stand in the writers' queue to learn that.
        let first = |mut reader: Reader| async move { self.candidates(&mut reader, scope, 1).await };
        if self.store.glance(first).await?.is_empty() {
            return Ok(Vec::new());
        }
        let mut tx = self.store.write().await?;
        let mut claimed = Vec::new();
        for id in self.candidates(&mut tx, scope, BATCH).await? {
            let row = tx.operation(&id).await?;
            match row.and_then(|row| parse(&row).ok()).filter(|journal| self.program(journal).is_some()) {
                Some(journal) => claimed.push(self.take(&mut tx, journal).await?),
                None => {
                    tracing::warn!(operation = id, "{UNKNOWN_PROGRAM}");
                    self.declined.lock().insert(id, Instant::now() + LEASE);
                }
            }
        }
        self.commit_taking(tx, &claimed).await?;
        Ok(claimed)
    }

    async fn candidates(&self, reader: &mut Reader, scope: Scope, limit: usize) -> Result<Vec<String>> {
        let skipped = {
            let mut declined = self.declined.lock();
            declined.retain(|_, until| *until > Instant::now());
            declined.len()
        };
        let ready = scope.ready(reader, limit + skipped).await?;
        let declined = self.declined.lock();
        Ok(ready.into_iter().filter(|id| !declined.contains_key(id)).take(limit).collect())
    }

    /// Takes the lease, and notes that a try starts.
    pub(crate) async fn take(&self, tx: &mut Transaction, mut journal: Journal) -> Result<Hold> {
        let until = Time::now() + LEASE;
        let fence = if journal.state == OperationState::Queued {
            journal.begin();
            tx.start_operation(&journal.id, &serde_json::to_string(&journal)?, &self.id, until).await?
        } else {
            if !has_begun(tx, &journal).await? {
                journal.begin();
                save(tx, &journal).await?;
            }
            tx.lease_operation(&journal.id, &self.id, until).await?
        };
        Ok(Hold { store: self.store.clone(), journal: Arc::new(journal), fence })
    }

    /// A commit that fails may still have landed, and its leases would be renewed with no step behind them.
    pub(crate) async fn commit_taking(self: &Arc<Self>, tx: Transaction, taken: &[Hold]) -> Result<()> {
        tx.commit().await.inspect_err(|_| {
            let (worker, taken) = (Arc::clone(self), taken.to_vec());
            self.spawn(async move {
                for hold in &taken {
                    worker.pass_on(hold, Duration::ZERO).await;
                }
            });
        })
    }

    /// Gives up the lease, which then lasts for `length`. It tries until the store answers.
    pub(crate) async fn pass_on(&self, hold: &Hold, length: Duration) {
        let pass = || async {
            let mut tx = self.store.write().await?;
            tx.pass_lease(&hold.journal.id, (&self.id, hold.fence), BEGUN, Time::now() + length).await?;
            tx.commit().await
        };
        while let Err(error) = pass().await {
            tracing::error!(operation = hold.journal.id, "cannot give up a lease: {error}");
            sleep(STORE_PAUSE).await;
        }
    }

    pub(crate) fn program(&self, journal: &Journal) -> Option<&Program<App>> {
        self.programs
            .iter()
            .find(|program| program.name == journal.program && program.version == journal.version)
    }

    async fn drive(self: Arc<Self>, mut hold: Hold) {
        while hold.task().is_some() {
            match self.advance(&mut hold).await {
                Tried::Held => {}
                Tried::Lost => return,
                Tried::Declined => {
                    self.declined.lock().insert(hold.journal.id.clone(), Instant::now() + DEFERENCE);
                    return self.pass_on(&hold, Duration::ZERO).await;
                }
            }
        }
    }

    /// Makes one try at the current task.
    pub(crate) async fn advance(&self, hold: &mut Hold) -> Tried {
        let finished = Arc::new(OnceLock::<Journal>::new());
        let next = tokio::select! {
            // A step that stores its own success would otherwise race with the wake of that commit.
            biased;
            // The step's future is gone by the time that any other outcome is stored.
            outcome = self.attempt(hold, Arc::clone(&finished)) => match (finished.get(), outcome) {
                (Some(journal), _) => Some(journal.clone()),
                (None, Err(StepError::Elsewhere)) => return Tried::Declined,
                (None, outcome) => self.record(hold, outcome).await,
            },
            next = interruption(hold) => next,
        };
        let Some(journal) = next else { return Tried::Lost };
        if journal.state.has_ended() {
            log_end(&journal);
        }
        hold.journal = Arc::new(journal);
        Tried::Held
    }

    async fn attempt(&self, hold: &Hold, finished: Arc<OnceLock<Journal>>) -> StepResult {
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
        let step = action(Attempt { app: Arc::clone(&self.app), hold: hold.clone(), finished });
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
            Err(StepError::Elsewhere) => {}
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

/// Whether the last worker passed the operation on with a try already counted.
pub(crate) async fn has_begun(reader: &mut Reader, journal: &Journal) -> Result<bool> {
    Ok(journal.state != OperationState::Queued
        && reader.lease_in_turn(&journal.id).await?.is_some_and(|lease| lease.holder == BEGUN))
}

fn log_end(Journal { id, request, state, error, .. }: &Journal) {
    let (what, resource) = (&request.type_name, &request.resource);
    match error {
        None => tracing::debug!(operation = id, "{what} of {resource} succeeded"),
        Some(error) => tracing::warn!(operation = id, ?state, "{what} of {resource}: {}", error.message),
    }
}

/// Applies a change unless the operation has moved on, and returns the journal if it is still ours.
async fn transition(hold: &Hold, change: impl Fn(&mut Journal)) -> Result<Option<Journal>> {
    let mut tx = hold.store.write_after_others().await?;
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
    // Only a change from just before the subscription waits this long, and the fence holds meanwhile.
    let _ = timeout(FIRST_LOOK, wakes.wait(|wake| *wake == wanted)).await;
    loop {
        match hold.store.glance(|mut reader| async move { hold.standing(&mut reader).await }).await {
            Ok(Standing::Moved(journal)) => return Some(journal),
            Ok(Standing::Lost) => return None,
            Ok(Standing::Held(_)) | Err(_) => wakes.wait(|wake| *wake == wanted).await,
        }
    }
}
