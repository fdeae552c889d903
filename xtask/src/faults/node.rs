//! A process that is started again whenever it ends, as a service manager would.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use pult_client::Client;
use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::history::{Fact, History};
use super::plan::{Fault, Group};

const WATCH_EVERY: Duration = Duration::from_millis(200);
/// Longer than any fault that could hold a shutdown up.
const SHUTDOWN: Duration = Duration::from_secs(45);

pub struct Node {
    pub name: String,
    pub group: Group,
    /// Only pult's processes have one, and only their endings are judged.
    health: Option<Client>,
    log: PathBuf,
    history: Arc<History>,
    /// A fault holds this for as long as it lasts.
    life: Mutex<Life>,
}

struct Life {
    command: Command,
    child: Option<Child>,
    has_served: bool,
}

impl Life {
    /// None once it has been waited for, after which the number could be another process's.
    fn id(&self) -> Option<u32> {
        self.child.as_ref()?.id()
    }

    fn signal(&self, signal: Signal) {
        if let Some(pid) = self.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process(pid, signal);
        }
    }
}

impl Node {
    pub fn start(
        (name, group): (&str, Group),
        mut command: Command,
        health: Option<Client>,
        log: PathBuf,
        history: &Arc<History>,
    ) -> Result<Arc<Self>> {
        let file = File::create(&log)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).kill_on_drop(true);
        let child = Some(command.spawn().with_context(|| format!("cannot start {name}"))?);
        let life = Mutex::new(Life { command, child, has_served: false });
        let node =
            Arc::new(Self { name: name.into(), group, health, log, history: Arc::clone(history), life });
        tokio::spawn(Arc::clone(&node).supervise());
        Ok(node)
    }

    async fn supervise(self: Arc<Self>) {
        loop {
            sleep(WATCH_EVERY).await;
            let mut life = self.life.lock().await;
            self.revive(&mut life);
            let starting = life.id().filter(|_| !life.has_served);
            drop(life);
            if starting.is_some() && self.answers().await {
                let mut life = self.life.lock().await;
                life.has_served |= life.id() == starting;
            }
        }
    }

    async fn answers(&self) -> bool {
        let Some(health) = &self.health else { return true };
        let request = health.request(Method::GET, "/healthz").timeout(Duration::from_secs(1));
        health.send(request).await.is_ok()
    }

    /// Notes an ending that nobody asked for.
    fn revive(&self, life: &mut Life) {
        let Some(Ok(Some(status))) = life.child.as_mut().map(Child::try_wait) else { return };
        if life.has_served && self.health.is_some() {
            self.crashed(format!("it ended by itself ({status})"));
        } else {
            self.history.record(Fact::FailedToStart { process: self.name.clone() });
        }
        self.spawn(life);
    }

    fn spawn(&self, life: &mut Life) {
        life.has_served = false;
        life.child =
            life.command.spawn().map_err(|error| self.crashed(format!("cannot start it: {error}"))).ok();
    }

    fn crashed(&self, how: String) {
        self.history.record(Fact::Crashed { process: self.name.clone(), how });
    }

    async fn end(&self, life: &mut Life, fault: Fault) {
        let signal = match (self.group, fault) {
            // PostgreSQL then ends all its processes at once, and recovers from its log at the next start.
            (Group::Postgres, Fault::Kill) => Signal::QUIT,
            (Group::Postgres, _) => Signal::INT,
            (_, Fault::Kill) => Signal::KILL,
            _ => Signal::TERM,
        };
        life.signal(signal);
        life.signal(Signal::CONT);
        let Some(mut child) = life.child.take() else { return };
        let complaint = match timeout(SHUTDOWN, child.wait()).await {
            Ok(Ok(status)) if status.success() || fault == Fault::Kill || !life.has_served => return,
            Ok(Ok(status)) => format!("it did not shut down cleanly ({status})"),
            _ => {
                let _ = child.kill().await;
                format!("it did not shut down within {SHUTDOWN:?}")
            }
        };
        if self.health.is_some() {
            self.crashed(complaint);
        }
    }

    pub async fn suffer(&self, fault: Fault, length: Duration) {
        let mut life = self.life.lock().await;
        self.revive(&mut life);
        self.history.record(Fact::Struck { target: self.name.clone(), fault });
        if fault == Fault::Freeze {
            life.signal(Signal::STOP);
            sleep(length).await;
            life.signal(Signal::CONT);
        } else {
            self.end(&mut life, fault).await;
            sleep(length).await;
            self.spawn(&mut life);
        }
    }

    /// For good.
    pub async fn stop(&self) {
        self.end(&mut *self.life.lock().await, Fault::Restart).await;
    }

    pub async fn has_served(&self) -> bool {
        self.life.lock().await.has_served
    }

    pub async fn id(&self) -> Option<u32> {
        self.life.lock().await.id()
    }

    /// A task that panics does not end its process, so only the log tells of it.
    pub fn report_panics(&self) -> Result<()> {
        let log = fs::read(&self.log)?;
        if let Some(line) = String::from_utf8_lossy(&log).lines().find(|line| line.contains("panicked at")) {
            self.crashed(line.into());
        }
        Ok(())
    }
}
