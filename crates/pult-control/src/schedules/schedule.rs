//! The kind.

use futures_util::future::BoxFuture;
use pult_api::operation::Failure;
use pult_api::time::Time;
use pult_store::{Filter, Record, Transaction};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Action, calendar, own};
use crate::auth::{Author, Caller, Right, SYSTEM};
use crate::error::{Error, Findings, Result};
use crate::model::{About, Kind, Scope, Typed, Writer, fetch, save, typed};
use crate::plane::Plane;

/// All schedules are read every second.
const MOST_IN_A_NAMESPACE: usize = 100;

pub struct Schedule;

/// A command that runs by the clock, with the current rights of whoever changed the schedule last.
#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleSpec {
    #[serde(default)]
    pub description: String,
    /// Minute, hour, day, month and weekday, such as `30 2 * * 1-5`. A sixth field in front is the second.
    pub cron: String,
    /// Such as `Europe/Berlin`.
    #[serde(default = "utc")]
    pub timezone: String,
    #[serde(default = "yes")]
    pub enabled: bool,
    /// The command to run. Only pult's own chores have none.
    pub action: Option<Action>,
}

fn utc() -> String {
    calendar::UTC.into()
}

const fn yes() -> bool {
    true
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleState {
    /// It lies in the past while the last run is still going.
    pub next_run_at: Option<Time>,
    pub last_run: Option<Run>,
    /// Why pult has disabled it.
    pub stopped_because: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "ScheduledRun")]
pub struct Run {
    pub due_at: Time,
    pub started_at: Time,
    pub ended_at: Option<Time>,
    pub outcome: Outcome,
    pub operation_id: Option<String>,
    pub error: Option<Failure>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ScheduledRunOutcome")]
pub enum Outcome {
    Running,
    Succeeded,
    Failed,
    Cancelled,
    /// The command was not accepted, and changed nothing.
    Refused,
    /// Its operation is no longer kept.
    Unknown,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SchedulePrivate {
    /// A change clears it, and its own transaction fills it in again.
    editor: Option<Author>,
    /// Likewise only within the transaction of a change.
    #[serde(default)]
    has_new_action: bool,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleFacts {
    /// Whose rights the action has.
    runs_as: Option<String>,
}

impl Run {
    pub fn starting_now(due_at: Time) -> Self {
        Self {
            due_at,
            started_at: Time::now(),
            ended_at: None,
            outcome: Outcome::Running,
            operation_id: None,
            error: None,
        }
    }

    pub fn ended_by(self, outcome: Outcome, error: Option<Error>) -> Self {
        let error = error.map(Error::into_problem).map(|problem| Failure::new(&problem.code, problem.detail));
        Self { outcome, error, ended_at: Some(Time::now()), ..self }
    }
}

impl Schedule {
    /// Who it runs as now. It fails if they could no longer make this schedule.
    pub(super) async fn runner(plane: &Plane, schedule: &Typed<Self>) -> Result<Caller> {
        if own::is_own(schedule) {
            return Ok(own::caller());
        }
        let editor = schedule.private.editor.as_ref();
        let editor = editor.ok_or_else(|| Error::new(401, "unauthenticated", "it has no editor"))?;
        let caller = editor.as_caller(plane).await?;
        caller.authorize(Right::Admin, &schedule.address.namespace).map(|()| caller)
    }

    pub(super) fn runs_as(schedule: &Typed<Self>) -> Option<String> {
        let editor = schedule.private.editor.as_ref().map(|editor| editor.subject.clone());
        editor.or_else(|| own::is_own(schedule).then(|| SYSTEM.into()))
    }

    /// Gives a schedule back to its editor, within the transaction of a change by a caller who has no
    /// rights to run it with. That change must have left the action as it was.
    pub async fn keep_editor(tx: &mut Transaction, before: &Record) -> Result<()> {
        let mut schedule = fetch::<Self>(tx, &before.address).await?;
        schedule.private.editor = typed::<Self>(before)?.private.editor;
        save::<Self>(tx, &schedule).await
    }

    /// For `GET /health`: a state and its reason. A failed operation shows there by itself.
    pub fn trouble(schedule: &Typed<Self>) -> Option<(&'static str, String)> {
        if let Some(reason) = &schedule.state.stopped_because {
            return Some(("stopped", reason.clone()));
        }
        let run = schedule.state.last_run.as_ref().filter(|_| schedule.spec.enabled)?;
        let error = run.error.as_ref().filter(|_| run.operation_id.is_none())?;
        Some(("failed", format!("its last run failed: {}", error.message)))
    }
}

impl Kind for Schedule {
    const ABOUT: About = About {
        names: &["/description"],
        columns: &[
            ("CRON", "/cron"),
            ("ENABLED", "/enabled"),
            ("RUNS AS", "/runsAs"),
            ("LAST RUN", "/state/lastRun/startedAt"),
            ("OUTCOME", "/state/lastRun/outcome"),
            ("NEXT RUN", "/state/nextRunAt"),
        ],
        ..About::new("Schedule", "schedules", "schedule", Scope::Namespace)
    };

    type Spec = ScheduleSpec;
    type State = ScheduleState;
    type Private = SchedulePrivate;
    type Derived = ScheduleFacts;

    fn validate(schedule: &mut Typed<Self>, before: Option<&Typed<Self>>, findings: &mut Findings) {
        let spec = &schedule.spec;
        if before.is_some_and(|before| before.spec == *spec) {
            return;
        }
        let is_free = before.is_some() || !schedule.address.id.starts_with(own::PREFIX);
        findings.require(is_free, "id", "must not start with `pult.`, as pult's own schedules do");
        findings.require_line(&spec.description, "description");
        let next = calendar::next(&spec.cron, &spec.timezone, Time::now());
        let action = spec.action.as_ref().ok_or_else(|| Error::invalid("action", "is required"));
        let action = action.and_then(Action::validate);
        for error in [next.as_ref().err(), action.as_ref().err()].into_iter().flatten() {
            error.0.errors.iter().for_each(|error| findings.add(&error.field, &error.message));
        }
        schedule.state.next_run_at = next.ok().filter(|_| spec.enabled);
        let has_new_action = before.is_none_or(|before| before.spec.action != spec.action);
        schedule.state.stopped_because = None;
        schedule.private = SchedulePrivate { editor: None, has_new_action };
    }

    fn guard_change(schedule: &Typed<Self>) -> Result<()> {
        if !own::is_own(schedule) {
            return Ok(());
        }
        let detail = format!("{} is pult's own, and follows the server's settings", schedule.address);
        Err(Error::conflict("owned_by_pult", detail))
    }

    fn guard_deletion(schedule: &Typed<Self>) -> Result<()> {
        Self::guard_change(schedule)
    }

    fn accompany<'a>(
        writer: &'a mut Writer,
        schedule: &'a Typed<Self>,
        is_new: bool,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(note_editor(writer, schedule, is_new))
    }

    fn derived(schedule: &Typed<Self>) -> ScheduleFacts {
        ScheduleFacts { runs_as: Self::runs_as(schedule) }
    }

    /// No change may be undone, which would put the earlier action under the later editor's name.
    fn narrows(_: &Typed<Self>, _: &Typed<Self>) -> bool {
        true
    }
}

async fn note_editor(writer: &mut Writer, schedule: &Typed<Schedule>, is_new: bool) -> Result<()> {
    let needs_editor = schedule.private.editor.is_none() && !schedule.phase.is_leaving();
    let Some(caller) = writer.caller.clone().filter(|_| needs_editor) else { return Ok(()) };
    let namespace = &schedule.address.namespace;
    let filter =
        Filter { namespace: Some(namespace.clone()), ..Filter::collection(Schedule::ABOUT.collection) };
    if is_new && writer.tx.list(&filter, None, MOST_IN_A_NAMESPACE + 1).await?.len() > MOST_IN_A_NAMESPACE {
        let detail = format!("a namespace holds at most {MOST_IN_A_NAMESPACE} schedules; delete one first");
        return Err(Error::conflict("schedule_limit_reached", detail));
    }
    // An admin may switch off a schedule whose action they could not run.
    let needs_right = schedule.private.has_new_action || schedule.spec.enabled;
    if let Some(action) = schedule.spec.action.as_ref().filter(|_| needs_right) {
        action.call_by(&writer.plane, &caller, namespace)?;
    }
    let mut schedule = fetch::<Schedule>(&mut writer.tx, &schedule.address).await?;
    let editor = Some(Author::of(&mut writer.tx, &caller).await?);
    schedule.private = SchedulePrivate { editor, has_new_action: false };
    save::<Schedule>(&mut writer.tx, &schedule).await
}
