//! The runtime that runs each workload as a process of this machine.
//!
//! It keeps nothing in memory about them. Each has a folder, as `pult_flow::workload` describes, so
//! a server that starts after a crash finds the processes that the last one left.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt as _;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Weak};
use std::time::Duration;

use pult_flow::workload::{
    Credentials, FLOW_FILE, Health, KEY_VARIABLE, LOCK_FILE, RUNNING_FILE, Running, SECRETS_VARIABLE,
    SPEC_FILE, WorkloadSpec,
};
use rustix::process::{Signal, kill_process, test_kill_process};
use secrecy::ExposeSecret as _;
use tokio::sync::{Mutex, Notify, OwnedMutexGuard};
use tokio::time::{Instant, sleep};

use super::folder::Folder;

/// lfx takes about ten seconds on an idle machine.
const LFX_START_TIME: Duration = Duration::from_secs(180);
/// For the calls of a process that gives way to one with other settings.
const HANDOVER_TIME: Duration = Duration::from_secs(2);
const START_TIME: Duration = Duration::from_secs(20);
const KILL_TIME: Duration = Duration::from_secs(5);
/// A process that is not our child is reaped by whoever inherited it, and maybe never.
const REAP_TIME: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(5);
pub const PROBE_TIME: Duration = Duration::from_secs(3);
/// How long a process gets to exit once it has been drained.
pub const EXIT_TIME: Duration = Duration::from_secs(1);

pub struct Place {
    pub root: PathBuf,
    /// The gateway that workloads call.
    pub gateway_url: String,
}

pub struct Processes {
    place: parking_lot::RwLock<Place>,
    program: PathBuf,
    http: reqwest::Client,
    turns: parking_lot::Mutex<HashMap<String, Weak<Mutex<()>>>>,
    /// Notified when a workload may need starting, as when a child exits.
    pub attention: Arc<Notify>,
}

pub enum StartError {
    /// The workload looked at what it was given, and would not run it.
    Refused(String),
    Unavailable(String),
}

/// One workload, which nobody else in this process starts or stops while this value lives.
pub struct Slot<'a> {
    runtime: &'a Processes,
    folder: Folder,
    _turn: OwnedMutexGuard<()>,
}

impl Processes {
    pub fn new(place: Place, program: PathBuf, http: reqwest::Client) -> Self {
        Self {
            place: place.into(),
            program,
            http,
            turns: parking_lot::Mutex::default(),
            attention: Arc::default(),
        }
    }

    pub fn move_to(&self, place: Place) {
        *self.place.write() = place;
    }

    pub fn gateway_url(&self) -> String {
        self.place.read().gateway_url.clone()
    }

    pub async fn slot(&self, name: &str) -> Slot<'_> {
        let turn = {
            let mut turns = self.turns.lock();
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(name).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(name.into(), Arc::downgrade(&turn));
            turn
        };
        Slot { runtime: self, folder: self.folder(name), _turn: turn.lock_owned().await }
    }

    /// What the agent keeps across restarts and versions.
    pub fn data_folder(&self, agent_id: &str) -> PathBuf {
        self.place.read().root.with_file_name("agents").join(format!("agent-{agent_id}"))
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

    pub async fn health(&self, url: &str) -> Option<Health> {
        self.http.get(format!("{url}/healthz")).timeout(PROBE_TIME).send().await.ok()?.json().await.ok()
    }

    pub async fn stop_all(&self) {
        let stop = async |name: String| {
            if let Err(error) = self.slot(&name).await.stop(KILL_TIME).await {
                tracing::warn!("cannot stop the workload {name}: {error}");
            }
        };
        futures_util::future::join_all(self.names().into_iter().map(stop)).await;
    }

    pub async fn remove_all(&self) {
        for name in self.names() {
            if let Err(error) = self.slot(&name).await.remove(EXIT_TIME).await {
                tracing::warn!("cannot remove the workload {name}: {error}");
            }
        }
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
    pub async fn render(&self, spec: &WorkloadSpec, flow: &[u8]) -> io::Result<()> {
        self.stop(HANDOVER_TIME).await?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder.0)?;
        fs::write(self.folder.0.join(FLOW_FILE), flow)?;
        fs::write(self.folder.0.join(SPEC_FILE), serde_json::to_vec(spec)?)
    }

    /// Starts the process from the rendered folder, and returns once it listens.
    pub async fn start(&self, spec: &WorkloadSpec, credentials: &Credentials) -> Result<Running, StartError> {
        let unavailable =
            |error: io::Error| StartError::Unavailable(format!("the process cannot be started: {error}"));
        let _ = fs::remove_file(self.folder.0.join(RUNNING_FILE));
        File::create(self.folder.0.join(LOCK_FILE)).map_err(unavailable)?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&spec.data_folder).map_err(unavailable)?;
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
    pub async fn stop(&self, grace: Duration) -> io::Result<()> {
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

    pub async fn remove(&self, grace: Duration) -> io::Result<()> {
        self.stop(grace).await?;
        match fs::remove_dir_all(&self.folder.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }
}
