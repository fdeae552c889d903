//! Managed runs: the leading worker starts each one's binary, starts it again if it dies, and removes it.
//!
//! A run's history is all that it needs to go on, so no worker adopts what another has started. One that
//! begins to lead ends what it finds, and starts each open run anew with a token that fences the old.

mod home;
mod pod;
mod process;
mod roster;
mod tend;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pult_api::automation::run::RunMode;
use pult_store::{Address, Wake};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::pod::Pods;
use self::process::Processes;
pub use self::roster::await_gone;
use super::runs::{Run, open_runs};
use crate::AgentContainer;
use crate::auth::{Caller, Place, Right};
use crate::error::{Error, Result};
use crate::model::Kind as _;
use crate::plane::Plane;

const RETRY_PAUSE: Duration = Duration::from_secs(2);
const SWEEP_PAUSE: Duration = Duration::from_secs(60);
const NOT_ISOLATED: &str = "a managed run would run as the server's own user, so an admin of the \
    installation must both push its binary and start it; the server's --run-users or --run-server lifts this";

#[derive(Clone, Default)]
pub struct RunSettings {
    pub isolation: RunIsolation,
    /// Where a process gets its own folder.
    pub folder: PathBuf,
    /// How many may run at once.
    pub limit: usize,
    /// By which machines reach pult. The binary's own way in is of no use to them.
    pub public_url: String,
}

#[derive(Clone, Default)]
pub enum RunIsolation {
    /// A process of the server's own user.
    #[default]
    None,
    /// A process of a user and group that nothing else has meanwhile.
    Users(RangeInclusive<u32>),
    /// A pod beside the agents', which reaches the API at `server`.
    Pods { server: String, container: AgentContainer },
}

impl RunSettings {
    fn is_isolated(&self) -> bool {
        !matches!(self.isolation, RunIsolation::None)
    }
}

/// Code that could read the data folder is started only for those who may change everything anyway.
pub fn authorize(plane: &Plane, caller: &Caller) -> Result<()> {
    require_trust(plane, caller.has(Right::ChangeInstallation, Place::Installation))
}

/// Refuses what no admin of the installation stands behind, unless runs are kept from the data folder.
pub fn require_trust(plane: &Plane, is_trusted: bool) -> Result<()> {
    if is_trusted || plane.settings.runs.is_isolated() {
        return Ok(());
    }
    Err(Error::forbidden(NOT_ISOLATED))
}

/// How a start of the binary has ended.
struct Exit {
    words: String,
    /// The binary cannot be run, so another start would end alike.
    is_refusal: bool,
}

/// What runs the binaries.
enum Runtime {
    Processes(Processes),
    Pods(Box<Pods>),
}

struct Keeper {
    plane: Arc<Plane>,
    runtime: Runtime,
    places: Semaphore,
}

/// For each run: what tells its task that the run is no longer open, and the task.
type Tasks = HashMap<Address, (CancellationToken, AbortOnDropHandle<()>)>;

pub async fn keep(plane: &Arc<Plane>) {
    let runtime = Pods::of(&plane.settings).map_or_else(
        || Runtime::Processes(Processes::of(&plane.settings)),
        |pods| Runtime::Pods(pods.into()),
    );
    let places = Semaphore::new(plane.settings.runs.limit);
    let keeper = Arc::new(Keeper { plane: Arc::clone(plane), runtime, places });
    if let Runtime::Processes(processes) = &keeper.runtime {
        processes.sweep().await;
    }
    let tending = async {
        let (mut tasks, mut wakes) = (Tasks::new(), plane.store.subscribe());
        loop {
            // An error has been logged where it arose, and the next round tries again.
            let _ = keeper.round(&mut tasks).await;
            wakes.wait(|wake| matches!(wake, Wake::Collection(name) if name == Run::ABOUT.collection)).await;
        }
    };
    let sweeping = async {
        while let Runtime::Pods(pods) = &keeper.runtime {
            if let Err(Error(problem)) = pods.sweep(plane).await {
                tracing::warn!("cannot remove the pods of ended runs: {}", problem.detail);
            }
            tokio::time::sleep(SWEEP_PAUSE).await;
        }
    };
    tokio::join!(Box::pin(tending), Box::pin(sweeping));
}

impl Keeper {
    async fn round(self: &Arc<Self>, tasks: &mut Tasks) -> Result<()> {
        let mut reader = self.plane.store.read().await?;
        let runs = open_runs(&mut reader).await?.into_iter();
        let open: Vec<_> =
            runs.filter(|run| run.spec.mode == RunMode::Managed).map(|run| run.address).collect();
        // An earlier leader may have left something of a run that has closed since.
        let entered = roster::read(&mut reader).await?;
        drop(reader);
        tasks.retain(|address, (closed, task)| {
            if !open.contains(address) {
                closed.cancel();
            }
            !task.is_finished()
        });
        for address in open.iter().chain(&entered) {
            tasks.entry(address.clone()).or_insert_with(|| {
                let closed = CancellationToken::new();
                if !open.contains(address) {
                    closed.cancel();
                }
                let task = tokio::spawn(tend::tend(Arc::clone(self), address.clone(), closed.clone()));
                (closed, AbortOnDropHandle::new(task))
            });
        }
        Ok(())
    }
}
