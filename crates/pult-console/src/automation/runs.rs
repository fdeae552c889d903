//! A run's page: the graph of its steps, its log as it comes, and the way to stop it.

use axum::extract::Path;
use axum::response::Response;
use axum::routing::{get, post};
use maud::{Markup, html};
use pult_api::automation::run::{RunLog, RunState, RunStatus, Step};
use pult_api::automation::step_view::edges;
use pult_api::resource::{Page as List, Resource, wire_name};
use pult_client::Link;
use pult_flow::{Outline, OutlineEdge, OutlineNode};
use serde_json::json;

use crate::agents::drawing::{Marks, anchor, named_drawing};
use crate::page::{Page, Result, Trouble};
use crate::submission::{Submission, follow};
use crate::ui::{self, Header, Tone};
use crate::visit::Visit;
use crate::{ROOT, Routes, resources};

/// A page, and so a drawing, has no more.
const MOST_STEPS: &str = "100";
const TAIL_BYTES: &str = "65536";
const MOST_LINES: usize = 300;

pub fn routes() -> Routes {
    Routes::new()
        .route(&format!("{ROOT}/runs/{{id}}"), get(show))
        .route(&format!("{ROOT}/runs/{{id}}/cancel"), post(cancel))
}

async fn show(visit: Visit, Path(id): Path<String>) -> Result<Page> {
    let (kind, link) = (visit.kind("runs")?, visit.link("runs").join(&id));
    // The run comes first, so that a page which stops following has every step and line.
    let run: Resource = visit.api.get(&link).await?;
    let state: RunState = serde_json::from_value(run.state.clone()).map_err(Trouble::internal)?;
    let page = link.join("steps").with("limit", MOST_STEPS).with("cursor", visit.query.get("cursor"));
    let steps: List<Step> = visit.api.get(&page).await?;
    let header = Header {
        title: &id,
        back: Some(("Runs", visit.href(&["runs"]))),
        mark: html! { span #status data-follows { (ui::badge(state.status.name())) } },
        actions: html! {
            a.button href="#log" { "Go to the log" }
            @if kind.manageable {
                #stop data-follows {
                    @if state.status.is_open() {
                        (ui::form(&visit, &visit.href(&["runs", &id, "cancel"]), html! { button.button { "Cancel the run" } }))
                    }
                }
                a.button.danger href=(visit.href(&["delete", "runs", &id])) { "Delete" }
            }
        },
        ..Header::default()
    };
    let body = html! {
        (header)
        #steps.stack data-live=[(!state.status.has_ended()).then_some(700)] {
            (notices(&run, &state))
            (ui::card("Steps", html! {
                @if steps.items.is_empty() {
                    p.muted { "It has taken none." }
                } @else {
                    @if steps.next_cursor.is_some() || visit.query.get("cursor").is_some() {
                        p.muted {
                            "This is a part of its steps, oldest first, without the lines to other pages. "
                            code { "pult run graph " (id) } " draws them all."
                        }
                    }
                    (graph(&steps.items))
                    (table(&steps.items))
                }
                (ui::pager(&visit, steps.next_cursor.as_deref()))
            }))
        }
        (log(&visit, &link, &id).await?)
        (resources::summary(&visit, kind, &run).await)
    };
    Ok(Page::new(&id, body))
}

fn notices(run: &Resource, state: &RunState) -> Markup {
    let is_managed = run.fields.get("mode").is_some_and(|mode| mode == "managed");
    html! {
        @if state.status == RunStatus::Pending && !is_managed {
            (ui::notice(Tone::Busy, html! {
                "It waits for a leader. Start the pipeline's binary with " code { "--run " (run.id) } "."
            }))
        }
        @if let Some(error) = &state.error {
            @let is_wanted = state.outcome.unwrap_or(state.status) == RunStatus::Cancelled;
            (ui::notice(if is_wanted { Tone::Plain } else { Tone::Bad }, html! { (ui::sentence(error)) }))
        }
        @if state.status == RunStatus::Ending {
            (ui::notice(if state.cleanup.is_some() { Tone::Warn } else { Tone::Busy }, html! {
                "Its activities are being stopped, and what it owns is being deleted. "
                (state.cleanup.as_deref().map(ui::sentence).unwrap_or_default())
            }))
        }
    }
}

fn graph(steps: &[Step]) -> Markup {
    let (mut outline, mut marks) = (Outline::default(), Marks::default());
    let sources = edges(steps.iter().map(|step| (&*step.key, &*step.after)));
    for (target, (step, sources)) in steps.iter().zip(sources).enumerate() {
        let edge = |source: usize| OutlineEdge {
            source,
            output: steps[source].key.clone(),
            target,
            field: step.key.clone(),
        };
        outline.edges.extend(sources.into_iter().map(edge));
        let status = step.status.name();
        outline.nodes.push(OutlineNode {
            name: step.key.clone(),
            id: step.name.clone(),
            component: wire_name(&step.kind),
        });
        marks.nodes.insert(target, (Tone::of(status), status.into()));
    }
    named_drawing("The graph of the steps", &outline, &marks)
}

fn table(steps: &[Step]) -> Markup {
    let rows = html! {
        @for (index, step) in steps.iter().enumerate() {
            tr {
                td { a href={ "#" (anchor(index)) } { (step.key) } }
                td { (ui::words(&wire_name(&step.kind))) }
                td { (ui::badge(step.status.name())) }
                td.number {
                    @if let Some((end, start)) = step.ended_at.zip(step.started_at) { (ui::duration(end.since(start))) }
                }
                td { (step.summary()) }
            }
        }
    };
    ui::table("Steps", ["Step", "Kind", "Status", "#Took", "What"], rows)
}

async fn log(visit: &Visit, run: &Link, id: &str) -> Result<Markup> {
    let log: RunLog = visit.api.get(&run.join("logs").with("tail", TAIL_BYTES)).await?;
    Ok(html! {
        #log.stack data-follows {
            @if log.items.is_empty() {
                p { "Its log is empty." }
            } @else {
                small {
                    "The latest lines, newest first. "
                    code { "pult run logs " (id) " --follow" } " prints every line."
                }
                ol.card.workload-lines aria-label="Log" {
                    @for item in log.items.iter().rev().take(MOST_LINES) {
                        li title=(item.at) {
                            span.muted { (item.source) @if let Some(machine) = &item.machine_id { "@" (machine) } " | " }
                            (item.line)
                        }
                    }
                }
            }
        }
    })
}

async fn cancel(Path(id): Path<String>, sent: Submission) -> Result<Response> {
    let accepted = sent.post(&sent.link("runs").join(&id).verb("cancel"), &json!({})).await?;
    Ok(follow(&accepted, &sent.href(&["runs", &id])))
}
