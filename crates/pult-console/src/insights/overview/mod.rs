//! The first page: what is wrong, and then how much is used.

mod health;
mod pointers;

use std::cmp::Reverse;

use maud::{Markup, html};
use pult_api::usage::UsageItem;
use pult_client::Link;
use pult_control::Health;

use super::filters::{self, place};
use super::measure::{self, Measure};
use super::timeline::{self, Timeline};
use crate::page::{Page, Result};
use crate::ui::{self, Header, Icon};
use crate::visit::Visit;

const PACE_MS: u32 = 10_000;
const TOP_MODELS: usize = 6;

pub async fn page(visit: Visit) -> Result<Page> {
    let (timeline, is_own) = (Timeline::of(&visit, "24h")?, !visit.has("usage_reader"));
    let namespace = filters::reach(&visit, "usage_reader").await?;
    let source = measure::source(&visit, namespace.is_none());
    let health: Option<Health> =
        if visit.has("admin") { Some(visit.api.get(&visit.link("health")).await?) } else { None };
    let total = measure::total(&visit, &source, &timeline).await?;
    let earlier = measure::total(&visit, &source, &timeline.earlier()).await?;
    let invitation = pointers::invitation(&visit).await?;
    let is_unused = total.counts.requests == 0;

    let usage = visit.href(&["usage"]).with("allNamespaces", namespace.is_none().then_some("true"));
    let usage =
        timeline.preset.map_or_else(|| timeline.bound(&usage), |preset| usage.with("range", preset.name));
    let lead = format!("{} {}.", if is_own { "Your own usage" } else { "Traffic" }, place(namespace));
    let actions = timeline::presets(&visit, Some(&timeline));
    let body = html! {
        (Header { title: "Overview", lead: &lead, actions, ..Header::default() })
        #overview.stack data-live=(PACE_MS) {
            @if let Some(health) = &health { (health::concerns(&visit, health)) }
            @if !visit.has("admin") { (pointers::for_member(&visit).await?) }
            @if let Some(invitation) = &invitation { (invitation) }
            @if !is_unused {
                .totals { @for measure in Measure::ALL { (tile(measure, &total, &earlier, &usage)) } }
                @let course = measure::course(&visit, &source, &timeline).await?;
                .charts { @for measure in Measure::ALL { (measure.chart(&timeline, &course).render()?) } }
            } @else if invitation.is_none() {
                (ui::empty(
                    Icon::Chart,
                    "No requests in this range",
                    "Requests, tokens, cost, errors and latency appear here a moment after the first call.",
                    html! { a.button href=(visit.href(&["playground"])) { "Try the playground" } },
                ))
            }
            .columns {
                @if !is_unused { (top_models(measure::grouped(&visit, &source, &timeline, "model").await?, &usage)) }
                @if let Some(health) = &health { (health::replicas(&visit, health)) }
            }
        }
    };
    Ok(Page::new("Overview", body).script("insights.js"))
}

fn tile(measure: Measure, total: &UsageItem, earlier: &UsageItem, usage: &Link) -> Markup {
    let (value, counts) = (measure.of(total), total.counts);
    let figure = match value {
        Some(value) if value >= 1e6 => measure.short(value),
        _ => measure.exact(value),
    };
    let share = |part: u64| match 100.0 * part as f64 / counts.requests as f64 {
        percent if part > 0 && percent < 0.1 => "Under 0.1%".into(),
        percent if part < counts.requests && percent > 99.9 => "Over 99.9%".into(),
        percent => format!("{percent:.1}%").replace(".0%", "%"),
    };
    let [input, output] =
        [counts.input_tokens, counts.output_tokens].map(|tokens| measure.short(tokens as f64));
    let note = match measure {
        Measure::Requests => {
            format!("{} without error", share(counts.requests.saturating_sub(counts.errors)))
        }
        Measure::Tokens => format!("{input} in, {output} out"),
        Measure::Cost => {
            format!(
                "{} per 1,000 requests",
                measure.exact(value.map(|cost| 1e3 * cost / counts.requests as f64))
            )
        }
        Measure::Errors => format!("{} of requests", share(counts.errors)),
        Measure::Latency if value.is_none() => "None was served".into(),
        Measure::Latency => format!("Median; p95 {}", measure.exact(measure::P95(total))),
    };
    let before = measure.of(earlier).filter(|before| *before > 0.0);
    let change = value.zip(before).map(|(now, before)| (100.0 * (now / before - 1.0)).round());
    html! {
        a.card.total href=(usage.with("chart", &*measure.name())) {
            .row {
                span { (measure.title()) }
                @if let Some(change) = change.filter(|change| change.abs() >= 1.0) {
                    span.chip title="Against the range before" {
                        (if change > 0.0 { "↑ " } else { "↓ " }) (ui::count(change.abs() as u64)) "%"
                        span.unseen { " against the range before" }
                    }
                }
            }
            strong { (figure) }
            small { (note) }
        }
    }
}

fn top_models(mut models: Vec<UsageItem>, usage: &Link) -> Markup {
    // Calls to agents have no model.
    models.retain(|item| item.model.as_ref().is_some_and(|model| !model.is_empty()));
    models.sort_by_key(|item| Reverse(item.counts.requests));
    if models.is_empty() {
        return html! {};
    }
    let all = models.iter().fold(0_u64, |sum, item| sum.saturating_add(item.counts.requests));
    let rows = html! {
        @for item in models.iter().take(TOP_MODELS) {
            @let model = item.model.as_deref().unwrap_or_default();
            tr {
                td { a href=(usage.with("model", model).with("groupBy", "owner")) { (model) } }
                td.share { meter value=(item.counts.requests) max=(all) aria-label="Share of requests" {} }
                td.number { (ui::count(item.counts.requests)) }
                td.number { (Measure::Tokens.short(Measure::Tokens.of(item).unwrap_or(0.0))) }
                td.number { (Measure::Cost.exact(measure::COST(item))) }
            }
        }
    };
    let table = ui::table("Top models", ["Model", "Share", "#Requests", "#Tokens", "#Cost"], rows);
    html! { section.card.flush.top-models { h2 { "Top models" } (table) } }
}
