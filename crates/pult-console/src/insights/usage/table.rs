//! A report's groups as a table, sorted by any column.

use maud::{Markup, html};
use pult_api::usage::{Group, UsageItem};
use pult_client::Link;

use super::Question;
use crate::insights::measure::{COST, ERRORS, INPUT, MEDIAN, Measure, OUTPUT, P95, REQUESTS, Reading};
use crate::insights::timeline::{bucket_title, period_of, start_of};
use crate::ui;

const MOST_ROWS: usize = 100;
const COLUMNS: [(&str, &str, Measure, Reading); 7] = [
    ("requests", "Requests", Measure::Requests, REQUESTS),
    ("errors", "Errors", Measure::Errors, ERRORS),
    ("inputTokens", "Input tokens", Measure::Tokens, INPUT),
    ("outputTokens", "Output tokens", Measure::Tokens, OUTPUT),
    ("cost", "Cost", Measure::Cost, COST),
    ("p50Ms", "Median", Measure::Latency, MEDIAN),
    ("p95Ms", "p95", Measure::Latency, P95),
];

pub async fn render(question: &Question<'_>, mut items: Vec<UsageItem>, total: &UsageItem) -> Markup {
    let Question { visit, groups, .. } = question;
    let by_time = groups.first().filter(|group| period_of(group).is_some()).map(Group::to_string);
    let sort = visit.query.get("sort").or(by_time.as_deref()).unwrap_or("requests");
    let is_ascending = visit.query.get("order") == Some("asc");
    let group = groups.iter().find(|group| group.to_string() == sort);
    let read = COLUMNS.iter().find(|column| column.0 == sort).map_or(REQUESTS, |column| column.3);
    items.sort_by(|a, b| {
        let by_number = || read(a).unwrap_or(-1.0).total_cmp(&read(b).unwrap_or(-1.0));
        let order = group.map_or_else(by_number, |group| a.get(group).cmp(b.get(group)));
        if is_ascending { order } else { order.reverse() }
    });
    let heading = |name: &str, title: &str, is_number: bool| {
        let ascends_next = if name == sort { !is_ascending } else { !is_number };
        let href = visit.here(&[("sort", Some(name)), ("order", ascends_next.then_some("asc"))]);
        let direction = (name == sort).then_some(if is_ascending { "ascending" } else { "descending" });
        html! { th.number[is_number] scope="col" aria-sort=[direction] { a href=(href) { (title) } } }
    };
    let sums = |item: &UsageItem| {
        html! {
            @for (_, _, measure, read) in COLUMNS { td.number { (measure.exact(read(item))) } }
        }
    };
    let shown: Vec<_> = items.iter().take(MOST_ROWS).collect();
    let names = question.key_names(&shown).await;
    html! {
        .table.sortable.log role="region" aria-label="Usage by group" tabindex="0" {
            table {
                thead { tr {
                    @for group in groups { (heading(&group.to_string(), &title(group), false)) }
                    @for (name, title, ..) in COLUMNS { (heading(name, title, true)) }
                } }
                tbody {
                    @for item in &shown {
                        @let link = activity(question, item);
                        tr {
                            @for group in groups {
                                @let name = name(group, question.name(&names, group, item));
                                td.wraps title=(item.get(group)) {
                                    @if let Some(link) = &link { a href=(link) { (name) } } @else { (name) }
                                }
                            }
                            (sums(item))
                        }
                    }
                }
                tfoot { tr { th scope="row" colspan=(groups.len()) { "Total" } (sums(total)) } }
            }
        }
        @if items.len() > MOST_ROWS {
            p.muted {
                "These are the first " (MOST_ROWS) " of " (ui::count(items.len() as u64)) " groups. "
                "The total and the export cover them all."
            }
        }
    }
}

fn title(group: &Group) -> String {
    match group {
        Group::Label(name) => format!("Label {name}"),
        _ if period_of(group).is_some() => format!("{} (UTC)", ui::words(&group.to_string())),
        _ => ui::words(&group.to_string()),
    }
}

fn name(group: &Group, name: &str) -> Markup {
    match (name, period_of(group).and_then(|_| start_of(name))) {
        ("", _) => html! { span.muted { "None" } },
        (name, Some(start)) => html! { time datetime=(name) { (bucket_title(group, start)) } },
        (name, None) => html! { (name) },
    }
}

/// The single requests of a row. Activity has no filter for labels, nor for a name being absent.
fn activity(question: &Question, item: &UsageItem) -> Option<Link> {
    let Question { visit, groups, timeline, .. } = question;
    let is_beyond_filters = |group: &Group| matches!(group, Group::Label(_)) || item.get(group).is_empty();
    let may_read = visit.has("activity_reader") && visit.has("usage_reader");
    if !may_read || visit.query.get("labels").is_some() || groups.iter().any(is_beyond_filters) {
        return None;
    }
    let mut range = *timeline;
    for group in groups {
        if let Some((period, start)) = period_of(group).zip(start_of(item.get(group))) {
            range = range.within(period.window(start));
        }
    }
    let namespace = question.namespace_of(item);
    let mut link = Link::given(crate::ROOT).join("activity").with("namespace", namespace);
    for (filter, own) in
        [("key", &item.key), ("owner", &item.owner), ("model", &item.model), ("agent", &item.agent)]
    {
        link = link.with(filter, own.as_deref().or(visit.query.get(filter)));
    }
    Some(range.bound(&link))
}
