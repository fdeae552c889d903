//! Usage, in any grouping.

mod table;

use axum::response::{IntoResponse as _, Response};
use maud::{Markup, html};
use pult_api::usage::{Group, UsageItem};
use pult_client::Link;

use super::chart::{Chart, Ink, Series};
use super::filters::{self, Filters, place};
use super::key_names::KeyNames;
use super::measure::{self, Measure};
use super::timeline::{self, Timeline};
use crate::page::{Page, Result, Trouble};
use crate::ui::{self, Header, Icon};
use crate::visit::Visit;

const FILTERS: [&str; 5] = ["key", "owner", "model", "agent", "labels"];
const GROUPS: [&str; 9] = ["model", "key", "owner", "agent", "label", "namespace", "hour", "day", "month"];

struct Question<'a> {
    visit: &'a Visit,
    timeline: Timeline,
    groups: Vec<Group>,
    spans_all: bool,
}

impl<'a> Question<'a> {
    fn of(visit: &'a Visit, spans_all: bool) -> Result<Self> {
        let label = visit.query.get("label");
        let names = group_names(visit).into_iter().map(|name| match (name, label) {
            ("label", Some(label)) => Ok(format!("label:{label}")),
            ("label", None) => Err(Trouble::invalid("label", "name the label to group by, such as team")),
            _ => Ok(name.into()),
        });
        let groups = Group::list(&names.collect::<Result<Vec<_>>>()?.join(","));
        let groups = groups.map_err(|error| Trouble::invalid("groupBy", error.to_string()))?;
        Ok(Self { visit, timeline: Timeline::of(visit, "7d")?, groups, spans_all })
    }

    fn source(&self) -> Link {
        filters::with_filters(self.visit, measure::source(self.visit, self.spans_all), &FILTERS)
    }

    fn group_by(&self) -> String {
        self.groups.iter().map(Group::to_string).collect::<Vec<_>>().join(",")
    }

    /// The usage of one group alone, where the API has a filter for it that is not taken.
    fn narrowed(&self, group: &Group, name: &str) -> Option<Link> {
        let is_free = |filter: &str| self.visit.query.get(filter).is_none();
        match group {
            _ if name.is_empty() => None,
            // One's own usage has one owner, and no filter for it.
            Group::Owner if !self.visit.has("usage_reader") => None,
            Group::Key | Group::Owner | Group::Model | Group::Agent => {
                is_free(&group.to_string()).then(|| self.source().with(&group.to_string(), name))
            }
            Group::Label(label) => {
                is_free("labels").then(|| self.source().with("labels", &*format!("{label}={name}")))
            }
            _ => None,
        }
    }

    fn namespace_of<'b>(&'b self, item: &'b UsageItem) -> Option<&'b str> {
        item.namespace.as_deref().or((!self.spans_all).then_some(&self.visit.namespace))
    }

    async fn key_names(&self, items: &[&UsageItem]) -> KeyNames {
        let keys = items.iter().filter_map(|item| self.namespace_of(item).zip(item.key.as_deref())).collect();
        KeyNames::of(self.visit, keys).await
    }

    fn name<'b>(&self, names: &'b KeyNames, group: &Group, item: &'b UsageItem) -> &'b str {
        match (group, self.namespace_of(item)) {
            (Group::Key, Some(namespace)) => names.get(namespace, item.get(group)),
            _ => item.get(group),
        }
    }

    /// With a single grouping, its largest groups get a colour each.
    async fn chart(&self, measure: Measure, items: &[UsageItem]) -> Result<Chart<'_>> {
        let (visit, timeline) = (self.visit, &self.timeline);
        let whole = measure::course(visit, &self.source(), timeline).await?;
        let ([group], false) = (&self.groups[..], measure == Measure::Latency) else {
            return Ok(measure.chart(timeline, &whole));
        };
        let size = |item: &UsageItem| measure.of(item).unwrap_or(0.0);
        let mut largest: Vec<_> = items.iter().filter(|item| size(item) > 0.0).collect();
        largest.sort_by(|a, b| size(b).total_cmp(&size(a)));
        let parts = largest.iter().filter_map(|&item| Some((item, self.narrowed(group, item.get(group))?)));
        let (parts, sources): (Vec<_>, Vec<_>) = parts.take(Ink::DISTINCT.len()).unzip();
        let names = self.key_names(&parts).await;
        let (mut series, mut rest) = (Vec::new(), whole.iter().map(size).collect::<Vec<_>>());
        for ((item, source), ink) in parts.into_iter().zip(sources).zip(Ink::DISTINCT) {
            let part = measure::course(visit, &source, timeline).await?;
            rest.iter_mut().zip(&part).for_each(|(left, item)| *left = (*left - size(item)).max(0.0));
            series.push(Series {
                name: self.name(&names, group, item).into(),
                ink,
                values: part.iter().map(|item| measure.of(item)).collect(),
            });
        }
        if series.is_empty() {
            return Ok(measure.chart(timeline, &whole));
        }
        if largest.len() > series.len() {
            series.push(Series {
                name: "All others".into(),
                ink: Ink::Grey,
                values: rest.into_iter().map(Some).collect(),
            });
        }
        Ok(Chart { measure, timeline, series })
    }

    async fn answer(&self) -> Result<Markup> {
        let (visit, source) = (self.visit, self.source());
        let items = measure::grouped(visit, &source, &self.timeline, &self.group_by()).await?;
        let total = measure::total(visit, &source, &self.timeline).await?;
        if total.counts.requests == 0 {
            let advice = "Nothing matches in this range. Try a longer one, or fewer filters.";
            return Ok(ui::empty(Icon::Chart, "No usage", advice, html! {}));
        }
        let chosen =
            Measure::ALL.into_iter().find(|measure| Some(&*measure.name()) == visit.query.get("chart"));
        let chosen = chosen.unwrap_or(Measure::Requests);
        let tab = |measure: Measure| {
            (measure.title(), visit.here(&[("chart", Some(&measure.name()))]), measure == chosen)
        };
        Ok(html! {
            (ui::tabs("What the chart shows", Measure::ALL.map(tab)))
            .tall { (self.chart(chosen, &items).await?.render()?) }
            (table::render(self, items, &total).await)
        })
    }
}

fn group_names(visit: &Visit) -> Vec<&str> {
    let names: Vec<_> = visit.query.all("groupBy").flat_map(|names| names.split(',')).collect();
    if names.is_empty() { vec!["model"] } else { names }
}

pub async fn page(visit: Visit) -> Result<Response> {
    let is_own = !visit.has("usage_reader");
    let may_span = if is_own {
        visit.me.namespaces.len() > 1
    } else {
        filters::spans_installation(&visit, "usage_reader").await?
    };
    let spans_all = may_span && visit.query.get("allNamespaces") == Some("true");
    let (question, answer) = match Question::of(&visit, spans_all) {
        Ok(question) if filters::wants_export(&visit) => {
            let link = question.timeline.bound(&question.source()).with("groupBy", &*question.group_by());
            return filters::export(&visit, &link).await;
        }
        Ok(question) => (Some(question.timeline), filters::in_place(question.answer().await)?),
        Err(trouble) => (None, Err(trouble)),
    };
    let form = Filters { visit: &visit, trouble: answer.as_ref().err() };
    let whose = if is_own { "Your own requests" } else { "Requests" };
    let lead = format!("{whose}, tokens and cost {}.", place((!spans_all).then_some(&visit.namespace)));
    let actions = html! {
        (timeline::presets(&visit, question.as_ref()))
        @if answer.is_ok() { (filters::export_button(&visit)) }
    };
    let body = html! {
        (Header { title: "Usage", lead: &lead, actions, ..Header::default() })
        (form.form(&["range", "chart", "sort", "order"], html! {
            (grouping(&visit))
            .field-for-label { (form.text("label", "Label to group by", "team")) }
            (form.bounds())
            (form.text("key", "Key id", ""))
            @if !is_own { (form.text("owner", "Owner", "human:ada")) }
            (form.text("model", "Model", ""))
            (form.text("agent", "Agent", ""))
            (form.text("labels", "Labels", "team=search"))
            @if may_span {
                label.choice {
                    input type="checkbox" name="allNamespaces" value="true" checked[spans_all];
                    "All namespaces"
                }
            }
        }))
        @if let Ok(answer) = &answer { (answer) }
    };
    Ok(Page::new("Usage", body).script("insights.js").into_response())
}

/// A choice for each grouping, and one more.
fn grouping(visit: &Visit) -> Markup {
    const MOST: usize = 16;
    html! {
        @for (place, chosen) in group_names(visit).into_iter().take(MOST).chain([""]).enumerate() {
            .field {
                label for={ "group-" (place) } { (if place == 0 { "Group by" } else { "Then by" }) }
                select id={ "group-" (place) } name="groupBy" {
                    @if place > 0 { option value="" { "Nothing" } }
                    @for name in GROUPS { option value=(name) selected[name == chosen] { (ui::words(name)) } }
                    @if !chosen.is_empty() && !GROUPS.contains(&chosen) { option selected { (chosen) } }
                }
            }
        }
    }
}
