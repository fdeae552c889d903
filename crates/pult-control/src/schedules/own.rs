//! pult's own schedules. They follow the server's settings, and no client changes or deletes them.

use std::time::Duration;

use pult_api::resource::{DEFAULT_NAMESPACE, Labels, Phase};
use pult_api::selector::OWN_LABEL;
use pult_api::time::Time;
use pult_store::{Address, Reader};
use tokio::time::sleep;

use super::calendar::{self, UTC};
use super::schedule::{Outcome, Run, ScheduleSpec};
use super::{Action, Schedule};
use crate::auth::{Caller, Credential, Role, SYSTEM};
use crate::error::Result;
use crate::model::{Kind as _, Typed, Writer, blank, find, save, untyped};
use crate::plane::Plane;

pub(super) const PREFIX: &str = "pult.";
/// Clients cannot write it.
const EACH_MINUTE: &str = "* * * * *";

pub struct Own<'a> {
    /// Without the prefix `pult.`.
    pub id: &'static str,
    pub description: &'static str,
    /// In UTC.
    pub cron: &'a str,
    /// It runs with every right. Without one, it is a chore that [`Own::repeat`] does.
    pub action: Option<Action>,
}

pub static RETENTION: Own = Own {
    id: "retention",
    description: "Removes activity, usage and operations that are past their retention",
    cron: EACH_MINUTE,
    action: None,
};
pub static PRUNING_AUDIT: Own = Own {
    id: "audit-retention",
    description: "Removes audit entries that are past their retention",
    cron: EACH_MINUTE,
    action: None,
};
pub static TASK_RETENTION: Own = Own {
    id: "task-retention",
    description: "Removes the tasks and jobs that are past the environment's retention_config",
    cron: EACH_MINUTE,
    action: None,
};
pub static FORGETTING: Own = Own {
    id: "replays",
    description: "Forgets old idempotency keys, and the changes that a watch resumes from",
    cron: EACH_MINUTE,
    action: None,
};
pub static BULK_PREVIEWS: Own = Own {
    id: "bulk-previews",
    description: "Removes bulk previews that are a day old",
    cron: "0 * * * *",
    action: None,
};

pub async fn seed_chores(writer: &mut Writer) -> Result<()> {
    for chore in [&RETENTION, &TASK_RETENTION, &FORGETTING, &BULK_PREVIEWS] {
        chore.seed(writer, true).await?;
    }
    let prunes_audit = writer.plane.settings.audit_retention.is_some();
    PRUNING_AUDIT.seed(writer, prunes_audit).await
}

pub(super) fn is_own(schedule: &Typed<Schedule>) -> bool {
    schedule.labels.contains_key(OWN_LABEL)
}

pub(super) fn caller() -> Caller {
    Caller::new(Credential::Local, SYSTEM.into(), Role::Admin)
}

impl Own<'_> {
    fn address(&self) -> Address {
        Address::new(Schedule::ABOUT.collection, DEFAULT_NAMESPACE, &format!("{PREFIX}{}", self.id))
    }

    pub async fn is_enabled(&self, reader: &mut Reader) -> Result<bool> {
        Ok(find::<Schedule>(reader, &self.address()).await?.is_some_and(|schedule| schedule.spec.enabled))
    }

    /// Call it at every start. One that has never been enabled is not listed.
    pub async fn seed(&self, writer: &mut Writer, enabled: bool) -> Result<()> {
        let spec = ScheduleSpec {
            description: self.description.into(),
            cron: self.cron.into(),
            timezone: UTC.into(),
            enabled,
            action: self.action.clone(),
        };
        let mut schedule = match find::<Schedule>(&mut writer.tx, &self.address()).await? {
            None if !enabled => return Ok(()),
            None => Typed::<Schedule> {
                phase: Phase::Ready,
                labels: Labels::from([(OWN_LABEL.into(), "true".into())]),
                ..blank(self.address(), spec)
            },
            Some(known) if known.spec == spec => return Ok(()),
            Some(known) => Typed::<Schedule> { spec, revision: known.revision + 1, ..known },
        };
        schedule.state.next_run_at = Some(calendar::next(self.cron, UTC, Time::now())?).filter(|_| enabled);
        save::<Schedule>(&mut writer.tx, &schedule).await
    }

    /// Does a chore now and at each of its times, and notes each run on its schedule.
    pub async fn repeat<F: Future<Output = Result<()>>>(&self, plane: &Plane, work: impl Fn() -> F) {
        let mut due_at = Time::now();
        loop {
            let run = Run::starting_now(due_at);
            let run = match work().await {
                Ok(()) => run.ended_by(Outcome::Succeeded, None),
                Err(error) => run.ended_by(Outcome::Failed, Some(error)),
            };
            // A sleep can end a moment before the wall clock gets there.
            let now = Time::now() + Duration::from_millis(100);
            due_at = calendar::next(self.cron, UTC, now).unwrap_or(Time::NEVER);
            // An error has been logged where it arose.
            let _ = self.note(plane, run, due_at).await;
            // Whichever clock gets there first, since the wall clock may jump either way.
            let on_the_wall = async {
                while Time::now() < due_at {
                    sleep(Duration::from_secs(1)).await;
                }
            };
            let _ = tokio::time::timeout(due_at.since(Time::now()), on_the_wall).await;
        }
    }

    async fn note(&self, plane: &Plane, run: Run, next_run_at: Time) -> Result<()> {
        let mut tx = plane.store.write().await?;
        if let Some(mut schedule) = find::<Schedule>(&mut tx, &self.address()).await? {
            (schedule.state.last_run, schedule.state.next_run_at) = (Some(run), Some(next_run_at));
            tx.touch(&untyped::<Schedule>(&schedule)?).await?;
        }
        Ok(tx.commit().await?)
    }
}
