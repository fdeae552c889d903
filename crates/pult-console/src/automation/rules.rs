//! A rule's history, switch and trial, and a source's events.

use axum::extract::Path;
use axum::http::Method;
use axum::response::Response;
use axum::routing::post;
use maud::{Markup, html};
use pult_api::API_ROOT;
use pult_api::automation::event::{Event, Firing, RuleVerdict};
use pult_api::resource::{self, DEFAULT_NAMESPACE, Resource, wire_name};
use serde_json::{Value, json};

use crate::page::{Page, Result, Trouble};
use crate::submission::{Submission, follow};
use crate::ui::{self, Field, Header, Tone};
use crate::visit::Visit;
use crate::{ROOT, Routes};

const SHOWN: &str = "25";

pub fn routes() -> Routes {
    Routes::new()
        .route(&format!("{ROOT}/rules/{{id}}/switch"), post(switch))
        .route(&format!("{ROOT}/rules/{{id}}/test"), post(test))
}

pub async fn cards(visit: &Visit, rule: &Resource) -> Result<Markup> {
    let (id, unmatched) = (rule.id.as_str(), visit.query.get("unmatched").map(|_| "true"));
    let link = visit.link("rules").join(id).join("history").with("limit", SHOWN).with("unmatched", unmatched);
    let history: resource::Page<Firing> =
        visit.api.get(&link.with("cursor", visit.query.get("cursor"))).await?;
    let is_on = rule.fields.get("enabled") == Some(&Value::Bool(true));
    let switch = html! {
        input type="hidden" name="enabled" value=(!is_on);
        input type="hidden" name="revision" value=(rule.revision);
        button.button { @if is_on { "Switch off" } @else { "Switch on" } }
    };
    let page = visit.href(&["rules", id]);
    let tabs = [
        ("Matches", page.clone(), unmatched.is_none()),
        ("All events", page.with("unmatched", "true"), unmatched.is_some()),
    ];
    let content = html! {
        (ui::tabs("History", tabs))
        @if history.items.is_empty() {
            p.muted { "No event has matched yet." }
        } @else {
            (ui::table("History", ["When", "Outcome", "Action", "Why"], html! {
                @for firing in &history.items { (row(visit, firing)) }
            }))
            (ui::pager(visit, history.next_cursor.as_deref()))
        }
    };
    Ok(html! {
        #switch.row data-follows { (ui::form(visit, &visit.href(&["rules", id, "switch"]), switch)) }
        #firings data-live="2000" { (ui::card("History", content)) }
        (trial_form(visit, id, "", None))
    })
}

fn row(visit: &Visit, firing: &Firing) -> Markup {
    let action = html! { @if let Some(action) = &firing.action { code { (action) } } };
    html! {
        tr {
            td { (ui::time(firing.at)) }
            td { (ui::badge(&wire_name(&firing.outcome))) }
            td {
                @if let Some(id) = &firing.operation_id {
                    a href=(visit.href(&["operations", id])) { (action) }
                } @else { (action) }
            }
            td { .lines { div { (firing.because) } @if let Some(reason) = &firing.reason { div { (ui::sentence(reason)) } } } }
        }
    }
}

fn trial_form(visit: &Visit, id: &str, sample: &str, trouble: Option<&Trouble>) -> Markup {
    let hint = "As JSON. Nothing is changed or sent.";
    let field =
        Field { name: "event", label: "Sample event", hint, required: true, trouble, ..Field::default() };
    let content = html! {
        .stack { (ui::refusal(trouble)) (field.text_area(sample)) .actions { button.button { "Try the rule" } } }
    };
    ui::card("Try it", ui::form(visit, &visit.href(&["rules", id, "test"]), content))
}

async fn switch(Path(id): Path<String>, sent: Submission) -> Result<Response> {
    let body = json!({"enabled": sent.form.get("enabled") == Some("true")}).to_string();
    let revision = sent.form.get("revision").and_then(|revision| revision.parse().ok());
    let accepted = sent.send(Method::PATCH, &sent.link("rules").join(&id), body, revision).await?;
    Ok(follow(&accepted, &sent.href(&["rules", &id])))
}

async fn test(Path(id): Path<String>, sent: Submission) -> Result<Page> {
    let (sample, title) = (sent.form.raw("event"), format!("Try {id}"));
    let verdict = match serde_json::from_str::<Value>(sample) {
        Ok(event) => sent.post(&sent.link("rules").join(&id).verb("test"), &json!({"event": event})).await,
        Err(error) => Err(Trouble::invalid("event", format!("is not JSON: {error}"))),
    };
    let header = Header { title: &title, back: Some((&id, sent.href(&["rules", &id]))), ..Header::default() };
    let body = html! {
        (header)
        @if let Ok(verdict) = &verdict { (shown(verdict)) }
        (trial_form(&sent, &id, sample, verdict.as_ref().err()))
    };
    Ok(Page::new(title, body))
}

fn shown(verdict: &RuleVerdict) -> Markup {
    let (tone, lead) =
        if verdict.matches { (Tone::Good, "It matches: ") } else { (Tone::Plain, "It does not match: ") };
    html! {
        (ui::notice(tone, html! { (lead) (verdict.because) "." }))
        @for warning in &verdict.warnings { (ui::notice(Tone::Warn, html! { (ui::sentence(warning)) })) }
        @for tried in &verdict.actions {
            (ui::card(tried.action.as_deref().unwrap_or("No action"), html! {
                @if let Some(body) = &tried.body { pre { (format!("{body:#}")) } }
                @if let Some(refusal) = &tried.refusal {
                    (ui::notice(Tone::Bad, html! { "It would be refused: " (refusal) }))
                } @else { p.muted { "Nothing stands in its way." } }
            }))
        }
    }
}

pub async fn source_cards(visit: &Visit, source: &Resource) -> Result<Markup> {
    let link = visit.link("event-sources").join(&source.id).join("events").with("limit", SHOWN);
    let events: resource::Page<Event> =
        visit.api.get(&link.with("cursor", visit.query.get("cursor"))).await?;
    let query = if visit.namespace == DEFAULT_NAMESPACE {
        String::new()
    } else {
        format!("?namespace={}", visit.namespace)
    };
    let url = format!("{}{API_ROOT}/event-sources/{}/events{query}", visit.public_url, source.id);
    let content = html! {
        @if events.items.is_empty() {
            p.muted { "None has come in the last 7 days." }
        } @else {
            (ui::table("Events", ["When", "Id", "Event"], html! {
                @for event in &events.items {
                    tr {
                        td { (ui::time(event.meta.received_at)) }
                        td { (event.meta.id) }
                        td { code { (format!("{:.300}", event.body.to_string())) } }
                    }
                }
            }))
            (ui::pager(visit, events.next_cursor.as_deref()))
        }
    };
    Ok(html! {
        @if source.fields.get("type").is_some_and(|it| it == "webhook") {
            (ui::card("Send events to", ui::copyable("URL", &url)))
        }
        #events data-live="2000" { (ui::card("Events", content)) }
    })
}
