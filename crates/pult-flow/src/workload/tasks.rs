//! The tasks that this process runs, in front of those in the store.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use a2a::{A2AError, Task, TaskState, error_code};
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use super::follow::{FILE_INTERVAL, Followed, unreadable};
use super::journal::{ORPHANED, Writer};
use super::progress::{Ending, Progress, Shown, status};
use super::store::{Caller, Store};

pub(super) const MAX_RUNS: usize = 256;
/// So that one caller cannot shut the others out.
pub(super) const MAX_RUNS_OF_CALLER: usize = 64;
const CANCEL_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Tasks {
    pub store: Store,
    /// Held by the one thread that lists tasks.
    pub listing: Arc<Mutex<()>>,
    running: watch::Sender<LiveById>,
}

type LiveById = HashMap<String, Live>;

struct Live {
    caller: Caller,
    progress: watch::Receiver<Progress>,
    cancel: CancellationToken,
}

impl Tasks {
    pub fn new(store: Store) -> Arc<Self> {
        Arc::new(Self { store, listing: Arc::default(), running: watch::Sender::default() })
    }

    pub fn in_flight(&self) -> usize {
        self.running.borrow().len()
    }

    pub async fn idle(&self) {
        let _ = self.running.subscribe().wait_for(HashMap::is_empty).await;
    }

    /// A task that cannot be stored still runs, unless the store is its caller's only way to the answer.
    pub fn begin(self: &Arc<Self>, caller: Caller, opening: Task, detached: bool) -> Result<Work, A2AError> {
        let writer = match self.store.create(caller, &opening).map_err(unreadable) {
            Err(error) if detached => return Err(error),
            created => created.ok(),
        };
        let (id, cancel) = (opening.id.clone(), CancellationToken::new());
        let progress = watch::Sender::new(Progress::new(opening));
        let mut refused = None;
        self.running.send_modify(|running| {
            refused = refusal(running, caller);
            if refused.is_none() {
                running.insert(id, Live { caller, progress: progress.subscribe(), cancel: cancel.clone() });
            }
        });
        let mut work = Work { tasks: Arc::clone(self), progress, cancel, writer, began: Instant::now() };
        if let Some(reason) = refused {
            work.cut_short(TaskState::Rejected, &reason);
        }
        Ok(work)
    }

    /// Another caller's task is as unknown as one that never was.
    pub fn find(&self, caller: Caller, id: &str) -> Result<Followed, A2AError> {
        if let Some(live) = self.running.borrow().get(id).filter(|live| live.caller == caller) {
            return Ok(Followed::Here(live.progress.clone(), live.cancel.clone()));
        }
        let filed = self.store.open(caller, id).map_err(unreadable)?;
        let unknown = || A2AError::new(error_code::TASK_NOT_FOUND, "no recent task of yours has this id");
        Ok(Followed::Filed(filed.ok_or_else(unknown)?.into()))
    }

    /// Answers once the run has stopped.
    pub async fn cancel(&self, caller: Caller, id: &str) -> Result<Task, A2AError> {
        let too_late = || A2AError::new(error_code::TASK_NOT_CANCELABLE, "the task has ended already");
        let mut followed = self.find(caller, id)?;
        if followed.has_ended() {
            return Err(too_late());
        }
        followed.ask_to_cancel()?;
        let silent = |_| A2AError::internal("the task was told to stop, and has not stopped yet");
        tokio::time::timeout(CANCEL_PATIENCE, followed.ended()).await.map_err(silent)??;
        let task = followed.read(|progress| progress.task(Shown::ALL));
        if task.status.state == TaskState::Canceled { Ok(task) } else { Err(too_late()) }
    }
}

fn refusal(running: &LiveById, caller: Caller) -> Option<String> {
    if running.values().filter(|live| live.caller == caller).count() >= MAX_RUNS_OF_CALLER {
        return Some(format!(
            "you already have {MAX_RUNS_OF_CALLER} tasks running; wait for one, or cancel one"
        ));
    }
    (running.len() >= MAX_RUNS)
        .then(|| format!("the agent is busy with {MAX_RUNS} other calls; try again later"))
}

/// The one hand that writes a task. Dropping it fails the task, so a panic leaves none open.
pub(super) struct Work {
    tasks: Arc<Tasks>,
    progress: watch::Sender<Progress>,
    pub cancel: CancellationToken,
    writer: Option<Writer>,
    began: Instant,
}

impl Work {
    pub fn follow(&self) -> Followed {
        Followed::Here(self.progress.subscribe(), self.cancel.clone())
    }

    /// Adds pieces to the first answer.
    pub fn pen(&self) -> impl Fn(&str) + Send + Sync + use<> {
        let progress = self.progress.clone();
        move |piece| progress.send_modify(|progress| progress.say(piece))
    }

    /// Drives `run` until it ends or the task is cancelled.
    pub async fn perform(mut self, run: impl Future<Output = Result<Vec<Arc<str>>, String>>) {
        if self.has_ended() {
            return;
        }
        let outcome = tokio::select! {
            biased;
            () = self.cancel.cancelled() => None,
            outcome = run => Some(outcome),
            () = keep_filed(&mut self.writer, &self.progress) => None,
        };
        match outcome {
            Some(Ok(answers)) => {
                self.end(Ending { status: status(TaskState::Completed, SystemTime::now()), answers });
            }
            Some(Err(reason)) => self.cut_short(TaskState::Failed, &reason),
            None => self.cut_short(TaskState::Canceled, "the caller cancelled the task, or hung up"),
        }
    }

    fn has_ended(&self) -> bool {
        self.progress.borrow().ending.is_some()
    }

    fn cut_short(&mut self, state: TaskState, reason: &str) {
        let ending = self.progress.borrow().cut_short(state, reason, SystemTime::now());
        self.end(ending);
    }

    /// The file comes first, so that whoever learns of the end finds it there.
    fn end(&mut self, ending: Ending) {
        let (task, status) = (self.progress.borrow().opening.id.clone(), &ending.status);
        match self.writer.take().map(|writer| writer.end(&ending)) {
            Some(Err(error)) => tracing::warn!(%task, "cannot store the task's end: {error}"),
            written => self.tasks.store.count_ended(written.and_then(Result::ok).unwrap_or(0)),
        }
        let (state, ms) = (format!("{:?}", status.state).to_lowercase(), self.began.elapsed().as_millis());
        match status.message.as_ref().and_then(|message| message.text()) {
            Some(reason) if status.state != TaskState::Canceled => {
                tracing::warn!(%task, %state, ms, reason, "task ended");
            }
            _ => tracing::info!(%task, %state, ms, "task ended"),
        }
        self.tasks.running.send_modify(|running| drop(running.remove(&task)));
        self.progress.send_modify(|progress| progress.ending = Some(ending));
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        if !self.has_ended() {
            self.cut_short(TaskState::Failed, ORPHANED);
        }
    }
}

/// Shows other processes the answer so far. Ends only when one of them asks to cancel.
async fn keep_filed(writer: &mut Option<Writer>, progress: &watch::Sender<Progress>) {
    while let Some(file) = writer {
        tokio::time::sleep(FILE_INTERVAL).await;
        match file.catch_up(&progress.borrow()).and_then(|()| file.is_cancel_wanted()) {
            Ok(true) => return,
            Ok(false) => {}
            Err(error) => {
                tracing::warn!("cannot store a task: {error}");
                *writer = None;
            }
        }
    }
    std::future::pending().await
}
