//! What runs the workloads: processes of this machine, or pods.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use pult_api::recovery::Classification;
use pult_flow::workload::{Credentials, Health, WorkloadSpec};
use pult_store::{Address, Store};
use tokio::sync::{Mutex, Notify, OwnedMutexGuard};

use super::gates::Observation;
use super::kubernetes::Kubernetes;
use super::processes::{Place, Processes};
use crate::error::{Error, Result};
use crate::plane::Settings;

pub const PROBE_TIME: Duration = Duration::from_secs(3);
/// How long a workload gets to exit once it has been drained.
pub const EXIT_TIME: Duration = Duration::from_secs(1);
/// For the calls of a workload that gives way to one with other settings.
pub const HANDOVER_TIME: Duration = Duration::from_secs(2);
/// Between two looks at a start that is under way.
pub const START_POLL: Duration = Duration::from_millis(300);
const SHUTDOWN_TIME: Duration = Duration::from_secs(5);

/// The code of an error that may pass by itself.
pub const UNAVAILABLE: &str = "runtime_unavailable";

pub type Answer<'a, T = ()> = BoxFuture<'a, Result<T>>;
/// Of each secret, a mark that changes with its value.
pub type Marks = BTreeMap<String, String>;

/// A workload is known by its deployment's name. Every call may be repeated, or dropped half-way.
pub trait Runtime: Send + Sync {
    /// Processes belong to one machine, and so to the worker that leads.
    fn processes(&self) -> Option<&Processes>;
    /// The gateway that workloads call.
    fn gateway_url(&self) -> String;
    /// Where the workload finds what its agent keeps.
    fn data_folder(&self, agent_id: &str) -> PathBuf;
    /// Where the workload finds lfx, if this runtime has it.
    fn lfx_python(&self) -> Option<PathBuf>;
    /// Where the workload takes calls, unless it is known not to run. It asks no other machine.
    fn address(&self, name: &str) -> Result<Option<String>>;
    /// How long a start may go on after `start` has returned.
    fn start_timeout(&self) -> Duration;

    /// Does what can be done before the start.
    fn render<'a>(&'a self, launch: &'a Launch) -> Answer<'a>;
    /// Makes sure that the workload runs as `launch` has it, or is on its way there.
    fn start<'a>(&'a self, launch: &'a Launch) -> Answer<'a, Progress>;
    /// Returns once nothing runs with the workload's secrets. Its open calls get `grace`.
    fn stop<'a>(&'a self, name: &'a str, grace: Duration) -> Answer<'a>;
    /// The same, and the next start makes all of it anew.
    fn reset<'a>(&'a self, name: &'a str) -> Answer<'a>;
    /// Returns once nothing of it is left.
    fn remove<'a>(&'a self, name: &'a str, grace: Duration) -> Answer<'a>;

    /// Holds what exists against `launch`, and changes nothing.
    fn examine<'a>(&'a self, launch: &'a Launch) -> Answer<'a, Condition>;
    /// Those of each part of the workload that holds secrets.
    fn secret_marks<'a>(&'a self, name: &'a str) -> Answer<'a, Vec<Marks>>;
    /// Every workload of which anything exists.
    fn list(&self) -> Answer<'_, Vec<Found>>;
    /// Whole lines after a position, or else the latest, and the position of their end.
    fn log<'a>(&'a self, name: &'a str, from: Option<u64>) -> Answer<'a, (String, u64)>;
    /// Calls for [`Supervisor::attention`] when a workload changes, for as long as it is polled.
    fn follow(&self) -> BoxFuture<'_, ()>;
}

/// All that a workload runs with.
pub struct Launch {
    pub spec: WorkloadSpec,
    pub credentials: Credentials,
    pub store: Store,
    pub source: Address,
}

impl Launch {
    /// It may be large, so it is read only when it is written out. A workload refuses one that is missing.
    pub async fn flow(&self) -> Result<Vec<u8>> {
        Ok(self.store.read().await?.content(&self.source).await?.unwrap_or_default())
    }
}

pub struct Progress {
    pub observations: Vec<Observation>,
    /// What a start that is still under way waits for.
    pub awaited: Option<String>,
}

impl From<Observation> for Progress {
    fn from(observation: Observation) -> Self {
        Self { observations: vec![observation], awaited: None }
    }
}

pub struct Condition {
    pub classification: Classification,
    pub detail: String,
    /// Nothing of it runs.
    pub is_stopped: bool,
    /// A start alone would not mend it.
    pub needs_reset: bool,
}

pub struct Found {
    pub name: String,
    /// What it says of itself.
    pub agent_id: Option<String>,
    pub detail: String,
}

pub fn unavailable(detail: impl Into<String>) -> Error {
    Error::new(503, UNAVAILABLE, detail)
}

pub async fn health(http: &reqwest::Client, url: &str) -> Option<Health> {
    http.get(format!("{url}/healthz")).timeout(PROBE_TIME).send().await.ok()?.json().await.ok()
}

/// The runtime, and the turns that this process takes at each workload.
pub struct Supervisor {
    runtime: Box<dyn Runtime>,
    turns: parking_lot::Mutex<HashMap<String, Weak<Mutex<()>>>>,
    /// Notified when a workload may need starting, as when a child exits.
    pub attention: Arc<Notify>,
}

impl std::ops::Deref for Supervisor {
    type Target = dyn Runtime;

    fn deref(&self) -> &Self::Target {
        &*self.runtime
    }
}

impl Supervisor {
    pub fn new(settings: &Settings, http: &reqwest::Client) -> Self {
        let (attention, gateway_url) = (Arc::<Notify>::default(), settings.gateway_for_agents().to_owned());
        let runtime: Box<dyn Runtime> = match settings.cluster.as_ref().zip(settings.agent_pods.as_ref()) {
            Some((cluster, pods)) => Box::new(Kubernetes {
                site: pods.site(cluster, &settings.kube_instance, gateway_url),
                cluster: cluster.clone(),
                http: http.clone(),
                attention: Arc::clone(&attention),
            }),
            None => Box::new(Processes {
                place: Place { root: settings.workloads.clone(), gateway_url }.into(),
                program: settings.program.clone(),
                lfx_python: settings.lfx_python.clone(),
                attention: Arc::clone(&attention),
            }),
        };
        Self { runtime, turns: parking_lot::Mutex::default(), attention }
    }

    /// While it is held, nobody else in this process starts or stops the workload.
    pub async fn turn(&self, name: &str) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = self.turns.lock();
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(name).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(name.into(), Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }

    fn process_names(&self) -> Vec<String> {
        self.processes().map(Processes::names).unwrap_or_default()
    }

    /// Pods are left running.
    pub async fn stop_processes(&self) {
        let stop = async |name: String| {
            let _turn = self.turn(&name).await;
            if let Err(error) = self.stop(&name, SHUTDOWN_TIME).await {
                tracing::warn!("cannot stop the workload {name}: {}", error.0.detail);
            }
        };
        join_all(self.process_names().into_iter().map(stop)).await;
    }

    pub async fn remove_processes(&self) {
        for name in self.process_names() {
            let _turn = self.turn(&name).await;
            if let Err(error) = self.remove(&name, EXIT_TIME).await {
                tracing::warn!("cannot remove the workload {name}: {}", error.0.detail);
            }
        }
    }
}
