//! A supervised process. Each start runs under a keeper, as a job does, so it outlives the daemon.

mod probe;

use std::convert::Infallible;
use std::time::Duration;
use std::{fs, io};

use pult_api::automation::remote::{ProcessOrder, ProcessState, ProcessStatus, Restart};
use pult_api::fleet::run::{RunOrder, RunOutcome};
use pult_api::fleet::unit::Outcome;
use pult_api::time::Time;
use tokio::time::{Instant, sleep};

use crate::mask::Mask;
use crate::run::keeper::Keeper;
use crate::run::{invocation, processes};
use crate::{Work, output};

const STATE: &str = "process.json";
/// Without a probe, it is ready after this long.
const SETTLING: Duration = Duration::from_secs(1);
const PROBE_PAUSE: Duration = Duration::from_secs(3);
const FAILURES_TO_UNREADY: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

type Publish<'a> = &'a (dyn Fn(&ProcessState) + Sync);

struct Supervisor<'a> {
    order: &'a ProcessOrder,
    work: &'a Work,
    mask: &'a Mask,
    publish: Publish<'a>,
    state: ProcessState,
}

pub async fn perform(order: &ProcessOrder, work: &Work, mask: &Mask, publish: Publish<'_>) -> Outcome {
    let saved = fs::read(work.folder.join(STATE)).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let mut supervisor = Supervisor { order, work, mask, publish, state: saved.unwrap_or_default() };
    match supervisor.supervise().await {
        Ok(ProcessStatus::Stopped) => Outcome::Process(ProcessState {
            status: ProcessStatus::Stopped,
            detail: None,
            ..supervisor.state
        }),
        Ok(status) => Outcome::Process(ProcessState { status, ..supervisor.state }),
        Err(error) => Outcome::lost(format!("it could not be seen to stop: {error}")),
    }
}

impl Supervisor<'_> {
    /// Succeeds only once nothing of the process is seen any more.
    async fn supervise(&mut self) -> io::Result<ProcessStatus> {
        let (order, work) = (self.order, self.work);
        for lost in &order.supersedes {
            processes::end(lost, None).await?;
        }
        let (mut found, mut pause) = (Keeper::find(work).ok(), FIRST_PAUSE);
        if order.command.is_empty() {
            return Ok(ProcessStatus::Stopped);
        }
        if work.is_resumed && found.is_none() && order.restart == Restart::Never {
            self.state.detail = Some("the node went down just as it was to start".into());
            return Ok(ProcessStatus::Exited);
        }
        loop {
            let began = Instant::now();
            let started = match found.take() {
                Some(keeper) => Ok(keeper),
                None => self.start().await,
            };
            let (code, cause) = match started {
                Ok(mut keeper) => {
                    if self.attend(&mut keeper).await? {
                        return Ok(ProcessStatus::Stopped);
                    }
                    (keeper.exit_code(), self.cause(keeper.exit_code()))
                }
                Err(error) => (None, format!("it cannot start: {error}")),
            };
            (self.state.exit_code, self.state.detail) = (code, Some(cause.clone()));
            if order.restart == Restart::Never || order.restart == Restart::OnFailure && code == Some(0) {
                return Ok(ProcessStatus::Exited);
            }
            self.note(ProcessStatus::Restarting, Some(cause));
            if began.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            if work.stop.run_until_cancelled(sleep(pause)).await.is_none() {
                return Ok(ProcessStatus::Stopped);
            }
            pause = LONGEST_PAUSE.min(pause * 2);
            self.state.restarts += 1;
        }
    }

    async fn start(&mut self) -> io::Result<Keeper> {
        let order = self.order;
        // The probe would take another program's answer for this one's.
        if let Some(readiness) = &order.readiness
            && probe::is_taken(readiness.port).await
        {
            return Err(io::Error::other(format!("another program listens on port {}", readiness.port)));
        }
        let mut command = RunOrder::command(&order.command);
        command.environment.extend(order.environment.clone());
        command.environment.extend(order.secret_environment.0.clone());
        let mut invocation = invocation::prepare(&command, self.work)?;
        if let Some(folder) = &order.working_directory {
            invocation.folder = self.work.path(folder);
            if !invocation.folder.is_dir() {
                return Err(io::Error::other(format!("{folder} is not a folder")));
            }
        }
        let keeper = Keeper::start_again(&invocation, self.work)?;
        self.state.started_at = Some(Time::now());
        self.note(ProcessStatus::Starting, None);
        Ok(keeper)
    }

    /// Returns when this start and all that it has started are gone, and tells whether that was a stop.
    async fn attend(&mut self, keeper: &mut Keeper) -> io::Result<bool> {
        let (work, age) = (self.work, keeper.age());
        // An earlier daemon may have begun the stop.
        let is_stopped = keeper.interruption().is_some()
            || tokio::select! {
                biased;
                () = work.stop.cancelled() => true,
                () = keeper.ended() => false,
                never = self.observe(age) => match never {},
            };
        if is_stopped {
            keeper.note_interruption(&RunOutcome::Stopped);
            self.note(ProcessStatus::Unready, Some("it is being stopped".into()));
        } else {
            self.note(ProcessStatus::Unready, Some(self.cause(keeper.exit_code())));
        }
        processes::end(&work.id, keeper.group()).await?;
        Ok(is_stopped)
    }

    async fn observe(&mut self, age: Duration) -> Infallible {
        let Some(readiness) = &self.order.readiness else {
            sleep(SETTLING.saturating_sub(age)).await;
            self.note(ProcessStatus::Ready, None);
            return std::future::pending().await;
        };
        // What an earlier daemon saw earns no patience.
        let (began, mut failures) = (Instant::now(), FAILURES_TO_UNREADY);
        loop {
            let Err(reason) = probe::ask(readiness).await else {
                failures = 0;
                self.note(ProcessStatus::Ready, None);
                sleep(PROBE_PAUSE).await;
                continue;
            };
            failures = failures.saturating_add(1);
            if failures >= FAILURES_TO_UNREADY {
                let was_ready = matches!(self.state.status, ProcessStatus::Ready | ProcessStatus::Unready);
                self.note(
                    if was_ready { ProcessStatus::Unready } else { ProcessStatus::Starting },
                    Some(reason),
                );
            }
            sleep((began.elapsed() / 10).clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
        }
    }

    fn cause(&self, code: Option<i32>) -> String {
        match (code, output::last_line(&self.work.output_file(), self.mask)) {
            (None, _) => {
                "it left no exit code: the machine restarted, or it was killed with its shell".into()
            }
            (Some(code), Some(line)) if code != 0 => {
                format!("it exited with {code}; its last line was: {line}")
            }
            (Some(code), _) => format!("it exited with {code}"),
        }
    }

    fn note(&mut self, status: ProcessStatus, detail: Option<String>) {
        if (status, &detail) != (self.state.status, &self.state.detail) {
            (self.state.status, self.state.detail) = (status, detail);
            // Only the counts depend on it, so a full disk does not end the supervision.
            let _ = fs::write(self.work.folder.join(STATE), serde_json::json!(self.state).to_string());
        }
        (self.publish)(&self.state);
    }
}
