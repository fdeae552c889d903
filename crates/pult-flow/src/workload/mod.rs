//! The process that serves one flow over A2A.
//!
//! A workload and its supervisor share a folder and nothing else, so either outlives the other:
//!
//! 1. The supervisor writes [`SPEC_FILE`] and [`FLOW_FILE`], and starts the process.
//! 2. The workload locks [`LOCK_FILE`] for its life. That lock, and not a process id, says that it lives.
//! 3. Once it listens it writes [`RUNNING_FILE`], which means something only while the lock is held.
//! 4. It drains on SIGTERM, and leaves at once when [`SPEC_FILE`] is gone.
//!
//! In a pod the workload makes the folder itself, from a [`parcel`].

mod agent;
mod card;
mod folder;
mod follow;
mod http;
mod journal;
mod legacy;
mod lfx;
mod list;
mod message;
pub mod parcel;
mod progress;
mod rpc;
mod sse;
mod store;
mod tasks;

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hyper_util::service::TowerToHyperService;
use pult_api::secret::Sha256;
use pult_net::Listener;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::agent::Agent;
use self::folder::Folder;
pub use self::lfx::{LfxError, PING_VARIABLE};
use crate::{Finding, Secrets};

/// A [`WorkloadSpec`], as JSON.
pub const SPEC_FILE: &str = "spec.json";
/// The flow, as JSON.
pub const FLOW_FILE: &str = "flow.json";
pub const LOCK_FILE: &str = "lock";
/// A [`Running`], as JSON.
pub const RUNNING_FILE: &str = "running.json";
/// The environment variable with the agent's key for the gateway.
pub const KEY_VARIABLE: &str = "PULT_KEY";
/// The environment variable with the agent's secrets, as a JSON object.
pub const SECRETS_VARIABLE: &str = "PULT_SECRETS";

/// Where a workload in a pod listens.
pub const POD_PORT: u16 = 7400;
/// Where a process listens: any free port of loopback.
pub const LOOPBACK: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0));

/// Open runs may end, however long they are allowed to take.
pub const DRAIN_TIME: Duration = crate::run::MAX_RUN_TIME;
/// What open requests get once nobody wants the workload.
const ABANDONED_DRAIN_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadSpec {
    pub name: String,
    pub agent_id: String,
    pub version: String,
    /// Of the bytes of [`FLOW_FILE`].
    pub flow_digest: Sha256,
    /// Plain HTTP, without `/v1`.
    pub gateway_url: String,
    /// For the nodes that name no model.
    pub default_model: Option<String>,
    /// Of the bearer token that the registry presents.
    pub registry_secret: Sha256,
    /// What the flow's own requests may reach.
    #[serde(default)]
    pub allowed_hosts: Vec<String>,
    /// Replaces the origin of Web Search's engines.
    #[serde(default)]
    pub search_url: Option<String>,
    /// The agent's own, which outlasts restarts and versions. Two versions share it during an upgrade.
    #[serde(default)]
    pub data_folder: PathBuf,
    /// The Python of an environment that has lfx, for a flow that needs it.
    #[serde(default)]
    pub lfx_python: Option<PathBuf>,
    /// The revision of each secret that the process was started with.
    #[serde(default)]
    pub secret_revisions: BTreeMap<String, String>,
}

/// What a workload is given in its environment, and never on disk.
#[derive(Default)]
pub struct Credentials {
    pub key: Option<SecretString>,
    pub secrets: Secrets,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Running {
    pub pid: u32,
    pub url: String,
}

/// The answer to `GET /healthz`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    pub name: String,
    pub version: String,
    /// Of the flow that the process loaded.
    pub flow_digest: Sha256,
    pub gateway_url: String,
    /// Runs of the flow that have not ended.
    pub in_flight: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum WorkloadError {
    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("another workload already runs in {}", .0.display())]
    AlreadyRunning(PathBuf),
    #[error("{} is not the flow that was published; publish the agent again", .0.display())]
    FlowChanged(PathBuf),
    #[error("{} is not the revision that this pod was made for", .0.display())]
    OtherRevision(PathBuf),
    #[error("the flow is refused: {}", .0.iter().map(Finding::to_string).collect::<Vec<_>>().join(". "))]
    FlowRefused(Vec<Finding>),
    #[error("the flow calls a model, and {KEY_VARIABLE} is not set")]
    NoKey,
    #[error("the flow leaves a model field empty, and there is no default model")]
    NoDefaultModel,
    #[error("the gateway's address is not a plain http:// URL")]
    GatewayUrl,
    #[error(transparent)]
    Client(#[from] pult_net::TlsError),
    #[error(transparent)]
    Listen(#[from] pult_net::ListenError),
    #[error(transparent)]
    Lfx(#[from] LfxError),
    #[error("cannot serve: {0}")]
    Serve(io::Error),
}

/// Every address of a pod, in both families where it has both.
pub fn pod_address() -> SocketAddr {
    match TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0)) {
        Ok(_) => (Ipv6Addr::UNSPECIFIED, POD_PORT).into(),
        Err(_) => (Ipv4Addr::UNSPECIFIED, POD_PORT).into(),
    }
}

/// Serves the flow in `folder` until SIGTERM, or until its spec is removed.
pub async fn run(folder: &Path, address: SocketAddr, credentials: Credentials) -> Result<(), WorkloadError> {
    // Before anybody can learn the process id, so that an early signal is not fatal.
    let mut terminate = signal(SignalKind::terminate()).map_err(WorkloadError::Serve)?;
    run_until(folder, address, credentials, async move {
        terminate.recv().await;
    })
    .await
}

async fn run_until(
    path: &Path,
    address: SocketAddr,
    credentials: Credentials,
    terminated: impl Future<Output = ()>,
) -> Result<(), WorkloadError> {
    let mut terminated = std::pin::pin!(terminated);
    let folder = Folder::claim(path).await?;
    let (spec, flow) = folder.load()?;
    let listener = Listener::bind(address, None)?;
    let url = listener.url();
    let (key, secrets) = (credentials.key.clone(), credentials.secrets.clone());
    let mut agent = Agent::new(spec, flow, credentials)?;
    if agent.flow.engine() == crate::Engine::Lfx {
        agent.lfx = tokio::select! {
            started = lfx::Lfx::start(path, &agent.spec, &agent.flow, Credentials { key, secrets }) => Some(started?),
            () = &mut terminated => return Ok(()),
            () = folder.abandoned() => return Ok(()),
        };
    }
    let lfx_exited = agent.lfx.as_ref().map(lfx::Lfx::exited).unwrap_or_default();
    let tasks = Arc::clone(&agent.tasks);
    let router = http::router(agent, &url);
    folder.announce(&Running { pid: std::process::id(), url })?;

    let stop = CancellationToken::new();
    let drain_when_terminated = async {
        terminated.await;
        stop.cancel();
        tokio::time::sleep(DRAIN_TIME).await;
    };
    let serve = async {
        listener.serve(TowerToHyperService::new(router), stop.clone(), DRAIN_TIME).await?;
        // A task may have no connection that waits for it.
        tasks.idle().await;
        Ok(())
    };
    let leave_when_abandoned = async {
        folder.abandoned().await;
        stop.cancel();
        tokio::time::sleep(ABANDONED_DRAIN_TIME).await;
    };
    tokio::select! {
        served = serve => served.map_err(WorkloadError::Serve),
        () = tasks.store.keep_bounded() => Ok(()),
        () = lfx_exited.cancelled() => Err(LfxError::Exited.into()),
        () = drain_when_terminated => Ok(()),
        () = leave_when_abandoned => Ok(()),
    }
}

#[cfg(test)]
mod tests;
