//! The runtime that runs each workload as a process of this machine.
//!
//! It keeps nothing in memory about them. Each has a folder, as `pult_flow::workload` describes, so
//! a server that starts after a crash finds the processes that the last one left.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use pult_api::recovery::Classification;
use pult_flow::workload::{
    Credentials, FLOW_FILE, KEY_VARIABLE, LOCK_FILE, PING_VARIABLE, RUNNING_FILE, Running, SECRETS_VARIABLE,
    SPEC_FILE, WorkloadSpec,
};
use rustix::process::{Signal, kill_process, test_kill_process};
use secrecy::ExposeSecret as _;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::folder::Folder;
use super::gates::Gate;
use super::runtime::{self, Answer, Condition, Found, HANDOVER_TIME, Launch, Marks, Progress, Runtime};
use crate::error::Error;

/// lfx takes about ten seconds on an idle machine.
const LFX_START_TIME: Duration = Duration::from_secs(180);
const START_TIME: Duration = Duration::from_secs(20);
const KILL_TIME: Duration = Duration::from_secs(5);
/// A process that is not our child is reaped by whoever inherited it, and maybe never.
const REAP_TIME: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(5);

pub struct Place {
    pub root: PathBuf,
    /// The gateway that workloads call.
    pub gateway_url: String,
}

pub struct Processes {
    pub(super) place: parking_lot::RwLock<Place>,
    pub(super) program: PathBuf,
    pub(super) lfx_python: Option<PathBuf>,
    pub(super) attention: Arc<Notify>,
}

enum StartError {
    /// The workload looked at what it was given, and would not run it.
    Refused(String),
    Unavailable(String),
}

/// One workload.
struct Slot<'a> {
    runtime: &'a Processes,
    folder: Folder,
}

pub fn runtime_failure(error: io::Error) -> Error {
    runtime::unavailable(format!("the workload's folder or process cannot be managed: {error}"))
}

impl Processes {
    pub fn move_to(&self, place: Place) {
        *self.place.write() = place;
    }

    fn slot(&self, name: &str) -> Slot<'_> {
        Slot { runtime: self, folder: self.folder(name) }
    }

    pub fn folder(&self, name: &str) -> Folder {
        Folder(self.place.read().root.join(name))
    }

    /// Every workload that has a folder.
    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.place.read().root).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.path().is_dir())
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect()
    }
}

impl Runtime for Processes {
    fn processes(&self) -> Option<&Self> {
        Some(self)
    }

    fn gateway_url(&self) -> String {
        self.place.read().gateway_url.clone()
    }

    fn data_folder(&self, agent_id: &str) -> PathBuf {
        self.place.read().root.with_file_name("agents").join(format!("agent-{agent_id}"))
    }

    fn lfx_python(&self) -> Option<PathBuf> {
        self.lfx_python.clone()
    }

    fn address(&self, name: &str) -> Result<Option<String>, Error> {
        Ok(self.folder(name).running().map_err(runtime_failure)?.map(|running| running.url))
    }

    /// `start` returns only once the process listens, or has failed to.
    fn start_timeout(&self) -> Duration {
        Duration::ZERO
    }

    fn render<'a>(&'a self, launch: &'a Launch) -> Answer<'a> {
        Box::pin(async move {
            let flow = launch.flow().await?;
            self.slot(&launch.spec.name).render(&launch.spec, &flow).await.map_err(runtime_failure)
        })
    }

    fn start<'a>(&'a self, launch: &'a Launch) -> Answer<'a, Progress> {
        Box::pin(async move {
            let (spec, slot) = (&launch.spec, self.slot(&launch.spec.name));
            let _ = slot.log().trim();
            let running = slot.running().map_err(runtime_failure)?;
            let running = match running.filter(|_| slot.spec().as_ref() == Some(spec)) {
                Some(running) => Ok(running),
                None => {
                    self.render(launch).await?;
                    slot.start(spec, &launch.credentials).await
                }
            };
            Ok(Progress::from(match running {
                Ok(running) => Gate::WorkloadAdmitted.passed(format!("runs as process {}", running.pid)),
                Err(StartError::Refused(reason)) => Gate::WorkloadAdmitted.failed(reason),
                Err(StartError::Unavailable(reason)) => Gate::WorkloadAdmitted.unknown(reason),
            }))
        })
    }

    fn stop<'a>(&'a self, name: &'a str, grace: Duration) -> Answer<'a> {
        Box::pin(async move { self.slot(name).stop(grace).await.map_err(runtime_failure) })
    }

    /// Each start writes the files anew, and the log stays.
    fn reset<'a>(&'a self, name: &'a str) -> Answer<'a> {
        self.stop(name, HANDOVER_TIME)
    }

    fn remove<'a>(&'a self, name: &'a str, grace: Duration) -> Answer<'a> {
        Box::pin(async move { self.slot(name).remove(grace).await.map_err(runtime_failure) })
    }

    fn examine<'a>(&'a self, launch: &'a Launch) -> Answer<'a, Condition> {
        Box::pin(async move {
            let (spec, folder) = (&launch.spec, self.folder(&launch.spec.name));
            let running = folder.running().map_err(runtime_failure)?;
            let (classification, detail) = match &running {
                None => (Classification::Missing, "no process runs".into()),
                Some(_)
                    if folder.spec().as_ref() != Some(spec)
                        || folder.flow_digest() != Some(spec.flow_digest) =>
                {
                    (Classification::Drifted, "its files are not the version's".into())
                }
                Some(running) => {
                    (Classification::Consistent, format!("process {} runs the version's flow", running.pid))
                }
            };
            Ok(Condition { classification, detail, is_stopped: running.is_none(), needs_reset: true })
        })
    }

    fn secret_marks<'a>(&'a self, name: &'a str) -> Answer<'a, Vec<Marks>> {
        Box::pin(
            async move { Ok(Vec::from_iter(self.folder(name).spec().map(|spec| spec.secret_revisions))) },
        )
    }

    fn list(&self) -> Answer<'_, Vec<Found>> {
        let describe = move |name: String| -> Result<Found, Error> {
            let state = if self.address(&name)?.is_some() { "runs" } else { "has ended" };
            let agent_id = self.folder(&name).spec().map(|spec| spec.agent_id);
            Ok(Found { name, agent_id, detail: format!("its process {state}") })
        };
        Box::pin(async move { self.names().into_iter().map(describe).collect() })
    }

    fn log<'a>(&'a self, name: &'a str, from: Option<u64>) -> Answer<'a, (String, u64)> {
        Box::pin(async move { self.folder(name).log().read(from).map_err(runtime_failure) })
    }

    /// A child's exit calls for attention by itself.
    fn follow(&self) -> BoxFuture<'_, ()> {
        Box::pin(std::future::pending())
    }
}

impl std::ops::Deref for Slot<'_> {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.folder
    }
}

impl Slot<'_> {
    /// Writes the folder anew, ending whatever ran from it.
    async fn render(&self, spec: &WorkloadSpec, flow: &[u8]) -> io::Result<()> {
        self.stop(HANDOVER_TIME).await?;
        pult_disk::create_folder(&self.folder.0)?;
        fs::write(self.folder.0.join(FLOW_FILE), flow)?;
        fs::write(self.folder.0.join(SPEC_FILE), serde_json::to_vec(spec)?)
    }

    /// Starts the process from the rendered folder, and returns once it listens.
    async fn start(&self, spec: &WorkloadSpec, credentials: &Credentials) -> Result<Running, StartError> {
        let unavailable =
            |error: io::Error| StartError::Unavailable(format!("the process cannot be started: {error}"));
        let _ = fs::remove_file(self.folder.0.join(RUNNING_FILE));
        File::create(self.folder.0.join(LOCK_FILE)).map_err(unavailable)?;
        pult_disk::create_folder(&spec.data_folder).map_err(unavailable)?;
        let log = self.log();
        let (output, earlier) = log.open_for_a_process().map_err(unavailable)?;
        let secrets = credentials.secrets.iter().map(|(id, value)| (id.clone(), value.expose_secret()));
        let secrets =
            (!credentials.secrets.is_empty()).then(|| serde_json::Value::from_iter(secrets).to_string());
        let mut child = tokio::process::Command::new(&self.runtime.program)
            .arg("workload")
            .arg(&self.folder.0)
            .env_clear()
            .envs(credentials.key.as_ref().map(|key| (KEY_VARIABLE, key.expose_secret())))
            .envs(secrets.map(|json| (SECRETS_VARIABLE, json)))
            .envs(std::env::var_os(PING_VARIABLE).map(|period| (PING_VARIABLE, period)))
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(output)
            // A Ctrl-C in the server's terminal must not end it before the calls have drained.
            .process_group(0)
            .spawn()
            .map_err(unavailable)?;
        let attention = Arc::clone(&self.runtime.attention);
        let mut exit = tokio::spawn(async move { child.wait().await.inspect(|_| attention.notify_one()) });

        let deadline = Instant::now() + if spec.lfx_python.is_some() { LFX_START_TIME } else { START_TIME };
        while Instant::now() < deadline {
            if let Some(running) = self.running().map_err(unavailable)? {
                return Ok(running);
            }
            if let Ok(status) = tokio::time::timeout(POLL, &mut exit).await {
                let is_refusal =
                    matches!(status, Ok(Ok(status)) if status.code() == Some(crate::WORKLOAD_REFUSED.into()));
                let (said, _) = log.read(Some(earlier)).unwrap_or_default();
                let reason = format!(
                    "the process ended as it started: {:.500}",
                    said.lines().last().unwrap_or("it said nothing")
                );
                return Err(if is_refusal {
                    StartError::Refused(reason)
                } else {
                    StartError::Unavailable(reason)
                });
            }
        }
        self.stop(Duration::ZERO).await.map_err(unavailable)?;
        Err(StartError::Unavailable("the process did not start listening in time".into()))
    }

    /// Gives the process `grace` to finish its calls, kills it after that, and returns when it is gone.
    async fn stop(&self, grace: Duration) -> io::Result<()> {
        let began = Instant::now();
        let mut signalled = None;
        while self.is_alive()? {
            if let Some(pid) = self.pid()? {
                let is_late = began.elapsed() >= grace;
                if is_late || signalled.is_none() {
                    let _ = kill_process(pid, if is_late { Signal::KILL } else { Signal::TERM });
                    signalled = Some(pid);
                }
            }
            if began.elapsed() > grace + KILL_TIME {
                return Err(io::Error::other("the process does not end"));
            }
            sleep(POLL).await;
        }
        let ended = Instant::now();
        while signalled.is_some_and(|pid| test_kill_process(pid).is_ok()) && ended.elapsed() < REAP_TIME {
            sleep(POLL).await;
        }
        Ok(())
    }

    async fn remove(&self, grace: Duration) -> io::Result<()> {
        self.stop(grace).await?;
        pult_disk::if_present(fs::remove_dir_all(&self.folder.0)).map(drop)
    }
}
