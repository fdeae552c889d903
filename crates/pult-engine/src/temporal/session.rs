//! One connection to Temporal after another.
//!
//! The SDK's worker is not `Send`, backs off for up to 10 s after an outage, and cannot shut down
//! while Temporal is away. So each session has a runtime of its own, which is dropped whole. Whatever
//! touches the store runs on the process's runtime, and a running step outlives the session.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use temporalio_client::Client;
use temporalio_common::worker::WorkerDeploymentOptions;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::runtime::{PollerBehavior, RuntimeOptions};
use temporalio_sdk::{Runtime, WorkerOptions};
use tokio::runtime::{Builder, Handle};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::connection::{check_namespace, connect};
use super::workflow::OperationWorkflow;
use super::{TemporalTrouble, activity, name_task_queue, outbox};
use crate::{TemporalSettings, Worker};

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
const CHECK_EVERY: Duration = Duration::from_secs(2);
/// Ample time for the SDK's own thread to work off what it was given.
const LINGER: Duration = Duration::from_secs(15);
/// A bulk execution's step waits for those of its items, so slots must not be scarce.
const SLOTS: usize = 10_000;
/// Each open poll of a frozen worker swallows a task until that times out.
const POLLERS: PollerBehavior = PollerBehavior::SimpleMaximum(1);

pub(super) async fn keep_connected<App: Send + Sync + 'static>(
    worker: &Arc<Worker<App>>,
    settings: &TemporalSettings,
    is_connected: &Arc<AtomicBool>,
) {
    let mut reported = None;
    loop {
        let session = Session {
            worker: Arc::clone(worker),
            settings: settings.clone(),
            is_connected: Arc::clone(is_connected),
            home: Handle::current(),
        };
        let trouble = session.run_apart().await;
        if is_connected.swap(false, Ordering::Relaxed) || reported.as_ref() != Some(&trouble) {
            tracing::warn!("operations other than withdrawals wait for Temporal: {trouble}");
            reported = Some(trouble);
        }
        sleep(RECONNECT_PAUSE).await;
    }
}

struct Session<App> {
    worker: Arc<Worker<App>>,
    settings: TemporalSettings,
    is_connected: Arc<AtomicBool>,
    /// The process's runtime.
    home: Handle,
}

impl<App: Send + Sync + 'static> Session<App> {
    /// Dropping the future ends the session.
    async fn run_apart(self) -> TemporalTrouble {
        let stop = CancellationToken::new();
        let _stop_on_drop = stop.clone().drop_guard();
        let thread = spawn_blocking(move || {
            let runtime = Builder::new_current_thread().enable_all().build().ok()?;
            let outcome = runtime.block_on(stop.run_until_cancelled(self.run()));
            runtime.shutdown_background();
            outcome?.err()
        });
        thread.await.ok().flatten().unwrap_or_else(sdk_failure)
    }

    async fn run(&self) -> Result<Infallible, TemporalTrouble> {
        let client = connect(&self.settings).await?;
        let store = self.worker.store.clone();
        let naming = self.home.spawn(async move { name_task_queue(&store).await });
        let queue = naming.await.map_err(|_| sdk_failure())?;
        let queue = queue.map_err(|error| TemporalTrouble::Other(error.to_string()))?;
        let (_runtime, mut poller) = self.poller(&client, &queue).ok_or_else(sdk_failure)?;
        let _lingering = linger(&poller).ok_or_else(sdk_failure)?;
        tracing::info!("Temporal runs the operations, on the task queue {queue}");
        self.is_connected.store(true, Ordering::Relaxed);
        let relay = outbox::relay(self.worker.store.clone(), client.clone(), queue);
        tokio::select! {
            _ = poller.run() => Err(sdk_failure()),
            _ = AbortOnDropHandle::new(self.home.spawn(relay)) => Err(sdk_failure()),
            trouble = watch(&client) => trouble,
        }
    }

    fn poller(&self, client: &Client, queue: &str) -> Option<(Runtime, temporalio_sdk::Worker)> {
        let slots = || FixedSizeSlotSupplier::new(SLOTS);
        let tuner = TunerHolder::builder()
            .workflow_task_slot_supplier(slots())
            .activity_task_slot_supplier(slots())
            .local_activity_task_slot_supplier(slots())
            .nexus_task_slot_supplier(slots())
            .build();
        let mut options = WorkerOptions::new(queue)
            .deployment_options(WorkerDeploymentOptions::from_build_id(env!("CARGO_PKG_VERSION").into()))
            // Histories are short, and a workflow in a dead worker's cache would wait for that worker.
            .max_cached_workflows(0)
            .tuner(tuner)
            .workflow_task_poller_behavior(POLLERS)
            .activity_task_poller_behavior(POLLERS)
            .max_heartbeat_throttle_interval(activity::HEARTBEAT)
            .build();
        options.register_workflow::<OperationWorkflow>().ok()?;
        activity::register(&mut options, &self.worker, &self.home);
        let runtime = RuntimeOptions::builder().heartbeat_interval(None).build().ok()?;
        let runtime = Runtime::from_current_tokio(runtime).ok()?;
        let poller = temporalio_sdk::Worker::new(&runtime, client.clone(), options).ok()?;
        Some((runtime, poller))
    }
}

/// Keeps the core of the SDK's worker until a while after the result is dropped, or until the process ends.
/// The core has a thread for workflows, which outlives the session's runtime, and panics if it has
/// an activation to hand over when the core is gone.
fn linger(poller: &temporalio_sdk::Worker) -> Option<mpsc::Sender<Infallible>> {
    let (core, (session, ended)) = (poller.shutdown_handle(), mpsc::channel());
    let keep = move || {
        let _ = ended.recv();
        std::thread::sleep(LINGER);
        drop(core);
    };
    std::thread::Builder::new().spawn(keep).ok().map(|_| session)
}

async fn watch(client: &Client) -> Result<Infallible, TemporalTrouble> {
    loop {
        sleep(CHECK_EVERY).await;
        check_namespace(client).await?;
    }
}

fn sdk_failure() -> TemporalTrouble {
    TemporalTrouble::Other("its SDK's worker has stopped".into())
}
