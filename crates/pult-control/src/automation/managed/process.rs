//! A run's binary as a process of this machine. `pult launch-run` fetches it and becomes it.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, PipeReader, Read as _};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use pult_api::automation::run::MOST_LINE_BYTES;
use rustix::process::{Pid, Signal, kill_process_group};
use secrecy::ExposeSecret as _;
use tokio::process::{Child, Command};

use super::home::{Home, KILL_TIME, MARK};
use super::tend::{Launch, TOKEN_VARIABLE};
use super::{Exit, RunIsolation};
use crate::error::{Error, Result};
use crate::plane::Settings;

const PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// A binary that writes more than a pipe holds in this time has to wait.
const PACE: Duration = Duration::from_millis(100);
const MOST_READ_BYTES: u64 = 1 << 20;

pub struct Processes {
    program: PathBuf,
    url: String,
    root: PathBuf,
    users: Option<RangeInclusive<u32>>,
    /// The one that has been free for longest is first.
    free: parking_lot::Mutex<VecDeque<u32>>,
}

pub fn failure(error: impl std::fmt::Display) -> Error {
    Error::new(503, "runtime_unavailable", format!("the run's folder or process cannot be managed: {error}"))
}

impl Processes {
    pub fn of(settings: &Settings) -> Self {
        let users = match &settings.runs.isolation {
            RunIsolation::Users(users) => Some(users.clone()),
            _ => None,
        };
        let (program, url) = (settings.program.clone(), settings.local_url.clone());
        let free = parking_lot::Mutex::new(users.clone().into_iter().flatten().collect());
        Self { program, url, root: settings.runs.folder.clone(), users, free }
    }

    pub const fn slot(&self) -> Process<'_> {
        Process { runtime: self, home: None, running: None, unfinished: Vec::new() }
    }

    /// Removes what an earlier server left. Folders of users outside the range are another installation's.
    pub async fn sweep(&self) {
        for entry in fs::read_dir(&self.root).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let user = name.to_str().and_then(|name| name.parse().ok());
            let user = user.filter(|user| self.users.as_ref().is_some_and(|users| users.contains(user)));
            let is_ours =
                user.is_some() || self.users.is_none() && name.as_encoded_bytes().starts_with(b"run-");
            if is_ours && let Err(Error(problem)) = (Home { folder: entry.path(), user }).clear_aside().await
            {
                tracing::warn!("{}: {}", entry.path().display(), problem.detail);
            }
        }
    }

    fn new_home(&self, name: &str) -> Result<Home> {
        if self.users.is_none() {
            return Ok(Home { folder: self.root.join(name), user: None });
        }
        let user = self.free.lock().pop_front().ok_or_else(|| failure("no user is free"))?;
        Ok(Home { folder: self.root.join(user.to_string()), user: Some(user) })
    }
}

pub struct Process<'a> {
    runtime: &'a Processes,
    home: Option<Home>,
    running: Option<Running>,
    /// The start of a line.
    unfinished: Vec<u8>,
}

struct Running {
    child: Child,
    group: Option<Pid>,
    output: PipeReader,
}

impl Process<'_> {
    pub async fn start(&mut self, launch: &Launch) -> Result<()> {
        let home = self.home.insert(self.runtime.new_home(&launch.name)?).clone();
        if home.user.is_some() {
            // A process of this user could read the new one's token.
            home.clear_aside().await?;
        }
        self.running = Some(self.spawn(launch, &home).map_err(failure)?);
        Ok(())
    }

    fn spawn(&self, launch: &Launch, home: &Home) -> io::Result<Running> {
        home.make(&self.runtime.root)?;
        let (output, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&output, true)?;
        let child = Command::new(&self.runtime.program)
            .args(["launch-run", &launch.binary, "--parent", &std::process::id().to_string()])
            .args(home.user.map(|user| format!("--user={user}")))
            .env_clear()
            .envs(launch.variables(&self.runtime.url))
            .envs([(TOKEN_VARIABLE, launch.token.expose_secret()), ("PATH", PATH)])
            .envs([MARK, "HOME", "TMPDIR"].map(|name| (name, &home.folder)))
            .current_dir(&home.folder)
            .stdin(std::process::Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .process_group(0)
            .spawn()?;
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        Ok(Running { child, group, output })
    }

    pub async fn look(&mut self) -> (String, Option<Exit>) {
        let Some(running) = &mut self.running else { return (String::new(), None) };
        let ended = tokio::time::timeout(PACE, running.child.wait()).await.ok();
        if ended.is_some() {
            running.kill_group();
        }
        // It ends with `WouldBlock`, and keeps what it has read.
        let _ = (&running.output).take(MOST_READ_BYTES).read_to_end(&mut self.unfinished);
        let whole = self.unfinished.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        let takes_all = ended.is_some() || self.unfinished.len() - whole > MOST_LINE_BYTES;
        let rest = if takes_all { Vec::new() } else { self.unfinished.split_off(whole) };
        let lines = String::from_utf8_lossy(&std::mem::replace(&mut self.unfinished, rest)).into_owned();
        (lines, ended.map(|status| exit(status.ok())))
    }

    /// Returns once nothing of it is left.
    pub async fn remove(&mut self) -> Result<()> {
        if let Some(running) = &mut self.running {
            running.kill_group();
            // It may have left its group.
            let _ = running.child.start_kill();
            let ended = tokio::time::timeout(KILL_TIME, running.child.wait()).await;
            ended.map_err(|_| failure("the process does not end"))?.map_err(failure)?;
        }
        if let Some(home) = &self.home {
            home.clear_aside().await?;
            self.runtime.free.lock().extend(home.user);
        }
        (self.running, self.home) = (None, None);
        Ok(())
    }
}

fn exit(status: Option<ExitStatus>) -> Exit {
    let how = status.map_or_else(|| "no status".into(), |status| status.to_string());
    let is_refusal = status.and_then(|status| status.code()) == Some(crate::WORKLOAD_REFUSED.into());
    Exit { words: format!("its process ended with {how}"), is_refusal }
}

impl Running {
    /// Once, since the number may go to another group afterwards.
    fn kill_group(&mut self) {
        if let Some(group) = self.group.take() {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// The server is stopping, or another worker leads. It blocks, since no task would outlive the server.
impl Drop for Process<'_> {
    fn drop(&mut self) {
        if let Some(running) = &mut self.running {
            running.kill_group();
        }
        if let Some(home) = &self.home {
            let _ = home.clear();
        }
    }
}
