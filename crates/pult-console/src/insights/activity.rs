//! Single requests: the list, and one by its id.

use std::time::Duration;

use axum::extract::Path;
use axum::response::{IntoResponse as _, Response};
use maud::{Markup, html};
use pult_api::activity::{ActivityItem, Outcome};
use pult_api::resource::{Page as List, wire_name};
use pult_api::time::Time;
use pult_client::Link;

use super::filters::{self, Filters, exact_time, or_dash, place};
use super::key_names::KeyNames;
use super::measure::approximate;
use super::timeline::utc;
use crate::page::{Page, Result, Trouble};
use crate::ui::{self, Header, Icon, Tone};
use crate::visit::Visit;

const FILTERS: [&str; 8] = ["key", "owner", "model", "agent", "type", "outcome", "status", "requestId"];
const OUTCOMES: [(&str, &str); 5] = [
    ("served", "Served"),
    ("refused,failed", "Refused or failed"),
    ("refused", "Refused"),
    ("failed", "Failed"),
    ("cancelled", "Cancelled"),
];
const PAGE: &str = "50";

pub async fn list(visit: Visit) -> Result<Response> {
    let namespace = filters::reach(&visit, "activity_reader").await?;
    let link = filters::with_filters(&visit, Link::to("activity").with("namespace", namespace), &FILTERS);
    let found = match filters::with_bounds(&visit, link) {
        Ok(link) if filters::wants_export(&visit) => return filters::export(&visit, &link).await,
        Ok(link) => visit.api.get(&link.with("limit", PAGE).with("cursor", visit.query.get("cursor"))).await,
        Err(trouble) => Err(trouble),
    };
    let found: Result<List<ActivityItem>> = filters::in_place(found)?;
    let form = Filters { visit: &visit, trouble: found.as_ref().err() };
    let lead = format!("Single requests {}, newest first. No prompt or answer is kept.", place(namespace));
    let actions = html! {
        a.button href=(visit.here(&[("cursor", None)])) { "Refresh" }
        @if found.is_ok() { (filters::export_button(&visit)) }
    };
    let body = html! {
        (Header { title: "Activity", lead: &lead, actions, ..Header::default() })
        (form.form(&[], html! {
            (form.text("requestId", "Request id", "req-…"))
            (form.choice("outcome", "Outcome", &OUTCOMES))
            (form.text("status", "HTTP status", "429"))
            (form.bounds())
            (form.text("key", "Key id", ""))
            (form.text("owner", "Owner", "human:ada"))
            (form.text("model", "Model or route", ""))
            (form.text("agent", "Agent", ""))
            (form.choice("type", "Called", &[("llm", "A model"), ("agent", "An agent")]))
        }))
        @if let Ok(found) = &found {
            (results(&visit, found).await)
            (ui::pager(&visit, found.next_cursor.as_deref()))
        }
    };
    Ok(Page::new("Activity", body).into_response())
}

async fn results(visit: &Visit, found: &List<ActivityItem>) -> Markup {
    if found.items.is_empty() {
        let (title, advice) = match found.next_cursor {
            Some(_) => (
                "No match so far",
                "Older requests have not been searched yet. The next page goes on with them.",
            ),
            None => {
                ("No requests", "A request is listed a moment after it ends. Filters match whole values.")
            }
        };
        return ui::empty(Icon::Pulse, title, advice, html! {});
    }
    let keys = found.items.iter().map(|item| (&*item.namespace, &*item.key)).collect();
    let names = KeyNames::of(visit, keys).await;
    let rows = html! {
        @for item in &found.items {
            tr {
                @let href = visit.href_in(&item.namespace, &["activity", &item.request_id]);
                td { a href=(href) { (exact_time(item.at)) } }
                td { (outcome(item.outcome)) @if let Some(code) = &item.error_code { " " small { (code) } } }
                td.wraps title=(item.key) {
                    (names.get(&item.namespace, &item.key))
                    @if item.namespace != visit.namespace { small { " in " (item.namespace) } }
                }
                td { (or_dash(item.model.as_deref().or(item.agent.as_deref()))) }
                td.muted { (item.operation) }
                td.number { (ui::count(item.input_tokens.saturating_add(item.output_tokens))) }
                td.number { (ui::money(approximate(item.cost))) }
                td.number { (span(item.duration_ms)) }
            }
        }
    };
    let titles =
        ["Time (UTC)", "Outcome", "Key", "Model or agent", "Operation", "#Tokens", "#Cost", "#Duration"];
    html! {
        .log { (ui::table("Requests", titles, rows)) }
        small { "As of " (utc(Time::now(), "%H:%M:%S")) " UTC" }
    }
}

fn outcome(outcome: Outcome) -> Markup {
    let tone = match outcome {
        Outcome::Served => Tone::Good,
        Outcome::Cancelled => Tone::Plain,
        Outcome::Refused => Tone::Warn,
        Outcome::Failed => Tone::Bad,
    };
    html! { span.badge.(tone.class()) { (ui::words(&wire_name(&outcome))) } }
}

fn span(millis: u32) -> String {
    ui::duration(Duration::from_millis(millis.into()))
}

pub async fn detail(visit: Visit, Path(id): Path<String>) -> Result<Page> {
    let namespace = filters::reach(&visit, "activity_reader").await?;
    let link = Link::to("activity").with("namespace", namespace).with("requestId", &*id);
    let found = visit.api.get::<List<ActivityItem>>(&link).await?.items.into_iter().next();
    let missing =
        "no request with this id is recorded; it may still be running, or be older than the retention";
    let item =
        found.filter(|_| !id.trim().is_empty()).ok_or_else(|| Trouble::new(404, "not_found", missing))?;

    let all = visit.href_in(&item.namespace, &["activity"]);
    let others = |filter: &str, name: Option<&str>| match name {
        Some(name) => html! { a href=(all.with(filter, name)) title="All its requests" { (name) } },
        None => or_dash(None),
    };
    let request = ui::facts([
        ("Arrived", html! { (utc(item.at, "%Y-%m-%d %H:%M:%S%.3f")) " UTC" }),
        ("Namespace", html! { (item.namespace) }),
        ("Key", others("key", Some(&item.key))),
        ("Owner", others("owner", item.owner.as_deref())),
        ("Model", others("model", item.model.as_deref())),
        ("Route", others("model", item.route.as_deref())),
        ("Agent", others("agent", item.agent.as_deref())),
        ("Operation", html! { code { (item.operation) } }),
    ]);
    let answer = ui::facts([
        ("HTTP status", ui::value(&item.status.into())),
        ("Error code", or_dash(item.error_code.as_deref())),
        ("Duration", html! { (span(item.duration_ms)) }),
        ("First byte", or_dash(item.first_byte_ms.map(span).as_deref())),
        ("Input tokens", tokens(item.input_tokens, item.cached_input_tokens, "cached")),
        ("Output tokens", tokens(item.output_tokens, item.reasoning_tokens, "for reasoning")),
        ("Tokens estimated", ui::value(&item.estimated.into())),
        ("Cost", html! { (item.cost) }),
    ]);
    let back = Some(("Activity", visit.href(&["activity"])));
    let body = html! {
        (Header { title: "Request", back, mark: outcome(item.outcome), ..Header::default() })
        (ui::copyable("Request id", &item.request_id))
        .columns { (ui::card("Call", request)) (ui::card("Answer", answer)) }
    };
    Ok(Page::new(item.request_id, body))
}

fn tokens(all: u64, part: u64, purpose: &str) -> Markup {
    html! { (ui::count(all)) @if part > 0 { span.muted { ", of which " (ui::count(part)) " " (purpose) } } }
}
