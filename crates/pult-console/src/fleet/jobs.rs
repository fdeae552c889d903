//! A job's page: its output as it comes, its results, and the way to stop it.

use axum::extract::Path;
use axum::response::Response;
use axum::routing::{get, post};
use maud::{Markup, html};
use pult_api::fleet::run::{JobLog, JobState, JobStatus, ResultStatus};
use pult_api::resource::Resource;
use pult_client::Link;
use serde_json::json;

use crate::page::{Page, Result, Trouble};
use crate::submission::{Submission, follow};
use crate::ui::{self, Header};
use crate::visit::Visit;
use crate::{ROOT, Routes, resources};

const TAIL_BYTES: &str = "32768";
const MOST_TABS: usize = 24;

pub fn routes() -> Routes {
    Routes::new()
        .route(&format!("{ROOT}/jobs/{{id}}"), get(show))
        .route(&format!("{ROOT}/jobs/{{id}}/cancel"), post(cancel))
}

async fn show(visit: Visit, Path(id): Path<String>) -> Result<Page> {
    let (kind, link) = (visit.kind("jobs")?, Link::to("jobs").join(&id));
    let job: Resource = visit.api.get(&link).await?;
    let state: JobState = serde_json::from_value(job.state.clone()).map_err(Trouble::internal)?;
    let header = Header {
        title: &id,
        back: Some(("Jobs", visit.href(&["jobs"]))),
        mark: html! { span #status data-follows { (ui::badge(state.status.name())) } },
        actions: html! {
            @if kind.manageable {
                #stop data-follows {
                    @if state.status == JobStatus::Running {
                        (ui::form(&visit, &visit.href(&["jobs", &id, "cancel"]), html! { button.button { "Cancel the job" } }))
                    }
                }
                a.button.danger href=(visit.href(&["delete", "jobs", &id])) { "Delete" }
            }
        },
        ..Header::default()
    };
    let body = html! {
        (header)
        (output(&visit, &id, &state).await?)
        (resources::summary(&visit, kind, &job).await)
    };
    Ok(Page::new(&id, body))
}

/// One machine's latest lines. Those that need a look come first.
async fn output(visit: &Visit, id: &str, state: &JobState) -> Result<Markup> {
    let mut results: Vec<_> = state.results.iter().collect();
    results.sort_by_key(|result| match result.status {
        ResultStatus::Failed | ResultStatus::TimedOut | ResultStatus::Lost => 0,
        ResultStatus::Running => 1,
        ResultStatus::Succeeded => 2,
        _ => 3,
    });
    let chosen = visit.query.get("machine").or(results.first().map(|result| result.machine_id.as_str()));
    let link = Link::to("jobs").join(id).join("logs").with("machine", chosen).with("tail", TAIL_BYTES);
    let log: JobLog = visit.api.get(&link).await?;
    let tabs = results.iter().take(MOST_TABS).map(|result| {
        let machine = result.machine_id.as_str();
        (machine, visit.href(&["jobs", id]).with("machine", machine), Some(machine) == chosen)
    });
    Ok(html! {
        #log.stack data-live=[(!state.status.has_ended()).then_some(700)] {
            (ui::tabs("Machines", tabs))
            @if log.items.is_empty() && log.unfinished.is_empty() {
                p { "No output from this machine" @if log.next_cursor.is_some() { " yet" } "." }
            } @else {
                small {
                    "The latest lines, newest first. "
                    code { "pult job logs " (id) " --follow" } " prints every line of every machine."
                }
                ol.card.workload-lines aria-label="Log" {
                    @for item in log.items.iter().chain(&log.unfinished).rev().take(300) { li { (item.line) } }
                }
            }
        }
    })
}

async fn cancel(Path(id): Path<String>, sent: Submission) -> Result<Response> {
    let accepted = sent.post(&Link::to("jobs").join(&id).verb("cancel"), &json!({})).await?;
    Ok(follow(&accepted, &sent.href(&["jobs", &id])))
}
