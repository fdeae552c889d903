//! Who owns an agent, and who may call it.

use axum::extract::Path;
use axum::http::Method;
use axum::response::{IntoResponse as _, Response};
use maud::{Markup, html};
use pult_api::resource::{Accepted, Page as List};
use serde::Deserialize;
use serde_json::{Value, json};

use super::agent::Agent;
use crate::page::{Page, Result, Trouble};
use crate::submission::{Fields, Submission, follow};
use crate::ui::{self, Field};
use crate::visit::Visit;

const PAGE_SIZE: &str = "50";

#[derive(Deserialize)]
struct Relationship {
    id: String,
    revision: i64,
    relation: String,
    subject: String,
    phase: String,
}

pub fn owner(text: &str) -> Result<Value> {
    match text.split_once(':') {
        Some((category @ ("human" | "service"), id)) if !id.is_empty() => {
            Ok(json!({"type": category, "id": id}))
        }
        _ => Err(Trouble::invalid("owner", "must be human:NAME or service:NAME")),
    }
}

pub async fn show(visit: Visit, Path(id): Path<String>) -> Result<Page> {
    page(&visit, &id, &Fields::default(), None).await
}

pub async fn transfer(Path(id): Path<String>, submission: Submission) -> Result<Response> {
    let link = submission.link("agents").join(&id).verb("transfer-owner");
    let wanted = submission.form.get("nobody").is_none().then(|| submission.form.raw("owner").trim());
    let outcome = match wanted.map(owner).transpose() {
        Ok(owner) => submission.post(&link, &json!({"owner": owner})).await,
        Err(trouble) => Err(trouble),
    };
    match outcome {
        // Its last owner no longer sees it.
        Ok(accepted) if !submission.has("admin") => Ok(follow(&accepted, &submission.href(&["agents"]))),
        outcome => conclude(&submission, &id, outcome).await,
    }
}

pub async fn add_invoker(Path(id): Path<String>, submission: Submission) -> Result<Response> {
    let subject = submission.form.get("subject").unwrap_or_default();
    let body = json!({"resource": format!("agent:{id}"), "relation": "invoker", "subject": subject});
    conclude(&submission, &id, submission.post(&submission.link("relationships"), &body).await).await
}

pub async fn remove_invoker(Path(id): Path<String>, submission: Submission) -> Result<Response> {
    let link = submission.link("relationships").join(submission.form.raw("relationship"));
    let revision = submission.form.raw("revision").parse().ok();
    conclude(&submission, &id, submission.send(Method::DELETE, &link, String::new(), revision).await).await
}

async fn conclude(submission: &Submission, id: &str, outcome: Result<Accepted>) -> Result<Response> {
    match outcome {
        Ok(accepted) => Ok(follow(&accepted, &submission.href(&["agents", id, "access"]))),
        Err(trouble) => Ok(page(submission, id, &submission.form, Some(&trouble)).await?.into_response()),
    }
}

async fn page(visit: &Visit, id: &str, typed: &Fields, trouble: Option<&Trouble>) -> Result<Page> {
    let agent = Agent::load_managed(visit, id).await?;
    let link = agent.link(visit).join("relationships").with("limit", PAGE_SIZE);
    let related: List<Relationship> = visit.api.get(&link.with("cursor", visit.query.get("cursor"))).await?;
    let invokers: Vec<_> = related.items.iter().filter(|it| it.relation == "invoker").collect();
    let subject = Field {
        name: "subject",
        label: "New invoker",
        hint: "Such as human:ada, service:search or group:support.",
        required: true,
        trouble,
        ..Field::default()
    };
    let is_admin = visit.has("admin");
    let new_owner = Field {
        name: "owner",
        label: "New owner",
        hint: if is_admin {
            "Such as human:ada or service:search."
        } else {
            "Such as human:ada. You lose your rights to the agent, and cannot take them back."
        },
        ..subject
    };
    let content = html! {
        (ui::refusal(trouble))
        .columns {
            (ui::card("Invokers", html! {
                p.muted { "They see the agent, and call it with their own token." }
                #invokers data-follows {
                    @if invokers.is_empty() { p { "Nobody is an invoker yet." } }
                    @else { ul.changes { @for each in &invokers { (invoker(visit, &agent, each)) } } }
                }
                @if trouble.is_none() { (ui::pager(visit, related.next_cursor.as_deref())) }
                (ui::form(visit, &agent.href(visit, &["invokers"]), html! {
                    .stack { (subject.input("text", typed.raw("subject"))) .actions { button.button { "Add" } } }
                }))
            }))
            (ui::card("Owner", html! {
                p.muted { "The owner calls and manages the agent, which gets only the secrets that its owner may use." }
                p { @if let Some(owner) = &agent.owner { strong { (owner) } } @else { "It has no owner." } }
                (ui::form(visit, &agent.href(visit, &["transfer"]), html! {
                    .stack {
                        (new_owner.input("text", typed.raw("owner")))
                        .actions {
                            button.button.danger { "Transfer" }
                            @if is_admin && agent.owner.is_some() {
                                button.button.danger name="nobody" value="true" formnovalidate { "Remove the owner" }
                            }
                        }
                    }
                }))
            }))
        }
    };
    Ok(agent.page(visit, "access", content))
}

fn invoker(visit: &Visit, agent: &Agent, relationship: &Relationship) -> Markup {
    let Relationship { id, revision, subject, phase, .. } = relationship;
    let removal = html! {
        input type="hidden" name="relationship" value=(id);
        input type="hidden" name="revision" value=(revision);
        button.button.small aria-label={ "Remove " (subject) } { "Remove" }
    };
    html! {
        li { .card-head {
            span { (subject) @if phase != "ready" { " " (ui::badge(phase)) } }
            @if phase != "deleting" { (ui::form(visit, &agent.href(visit, &["invokers", "remove"]), removal)) }
        } }
    }
}
