//! The audit log: who changed what, from what to what, and who was refused.

mod verify;

use axum::response::{IntoResponse as _, Response};
use maud::{Markup, html};
use pult_api::audit::AuditEntry;
use pult_api::resource::{Page as List, resource_name, wire_name};
use pult_client::Link;
use serde_json::{Map, Value};

pub use self::verify::verify;
use super::filters::{self, Filters, exact_time, place};
use crate::page::{Page, Result};
use crate::ui::{self, Header, Icon};
use crate::visit::Visit;

const FILTERS: [&str; 4] = ["actor", "action", "resource", "outcome"];
const PAGE: &str = "50";
/// These two keep a page small. The export has everything.
const MOST_FIELDS: usize = 12;
const LONGEST_VALUE: usize = 120;

pub async fn list(visit: Visit) -> Result<Response> {
    let namespace = filters::reach(&visit, "auditor").await?;
    let link = filters::with_filters(&visit, Link::to("audit").with("namespace", namespace), &FILTERS);
    let found = match filters::with_bounds(&visit, link) {
        Ok(link) if filters::wants_export(&visit) => return filters::export(&visit, &link).await,
        Ok(link) => visit.api.get(&link.with("limit", PAGE).with("cursor", visit.query.get("cursor"))).await,
        Err(trouble) => Err(trouble),
    };
    let found: Result<List<AuditEntry>> = filters::in_place(found)?;
    let form = Filters { visit: &visit, trouble: found.as_ref().err() };
    let lead = format!("Who changed what and who was refused {}, newest first.", place(namespace));
    let actions = html! {
        @if filters::spans_installation(&visit, "auditor").await? {
            a.button href=(visit.href(&["audit", "verify"])) { (Icon::Policy) "Verify the chain" }
        }
        @if found.is_ok() { (filters::export_button(&visit)) }
    };
    let titles = ["Time (UTC)", "Actor", "Action and resource", "Outcome", "Details"];
    let body = html! {
        (Header { title: "Audit", lead: &lead, actions, ..Header::default() })
        (form.form(&[], html! {
            (form.text("actor", "Actor", "human:ada"))
            (form.text("action", "Action", "key.revoke"))
            (form.text("resource", "Resource", "keys/search"))
            (form.bounds())
            (form.choice("outcome", "Outcome", &[("accepted", "Accepted"), ("refused", "Refused")]))
        }))
        @if let Ok(found) = &found {
            @if found.items.is_empty() {
                @let advice = "Every change and refusal is listed. Filters match whole values.";
                (ui::empty(Icon::Ledger, "No entries", advice, html! {}))
            } @else {
                @let rows = html! { @for entry in &found.items { (row(&visit, entry)) } };
                .log.audit { (ui::table("Audit log", titles, rows)) }
            }
            (ui::pager(&visit, found.next_cursor.as_deref()))
        }
    };
    Ok(Page::new("Audit", body).into_response())
}

fn row(visit: &Visit, entry: &AuditEntry) -> Markup {
    let name = resource_name(&entry.resource_link);
    // An auditor who is no admin would be refused at the other end of a link.
    let is_linked = visit.has("admin")
        && !entry.action.ends_with(".delete")
        && visit.kind(name.split('/').next().unwrap_or(name)).is_ok_and(|kind| kind.readable);
    let only = |filter: &str, value: &str| visit.here(&[(filter, Some(value)), ("cursor", None)]);
    html! {
        tr {
            td { (exact_time(entry.at)) }
            td.wraps { a.quiet href=(only("actor", &entry.actor)) { (entry.actor) } }
            td.wraps.deed {
                a.quiet href=(only("action", &entry.action)) { code { (entry.action) } }
                small { @if is_linked { a href=(visit.href_of(&entry.resource_link)) { (name) } } @else { (name) } }
            }
            td { (ui::badge(&wire_name(&entry.outcome))) }
            td.wraps.details { (details(visit, entry)) }
        }
    }
}

fn details(visit: &Visit, entry: &AuditEntry) -> Markup {
    let (summary, state) = match (&entry.before, &entry.after) {
        (None, Some(after)) => ("As created", Some(after)),
        (Some(before), None) => ("As it was", Some(before)),
        _ => ("More", None),
    };
    html! {
        @if let Some(refusal) = &entry.refusal {
            p { (refusal.status) " " (refusal.code) span.muted { " at " } code { (refusal.route) } }
        }
        @for change in entry.changes.iter().take(MOST_FIELDS) {
            p {
                span.muted { (change.field) } " " del { (brief(&change.from)) }
                span aria-hidden="true" { " → " } span.unseen { " became " } ins { (brief(&change.to)) }
            }
        }
        (omission(entry.changes.len()))
        details {
            summary { (summary) }
            @for shown in [state, entry.input.as_object()].into_iter().flatten() { (fields(shown)) }
            p.muted {
                "Entry " (entry.sequence)
                @if let Some(namespace) = &entry.namespace { " in " (namespace) }
                @if let Some(token) = &entry.token_id { ", with the token " (token) }
            }
            @if visit.has("admin") && !entry.operation_id.is_empty() {
                a href=(visit.href(&["operations", &entry.operation_id])) { "See the operation" }
            }
        }
    }
}

fn fields(all: &Map<String, Value>) -> Markup {
    html! {
        @for (name, value) in all.iter().take(MOST_FIELDS) { p { span.muted { (name) } " " (brief(value)) } }
        (omission(all.len()))
    }
}

fn omission(fields: usize) -> Markup {
    html! { @if fields > MOST_FIELDS { p.muted { (fields - MOST_FIELDS) " more in the export" } } }
}

/// As it was recorded. A time is not made relative, since the log is a record.
fn brief(value: &Value) -> String {
    let text = match value {
        Value::Null => "none".into(),
        Value::String(text) if !text.is_empty() => text.clone(),
        other => other.to_string(),
    };
    if text.chars().count() > LONGEST_VALUE { format!("{text:.LONGEST_VALUE$}…") } else { text }
}
