//! An activity sees one task of an operation through: it runs the task, or waits for whoever does.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use pult_api::time::Time;
use pult_store::{Lease, Reader, Wake};
use temporalio_common::ActivityDefinition;
use temporalio_sdk::activities::{
    ActivityContext, ActivityDefinitions, ActivityError, ActivityImplementer, ExecutableActivity,
};
use temporalio_sdk::{ApplicationFailure, WorkerOptions};
use tokio::runtime::Handle;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::workflow::{Outcome, Turn, undo_name};
use super::{OFFERED, patience};
use crate::journal::Task;
use crate::worker::{BEGUN, Tried, UNKNOWN_PROGRAM};
use crate::{Journal, Worker, load};

pub(super) const HEARTBEAT: Duration = Duration::from_secs(1);
const STOPPING: &str = "the worker is stopping";

/// An error is a fixed text, which goes into the history. Temporal tries again, on any worker.
type Followed = Result<Option<Outcome>, &'static str>;

/// The worker with its type erased, since the SDK's activities are not generic.
pub(super) struct Follower(Box<dyn Fn(Turn) -> AbortOnDropHandle<Followed> + Send + Sync>);

impl ActivityImplementer for Follower {
    fn register_all(self: Arc<Self>, _: &mut ActivityDefinitions) {}
}

thread_local! {
    /// The SDK takes an activity's name from a function without arguments, and steps are named at run time.
    static NAME_TO_REGISTER: RefCell<String> = const { RefCell::new(String::new()) };
}

pub(super) fn register<App: Send + Sync + 'static>(
    options: &mut WorkerOptions,
    worker: &Arc<Worker<App>>,
    home: &Handle,
) {
    let (following, home) = (Arc::clone(worker), home.clone());
    let follower = Arc::new(Follower(Box::new(move |turn| {
        AbortOnDropHandle::new(home.spawn(follow(Arc::clone(&following), turn)))
    })));
    for step in worker.programs.iter().flat_map(|program| &program.steps) {
        for name in [step.name.to_owned(), undo_name(step.name)] {
            NAME_TO_REGISTER.set(name);
            options.register_activity::<Turn>(Arc::clone(&follower));
        }
    }
}

impl ExecutableActivity for Turn {
    type Implementer = Follower;
    const REQUIRES_INSTANCE: bool = true;

    fn definition() -> Self {
        Self {
            name: NAME_TO_REGISTER.with_borrow(Clone::clone),
            operation: String::new(),
            task: Task::Run(0),
        }
    }

    fn execute(
        follower: Option<Arc<Follower>>,
        context: ActivityContext,
        turn: Self,
    ) -> BoxFuture<'static, Result<<Self as ActivityDefinition>::Output, ActivityError>> {
        let failure = |text: &'static str| ActivityError::application(ApplicationFailure::new(text));
        Box::pin(async move {
            let mut following = follower.ok_or_else(|| failure("the activity has no worker"))?.0(turn);
            loop {
                tokio::select! {
                    followed = &mut following => return followed.unwrap_or(Err(STOPPING)).map_err(failure),
                    () = context.cancelled() => return Err(ActivityError::cancelled()),
                    () = sleep(HEARTBEAT) => context.record_heartbeat(()).await?,
                }
            }
        })
    }
}

enum Sight {
    Over(Option<Outcome>),
    /// Another worker runs the task, or an earlier operation on the resource is open.
    Busy,
    Free(Box<Journal>),
}

async fn look(reader: &mut Reader, id: &str, task: Task) -> pult_store::Result<Sight> {
    let Some(journal) = load(reader, id).await? else { return Ok(Sight::Over(None)) };
    if journal.task() != Some(task) {
        return Ok(Sight::Over(Some(Outcome::after(&journal, task))));
    }
    let is_free =
        |lease: Lease| [OFFERED, BEGUN].contains(&lease.holder.as_str()) || lease.until <= Time::now();
    Ok(if reader.lease_in_turn(id).await?.is_some_and(is_free) {
        Sight::Free(Box::new(journal))
    } else {
        Sight::Busy
    })
}

async fn follow<App: Send + Sync + 'static>(worker: Arc<Worker<App>>, turn: Turn) -> Followed {
    let Turn { operation: id, task, .. } = turn;
    let store_failure = |error: pult_store::Error| {
        tracing::error!(operation = id, "cannot take a step: {error}");
        "the store failed"
    };
    let mut wakes = worker.store.subscribe();
    let wanted = Wake::Operation(id.clone());
    loop {
        let sight = async { look(&mut worker.store.read().await?, &id, task).await };
        match sight.await.map_err(store_failure)? {
            Sight::Over(outcome) => return Ok(outcome),
            Sight::Busy => wakes.wait(|wake| *wake == wanted).await,
            Sight::Free(journal) if worker.program(&journal).is_none() => return Err(UNKNOWN_PROGRAM),
            Sight::Free(_) => {
                // In a task of the worker's, so that nothing that happens to Temporal interrupts the step.
                let running = worker.spawn(run(Arc::clone(&worker), id.clone(), task));
                if running.await.ok().flatten().ok_or(STOPPING)?.map_err(store_failure)? == Tried::Declined {
                    return Err("another worker must run this step");
                }
            }
        }
    }
}

/// Tries the task until the journal moves on, and then leaves the operation to the next activity.
async fn run<App: Send + Sync + 'static>(
    worker: Arc<Worker<App>>,
    id: String,
    task: Task,
) -> pult_store::Result<Tried> {
    let mut tx = worker.store.write().await?;
    let Sight::Free(journal) = look(&mut tx, &id, task).await? else { return Ok(Tried::Lost) };
    let mut hold = worker.take(&mut tx, *journal).await?;
    worker.commit_taking(tx, std::slice::from_ref(&hold)).await?;
    let mut tried = Tried::Held;
    while tried == Tried::Held && hold.task() == Some(task) {
        tried = worker.advance(&mut hold).await;
    }
    if tried != Tried::Lost && hold.task().is_some() {
        worker.pass_on(&hold, patience(&hold.journal)).await;
    }
    Ok(tried)
}
