//! Running a job's command or playbook. It runs under a shell of its own, and so outlives the daemon.

mod container;
pub(crate) mod invocation;
pub(crate) mod keeper;
mod playbook;
pub(crate) mod processes;
mod project;
#[cfg(test)]
mod tests;

use std::io;
use std::time::Duration;

use pult_api::fleet::run::{RunOrder, RunOutcome, Task};
use pult_api::fleet::unit::Outcome;

use self::container::Running;
use self::keeper::Keeper;
use crate::Work;

/// How long a process has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 10 });

pub async fn perform(order: &RunOrder, work: &Work) -> Outcome {
    let keeper = if work.is_resumed {
        match Keeper::find(work) {
            Ok(keeper) => keeper,
            Err(_) => return Outcome::lost("the node went down just as the work was to start"),
        }
    } else if work.stop.is_cancelled() {
        return Outcome::Withdrawn;
    } else {
        match start(order, work).await {
            Ok(keeper) => keeper,
            Err(_) if work.stop.is_cancelled() => return Outcome::Withdrawn,
            Err(error) => return Outcome::Run(RunOutcome::NotStarted { detail: error.to_string() }),
        }
    };
    watch(keeper, order, work).await
}

async fn start(order: &RunOrder, work: &Work) -> io::Result<Keeper> {
    for digest in order.blobs() {
        work.fetch(digest).await?;
    }
    let (order, own) = (order.clone(), work.clone());
    // It may unpack archives.
    let invocation = tokio::task::spawn_blocking(move || invocation::prepare(&order, &own)).await??;
    Keeper::start(&invocation, work)
}

async fn watch(mut keeper: Keeper, order: &RunOrder, work: &Work) -> Outcome {
    let remaining = Duration::from_secs(order.timeout_seconds.into()).saturating_sub(keeper.age());
    let interruption = tokio::select! {
        // A job that has ended by itself keeps its own result, however late it is looked at.
        biased;
        () = keeper.ended() => None,
        () = work.stop.cancelled() => Some(RunOutcome::Stopped),
        () = tokio::time::sleep(remaining) => Some(RunOutcome::TimedOut),
    };
    // An earlier daemon may have begun a stop, and the exit code is then its doing.
    let interruption = keeper.interruption().or(interruption);
    if let (None, Some(code)) = (&interruption, keeper.exit_code()) {
        // The code is that of the engine's client, which can fail while the container runs on.
        if code != 0
            && order.container.is_some()
            && let Err(error) = async { Running::of(work)?.remove().await }.await
        {
            return Outcome::lost(format!("it exited with {code}, and its container may still run: {error}"));
        }
        return Outcome::Run(match order.task {
            Task::Playbook(_) if code == 0 && playbook::matched_no_host(work) => {
                RunOutcome::Idle { detail: "no play applies to this machine; write `hosts: all`".into() }
            }
            _ => RunOutcome::Exited { code },
        });
    }
    if let Some(interruption) = &interruption {
        keeper.note_interruption(interruption);
    }
    match (end_everything(&keeper, order, work).await, interruption) {
        (Ok(()), Some(interruption)) => Outcome::Run(interruption),
        (Ok(()), None) => Outcome::lost(
            "it left no exit code: the machine restarted, or the shell that waited for it was killed",
        ),
        (Err(error), _) => Outcome::lost(format!("it could not be seen to stop: {error}")),
    }
}

/// Succeeds only once nothing of the job is seen any more.
async fn end_everything(keeper: &Keeper, order: &RunOrder, work: &Work) -> io::Result<()> {
    let container = order.container.as_ref().map(|_| Running::of(work));
    if let Some(Ok(container)) = &container {
        container.ask_to_stop().await;
    }
    let processes = processes::end(&work.id, keeper.group()).await;
    // Only now can no `run` make the container any more.
    if let Some(container) = container {
        container?.remove().await?;
    }
    processes
}
