//! Running what is due.
//!
//! One transaction moves a schedule's next time on and stores its command. So each due time fires
//! once, however many processes try and wherever one of them dies.

use std::sync::Arc;
use std::time::Duration;

use pult_api::audit::{AuditEntry, Outcome as Audited};
use pult_api::operation::OperationState;
use pult_api::resource::Phase;
use pult_api::time::Time;
use pult_store::{Filter, Reader};
use serde_json::json;
use tokio::time::sleep;

use super::schedule::{Outcome, Run};
use super::{Action, Schedule, calendar, own};
use crate::after_restore::unconfirmed_since;
use crate::error::{Error, Result};
use crate::model::{Kind as _, Typed, Writer, find, save, typed, untyped};
use crate::plane::Plane;

/// As in Vixie cron, a smaller step back repeats no run, and a larger one is a correction.
const CORRECTION: Duration = Duration::from_secs(3 * 3600);

pub async fn keep_running(plane: &Arc<Plane>) {
    loop {
        // An error has been logged where it arose, and the next round tries again.
        let _ = tend_all(plane).await;
        let now = Time::now().millis();
        sleep(Time::from_millis(now - now % 1000 + 1000).since(Time::from_millis(now))).await;
    }
}

async fn tend_all(plane: &Arc<Plane>) -> Result<()> {
    let all = Filter::collection(Schedule::ABOUT.collection);
    let records = plane.store.read().await?.list(&all, None, usize::MAX).await?;
    for record in records {
        // One that cannot be read or run holds up no other.
        let Ok(schedule) = typed::<Schedule>(&record) else { continue };
        // A task of its own gives a handler the whole stack, as a request does.
        let plane = Arc::clone(plane);
        let _ = tokio::spawn(async move { Box::pin(tend(&plane, &schedule)).await }).await;
    }
    Ok(())
}

async fn tend(plane: &Arc<Plane>, seen: &Typed<Schedule>) -> Result<()> {
    let Some(action) = &seen.spec.action else { return Ok(()) };
    if !settle_last_run(plane, seen).await? {
        return Ok(());
    }
    let last_start = seen.state.last_run.as_ref().map(|run| run.started_at);
    if seen.updated_at.max(last_start.unwrap_or_default()) > Time::now() + CORRECTION {
        bring_back(plane, seen).await?;
    }
    let Some(due_at) = seen.state.next_run_at.filter(|&due_at| due_at <= Time::now()) else { return Ok(()) };
    // A replica may yet report that the editor was revoked, and an admin must first look the schedules over.
    if !own::is_own(seen) && unconfirmed_since(&mut plane.store.read().await?).await?.is_some() {
        return Ok(());
    }
    match fire(plane, seen, action, due_at).await {
        // While the store is away, the run stays due.
        Err(error) if !is_passing(&error) => note_refusal(plane, seen, due_at, error).await,
        fired => fired,
    }
}

/// For one whose next time was worked out by a clock that has since been set back.
async fn bring_back(plane: &Plane, seen: &Typed<Schedule>) -> Result<()> {
    let next = Some(next_time(seen, Time::now())?);
    if seen.state.next_run_at <= next {
        return Ok(());
    }
    let mut tx = plane.store.write().await?;
    if let Some(mut schedule) = still_due(&mut tx, seen).await? {
        schedule.state.next_run_at = next;
        save::<Schedule>(&mut tx, &schedule).await?;
    }
    Ok(tx.commit().await?)
}

fn is_passing(error: &Error) -> bool {
    error.0.status == 503
}

/// Notes how the last run has ended. False while it is still going.
async fn settle_last_run(plane: &Plane, seen: &Typed<Schedule>) -> Result<bool> {
    let running = seen.state.last_run.as_ref().filter(|run| run.outcome == Outcome::Running);
    let Some((run, id)) = running.and_then(|run| Some((run, run.operation_id.as_ref()?))) else {
        return Ok(true);
    };
    let journal = pult_engine::load(&mut plane.store.read().await?, id).await?;
    let outcome = match journal.as_ref().map(|journal| journal.state) {
        None => Outcome::Unknown,
        Some(OperationState::Succeeded) => Outcome::Succeeded,
        Some(OperationState::Failed) => Outcome::Failed,
        Some(OperationState::Cancelled) => Outcome::Cancelled,
        Some(_) => return Ok(false),
    };
    let (ended_at, error) =
        journal.map(|journal| (Some(journal.updated_at), journal.error)).unwrap_or_default();
    let mut tx = plane.store.write().await?;
    let current = find::<Schedule>(&mut tx, &seen.address).await?;
    if let Some(mut schedule) = current.filter(|current| current.state.last_run == seen.state.last_run) {
        schedule.state.last_run = Some(Run { outcome, ended_at, error, ..run.clone() });
        save::<Schedule>(&mut tx, &schedule).await?;
    }
    tx.commit().await?;
    Ok(true)
}

/// The schedule, unless it has been changed or another process has taken this run.
async fn still_due(reader: &mut Reader, seen: &Typed<Schedule>) -> Result<Option<Typed<Schedule>>> {
    let stamp = |it: &Typed<Schedule>| (it.created_at, it.revision, it.state.next_run_at);
    let current = find::<Schedule>(reader, &seen.address).await?;
    Ok(current.filter(|current| current.phase == Phase::Ready && stamp(current) == stamp(seen)))
}

/// It counts from now, so one run makes up for all the times that were missed.
fn next_time(schedule: &Typed<Schedule>, due_at: Time) -> Result<Time> {
    calendar::next(&schedule.spec.cron, &schedule.spec.timezone, due_at.max(Time::now()))
}

async fn fire(plane: &Arc<Plane>, seen: &Typed<Schedule>, action: &Action, due_at: Time) -> Result<()> {
    let caller = Schedule::runner(plane, seen).await?;
    let call = action.call_by(plane, &caller, &seen.address.namespace)?.prepared().await?;
    let mut writer = Writer::for_caller(plane, &caller).await?;
    let Some(mut schedule) = still_due(&mut writer.tx, seen).await? else { return Ok(()) };
    let caller = caller.as_of(&mut writer.tx).await?;
    schedule.state.next_run_at = Some(next_time(&schedule, due_at)?);
    writer.tx.touch(&untyped::<Schedule>(&schedule)?).await?;

    let (mut writer, started) = call.run(writer, caller).await?;
    let run = Run { operation_id: Some(started.operation_id), ..Run::starting_now(due_at) };
    // The action may have changed its own schedule.
    let schedule = find::<Schedule>(&mut writer.tx, &seen.address).await?.unwrap_or(schedule);
    note_run(writer, schedule, run).await
}

async fn note_refusal(plane: &Arc<Plane>, seen: &Typed<Schedule>, due_at: Time, error: Error) -> Result<()> {
    let runner = Schedule::runner(plane, seen).await;
    let mut writer = Writer::for_system(plane).await?;
    let Some(mut schedule) = still_due(&mut writer.tx, seen).await? else { return Ok(()) };
    let reason = match (runner, next_time(&schedule, due_at)) {
        (Ok(_), Ok(next)) => {
            schedule.state.next_run_at = Some(next);
            let run = Run::starting_now(due_at).ended_by(Outcome::Refused, Some(error));
            return note_run(writer, schedule, run).await;
        }
        (Err(error), _) if error.0.status >= 500 => return Err(error),
        (Err(error), _) => {
            let editor = Schedule::runs_as(&schedule).unwrap_or_default();
            format!("its last editor, {editor}, may no longer run it ({})", error.0.detail)
        }
        (_, Err(error)) => format!("its next time cannot be found ({})", error.0.detail),
    };
    let before = untyped::<Schedule>(&schedule)?;
    (schedule.spec.enabled, schedule.state.next_run_at) = (false, None);
    schedule.state.stopped_because = Some(format!("{reason}; enable it to run it with your own rights"));
    schedule.revision += 1;
    writer.withdraw("stop", &before, &untyped::<Schedule>(&schedule)?).await?;
    Ok(writer.tx.commit().await?)
}

async fn note_run(mut writer: Writer, mut schedule: Typed<Schedule>, run: Run) -> Result<()> {
    let entry = AuditEntry {
        outcome: if run.outcome == Outcome::Refused { Audited::Refused } else { Audited::Accepted },
        operation_id: run.operation_id.clone().unwrap_or_default(),
        input: json!({"dueAt": run.due_at, "runsAs": Schedule::runs_as(&schedule), "error": run.error}),
        ..AuditEntry::default()
    };
    writer.audit_on("schedule.run", &schedule.address, entry).await?;
    schedule.state.last_run = Some(run);
    save::<Schedule>(&mut writer.tx, &schedule).await?;
    Ok(writer.tx.commit().await?)
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use pult_store::Address;
    use pult_store::testing::TestDatabase;

    use super::*;
    use crate::model::fetch;
    use crate::schedules::Own;
    use crate::{ControlPlane, MasterKey, Settings};

    #[tokio::test]
    async fn workers_that_see_the_same_due_time_run_it_once() {
        let test = TestDatabase::new().await;
        let settings = Settings { database: test.database.clone(), ..Settings::default() };
        let control = ControlPlane::open(settings, &MasterKey::generate()).await.unwrap();
        let (plane, action) = (control.plane(), Some(Action::post("/agents")));
        let mut writer = Writer::for_system(plane).await.unwrap();
        Own { id: "s", description: "", cron: "@yearly", action }.seed(&mut writer, true).await.unwrap();
        let address = Address::new("schedules", "default", "pult.s");
        let mut seen = fetch::<Schedule>(&mut writer.tx, &address).await.unwrap();
        seen.state.next_run_at = Some(Time::default());
        save::<Schedule>(&mut writer.tx, &seen).await.unwrap();
        writer.tx.commit().await.unwrap();

        let outcomes = join_all((0..4).map(|_| Box::pin(tend(plane, &seen)))).await;
        assert!(outcomes.iter().all(Result::is_ok));
        let mut reader = plane.store.read().await.unwrap();
        assert_eq!(reader.list(&Filter::collection("agents"), None, 10).await.unwrap().len(), 1);
        drop(reader);
        control.close().await;
    }
}
