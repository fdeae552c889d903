//! The list of a kind.

use axum::extract::Path;
use maud::{Markup, html};
use pult_api::kind::{Column, KindInfo};
use pult_api::resource::{Page as List, Resource};
use serde_json::{Value, json};

use super::shape::Schemas;
use super::{detail, extras, href, noun, show};
use crate::page::{Page, Result, Trouble};
use crate::ui::{self, Field, Header, Icon};
use crate::visit::Visit;

const PAGE: &str = "50";
const FILTERS: [&str; 4] = ["search", "labels", "phase", "parent"];
const PHASES: [&str; 5] = ["creating", "ready", "deleting", "create_failed", "delete_failed"];

pub async fn page(visit: Visit, Path(collection): Path<String>) -> Result<Page> {
    let kind = visit.kind(&collection)?;
    if kind.singleton {
        return detail::of(&visit, kind, &visit.api.get(&visit.link(&collection)).await?).await;
    }
    let link = visit.link(&collection).with("limit", PAGE).with("cursor", visit.query.get("cursor"));
    let link = FILTERS.iter().fold(link, |link, name| link.with(name, visit.query.get(name)));
    let found = match visit.api.get::<List<Resource>>(&link).await {
        Err(trouble) if trouble.0.status != 400 => return Err(trouble),
        found => found,
    };
    let is_narrowed = FILTERS.iter().chain(&["cursor"]).any(|name| visit.query.get(name).is_some());
    let is_bare = !is_narrowed && found.as_ref().is_ok_and(|list| list.items.is_empty());
    let (title, lead) = (ui::words(&collection), Schemas::of(&visit).await?.description(kind));
    let actions = if is_bare {
        html! {}
    } else {
        ways_to_add(&visit, kind)
    };
    let body = html! {
        (Header { title: &title, lead: &lead, actions, ..Header::default() })
        @if !is_bare { (filters(&visit, kind, found.as_ref().err())) }
        @match &found {
            Ok(list) => {
                #list.stack data-live=[list.items.iter().any(show::is_pending).then_some(1000)] {
                    @if is_bare {
                        (none_yet(&visit, kind))
                    } @else if list.items.is_empty() {
                        (no_match(&visit, kind))
                    } @else {
                        (choosable(&visit, kind, &list.items))
                    }
                    (ui::pager(&visit, list.next_cursor.as_deref()))
                }
            }
            Err(trouble) => (ui::refusal(Some(trouble))),
        }
    };
    Ok(Page::new(title, body).script("resources.js"))
}

fn ways_to_add(visit: &Visit, kind: &KindInfo) -> Markup {
    let guided = extras::of(kind).guided.filter(|_| kind.creatable);
    html! {
        @if kind.creatable {
            a.button.primary[guided.is_none()] href=(visit.href(&["new", &kind.collection])) {
                (Icon::Plus) "New " (noun(kind))
            }
        }
        @if let Some((title, page)) = guided { a.button.primary href=(visit.href(&[page])) { (title) } }
    }
}

fn none_yet(visit: &Visit, kind: &KindInfo) -> Markup {
    let advice = match extras::of(kind).origin {
        Some(origin) => origin.into(),
        None if kind.creatable => format!("Create the first {} here, or from the command line.", noun(kind)),
        None => "Those that you may see will appear here.".into(),
    };
    let title = format!("No {} yet", ui::words(&kind.collection).to_lowercase());
    ui::empty(Icon::Folder, &title, &advice, ways_to_add(visit, kind))
}

fn no_match(visit: &Visit, kind: &KindInfo) -> Markup {
    let advice = "A search finds the start of an id, or of a word in a name. Labels must match exactly.";
    let all = html! { a.button href=(visit.href(&[&kind.collection])) { "Show all" } };
    ui::empty(Icon::Info, "Nothing matches", advice, all)
}

fn filters(visit: &Visit, kind: &KindInfo, trouble: Option<&Trouble>) -> Markup {
    let field = |name, label, placeholder| Field { name, label, placeholder, trouble, ..Field::default() };
    let phases = PHASES.map(|phase| (phase.to_owned(), ui::words(phase)));
    let phases = [(String::new(), "Any".into())].into_iter().chain(phases);
    html! {
        form.filters role="search" action=(visit.path) {
            (kept(visit, &["namespace", "parent"]))
            (field("search", "Search", Some("Id or name")).input("search", visit.query.raw("search")))
            (field("labels", "Labels", Some("team=search,env=prod")).input("text", visit.query.raw("labels")))
            (field("phase", "Phase", None).select(phases, visit.query.raw("phase")))
            button.button { "Filter" }
            @if FILTERS.iter().any(|name| visit.query.get(name).is_some()) {
                a.button href=(visit.href(&[&kind.collection])) { "Clear" }
            }
        }
        @if let Some(parent) = visit.query.get("parent") {
            p.muted { "Only the children of " (show::address(visit, parent)) "." }
        }
    }
}

/// A GET form replaces the whole query of its action.
fn kept(visit: &Visit, names: &[&str]) -> Markup {
    html! {
        @for name in names {
            @if let Some(value) = visit.query.get(name) { input type="hidden" name=(name) value=(value); }
        }
    }
}

/// The table, within a form that takes the ticked rows to a bulk change if there is one.
fn choosable(visit: &Visit, kind: &KindInfo, resources: &[Resource]) -> Markup {
    if extras::of(kind).bulk.is_empty() || !kind.manageable {
        return table(visit, kind, resources, false);
    }
    let bulk = visit.href(&["bulk", &kind.collection]);
    html! {
        form.stack action=(bulk) {
            (kept(visit, &["namespace"]))
            (table(visit, kind, resources, true))
            .row {
                button.button.small type="button" data-tick-all { "Tick all or none" }
                button.button.small { "Change the ticked…" }
                @if let Some(labels) = visit.query.get("labels") {
                    a.button.small href=(bulk.with("labels", labels)) { "Change all with these labels…" }
                }
            }
        }
    }
}

fn table(visit: &Visit, kind: &KindInfo, resources: &[Resource], has_ticks: bool) -> Markup {
    let documents: Vec<_> = resources.iter().map(|resource| json!(resource)).collect();
    let cell =
        |document: &Value, column: &Column| document.pointer(&column.pointer).cloned().unwrap_or_default();
    // A column that is empty on this page would only take room from the others.
    let columns = kind.columns.iter().filter_map(|column| {
        let mut cells = documents.iter().map(|document| cell(document, column));
        let first = cells.find(|value| !value.is_null() && *value != json!([]) && value != "")?;
        Some((column, first.is_number()))
    });
    let columns: Vec<_> = columns.collect();
    let has_labels = resources.iter().any(|resource| !resource.labels.is_empty());
    let own = columns.iter().map(|(column, is_number)| {
        format!("{}{}", if *is_number { "#" } else { "" }, ui::words(&column.title.to_lowercase()))
    });
    let titles =
        ["Id".into(), "Status".into()].into_iter().chain(own).chain(has_labels.then(|| "Labels".into()));
    let rows = html! {
        @for (resource, document) in resources.iter().zip(&documents) {
            tr {
                td { .identity {
                    @if has_ticks {
                        input type="checkbox" name="ids" value=(resource.id) aria-label={ "Tick " (resource.id) };
                    }
                    a href=(href(visit, kind, &resource.id)) { (resource.id) }
                } }
                td { (show::status(resource)) }
                @for (column, is_number) in &columns {
                    @let path = column.pointer.trim_start_matches('/').replace('/', ".");
                    td.number[*is_number] { (show::field(visit, kind, &path, &cell(document, column))) }
                }
                @if has_labels { td { (show::labels(visit, kind, resource)) } }
            }
        }
    };
    ui::table(&ui::words(&kind.collection), titles, rows)
}
