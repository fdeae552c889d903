//! The list of operations, and the page of one.

use axum::extract::Path;
use axum::response::{IntoResponse as _, Redirect, Response};
use maud::{Markup, html};
use pult_api::operation::{Operation, OperationState, StepState};
use pult_api::resource::{Accepted, Page as List, resource_name, wire_name};
use pult_client::Link;
use serde_json::json;

use super::timeline::{end, timeline};
use crate::page::{Page, Result, Trouble};
use crate::submission::Submission;
use crate::ui::{self, Field, Header, Icon, Tone};
use crate::visit::Visit;

const PAGE_SIZE: &str = "50";

fn resource_link(visit: &Visit, operation: &Operation) -> Markup {
    let is_gone = operation.type_name.ends_with(".delete") && operation.state == OperationState::Succeeded;
    let name = resource_name(&operation.resource_link);
    html! { @if is_gone { (name) } @else { a href=(visit.href_of(&operation.resource_link)) { (name) } } }
}

fn took(operation: &Operation) -> String {
    ui::duration(end(operation).since(operation.created_at))
}

pub async fn list(visit: Visit) -> Result<Page> {
    let resource = visit.query.get("resource");
    // Without a namespace the list also holds what was done to the installation's own resources.
    let namespace = resource.map(|_| &*visit.namespace).or(visit.query.get("namespace"));
    let link = Link::to("operations").with("namespace", namespace).with("resource", resource);
    let link = link.with("limit", PAGE_SIZE).with("cursor", visit.query.get("cursor"));
    let (found, trouble) = match visit.api.get::<List<Operation>>(&link).await {
        Err(trouble) if trouble.0.errors.iter().any(|error| error.field == "resource") => {
            (None, Some(trouble))
        }
        found => (Some(found?), None),
    };
    let filter = Field {
        name: "resource",
        label: "Resource",
        placeholder: Some("agents/assistant"),
        trouble: trouble.as_ref(),
        ..Field::default()
    };
    let lead = if visit.has("admin") {
        "Every change runs as an operation, which ends once it is confirmed or undone."
    } else {
        "The changes that you asked for. Each ends once it is confirmed or undone."
    };
    let body = html! {
        (Header { title: "Operations", lead, ..Header::default() })
        form.filters method="get" action=(visit.path) role="search" {
            @if let Some(name) = visit.query.get("namespace") { input type="hidden" name="namespace" value=(name); }
            (filter.input("search", resource.unwrap_or_default()))
            button.button { "Filter" }
            @if resource.is_some() { a.button href=(visit.href(&["operations"])) { "Clear" } }
        }
        @if let Some(found) = found {
            @let is_open = found.items.iter().any(|operation| !operation.state.has_ended());
            #operations.stack data-live=(if is_open { 1000 } else { 10_000 }) {
                @if found.items.is_empty() {
                    @let advice = match resource {
                        Some(_) => "None that you may see has changed this resource.",
                        None => "One appears here for each change that you make.",
                    };
                    (ui::empty(Icon::Steps, "No operations", advice, html! {}))
                } @else {
                    (table(&visit, &found.items))
                }
                (ui::pager(&visit, found.next_cursor.as_deref()))
            }
        }
    };
    Ok(Page::new("Operations", body))
}

fn table(visit: &Visit, operations: &[Operation]) -> Markup {
    let titles = ["Operation", "Resource", "State", "Steps", "Requested by", "Started", "#Took"];
    let rows = html! {
        @for operation in operations {
            @let done = operation.steps.iter().filter(|step| step.state == StepState::Succeeded).count();
            tr.operation {
                td { a href=(visit.href(&["operations", &operation.id])) { (operation.type_name) } }
                td { (resource_link(visit, operation)) }
                td { (ui::badge(&wire_name(&operation.state))) }
                td.muted {
                    @if operation.state == OperationState::Succeeded { (done) " of " (operation.steps.len()) }
                    @else { (ui::words(&operation.phase)) }
                }
                td { (operation.requester) }
                td { (ui::time(operation.created_at)) }
                td.number { (took(operation)) }
            }
        }
    };
    ui::table("Operations", titles, rows)
}

pub async fn show(visit: Visit, Path(id): Path<String>) -> Result<Page> {
    page(&visit, &id, None).await
}

pub async fn cancel(Path(id): Path<String>, submission: Submission) -> Result<Response> {
    match submission.post::<Accepted>(&Link::to("operations").join(&id).verb("cancel"), &json!({})).await {
        Ok(_) => Ok(Redirect::to(&submission.href(&["operations", &id]).to_string()).into_response()),
        Err(trouble) => Ok(page(&submission, &id, Some(&trouble)).await?.into_response()),
    }
}

pub fn cancel_button(visit: &Visit, operation: &Operation) -> Markup {
    let action = visit.href(&["operations", &operation.id, "cancel"]);
    html! {
        @if operation.cancellable { (ui::form(visit, &action, html! { button.button.danger { "Cancel and undo" } })) }
    }
}

async fn page(visit: &Visit, id: &str, refusal: Option<&Trouble>) -> Result<Page> {
    let operation: Operation = visit.api.get(&Link::to("operations").join(id)).await?;
    let resource = resource_name(&operation.resource_link);
    let query = operation.resource_link.split_once('?').map_or("", |(_, query)| query);
    let namespace = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "namespace");
    let namespace = namespace.map_or_else(|| visit.namespace.clone(), |(_, name)| name.into_owned());
    let about = |page, resource: &str| visit.href_in(&namespace, &[page]).with("resource", resource);
    // A singleton's link has no id, and this filter needs one.
    let others = about(
        "operations",
        &format!("{}/{}", resource.split('/').next().unwrap_or_default(), operation.resource_id),
    );
    let header = Header {
        title: &operation.type_name,
        back: Some(("Operations", visit.href(&["operations"]))),
        mark: ui::badge(&wire_name(&operation.state)),
        actions: html! {
            a.button href=(others) { (Icon::Steps) "Same resource" }
            @if visit.has("auditor") { a.button href=(about("audit", resource)) { (Icon::Ledger) "Audit entries" } }
            (cancel_button(visit, &operation))
        },
        ..Header::default()
    };
    let facts = [
        ("Resource", resource_link(visit, &operation)),
        ("Requested by", html! { (operation.requester) }),
        ("Started", ui::time(operation.created_at)),
        (if operation.state.has_ended() { "Took" } else { "Running for" }, html! { (took(&operation)) }),
        ("Id", html! { code { (operation.id) } }),
    ];
    let is_live = !operation.state.has_ended() && refusal.is_none();
    let body = html! {
        #operation.stack data-live=[is_live.then_some(500)] {
            (header)
            (ui::refusal(refusal))
            (outcome(&operation))
            dl.card.brief { @for (name, value) in facts { div { dt { (name) } dd { (value) } } } }
            (ui::card("Steps", timeline(&operation)))
        }
    };
    Ok(Page::new(format!("{} of {}", operation.type_name, operation.resource_id), body))
}

fn outcome(operation: &Operation) -> Markup {
    if operation.state == OperationState::Queued {
        return ui::notice(
            Tone::Busy,
            html! { "It starts once the earlier operations on its resource have ended." },
        );
    }
    let Some(error) = &operation.error else { return html! {} };
    let has = |state| operation.steps.iter().any(|step| step.state == state);
    let undo = match operation.state {
        OperationState::Compensating => "Its steps are being undone.",
        _ if has(StepState::UndoFailed) => "What those steps made may still be there.",
        _ if has(StepState::Succeeded) => "It was past its point of no return, so nothing was undone.",
        _ if has(StepState::Undone) => "Its steps have been undone.",
        _ => "",
    };
    let tone = if operation.state == OperationState::Failed { Tone::Bad } else { Tone::Warn };
    ui::notice(tone, html! { strong { (ui::sentence(&error.message)) } " " (undo) })
}
