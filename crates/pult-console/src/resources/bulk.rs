//! One change to many resources: the choice, its preview, and the execution.

use axum::extract::Path;
use axum::response::{IntoResponse as _, Redirect, Response};
use maud::{Markup, html};
use pult_api::bulk::{BulkItem, BulkReport, Skip};
use pult_api::kind::KindInfo;
use pult_api::resource::Resource;
use serde::Deserialize as _;
use serde_json::json;

use super::form::{Controls, Draft};
use super::shape::Schemas;
use super::{extras, noun, show};
use crate::page::{Page, Result, Trouble};
use crate::submission::{Fields, Submission, follow};
use crate::ui::{self, Field, Header, Icon, Tone};
use crate::visit::Visit;

pub async fn choice(visit: Visit, Path(collection): Path<String>) -> Result<Page> {
    choose(&visit, visit.kind(&collection)?, &visit.query, None).await
}

async fn choose(visit: &Visit, kind: &KindInfo, chosen: &Fields, trouble: Option<&Trouble>) -> Result<Page> {
    let actions = extras::of(kind).bulk;
    let (first, ..) = actions.first().ok_or_else(Trouble::no_such_page)?;
    let (action, ids) = (chosen.get("action").unwrap_or(first), chosen.all("ids").collect::<Vec<_>>());
    let (slots, draft) =
        (Schemas::of(visit).await?.named("BulkRequest", kind), Draft::from_iter(chosen.iter()));
    let controls = Controls::new(visit, &slots, &draft, trouble).await?;
    let field = |name, label, hint| Field { name, label, hint, trouble, ..Field::default() };
    let which = if ids.is_empty() {
        let labels = field("labels", "Labels", "All that have these labels. Or go back, and tick some.");
        Field { required: true, ..labels }.input("text", chosen.raw("labels"))
    } else {
        field("ids", "Ticked", "").checkboxes(ids.iter().map(|&id| (id.into(), id.into())), &ids)
    };
    let what = html! {
        @for (name, title, takes) in actions {
            label.choice { input type="radio" name="action" value=(name) checked[*name == action]; span { (title) } }
            @for slot in slots.iter().filter(|slot| Some(slot.name.as_str()) == *takes) {
                .bulk-setting { (controls.without_hint(slot)) }
            }
        }
    };
    let content = html! {
        .stack.narrow {
            (ui::refusal(trouble))
            (ui::card("Which", which))
            (ui::card("What to do", what))
            .actions { button.button.primary { "Preview" } }
        }
    };
    let form = ui::form(visit, &visit.href(&["bulk", &kind.collection]), content);
    Ok(page(visit, kind, "Bulk change", "Nothing changes until you have seen the preview.", form))
}

fn page(visit: &Visit, kind: &KindInfo, title: &str, lead: &str, content: Markup) -> Page {
    let list = ui::words(&kind.collection);
    let header =
        Header { title, lead, back: Some((&list, visit.href(&[&kind.collection]))), ..Header::default() };
    Page::new(title, html! { (header) (content) })
}

pub async fn make_preview(Path(collection): Path<String>, sent: Submission) -> Result<Response> {
    let (kind, form) = (sent.kind(&collection)?, &sent.form);
    let found = extras::of(kind).bulk.iter().find(|(name, ..)| *name == form.raw("action"));
    let (action, _, takes) = found.ok_or_else(Trouble::no_such_page)?;
    let ids = Some(form.all("ids").collect::<Vec<_>>()).filter(|ids| !ids.is_empty());
    let mut order = json!({"action": action, "ids": ids, "labels": form.get("labels")});
    if let Some(field) = takes {
        order[field] = form.get(field).into();
    }
    Ok(match sent.post::<BulkReport>(&sent.link("bulk").join("previews"), &order).await {
        Ok(report) => {
            Redirect::to(&sent.href(&["bulk", &collection, &report.id]).to_string()).into_response()
        }
        Err(trouble) => choose(&sent, kind, form, Some(&trouble)).await?.into_response(),
    })
}

pub async fn preview(visit: Visit, Path((collection, id)): Path<(String, String)>) -> Result<Page> {
    review(&visit, visit.kind(&collection)?, &id, None).await
}

pub async fn execute(Path((collection, id)): Path<(String, String)>, sent: Submission) -> Result<Response> {
    let (kind, link) =
        (sent.kind(&collection)?, sent.link("bulk").join("previews").join(&id).verb("execute"));
    Ok(match sent.post(&link, &json!({})).await {
        Ok(accepted) => follow(&accepted, &sent.href(&[&collection])),
        Err(trouble) => review(&sent, kind, &id, Some(&trouble)).await?.into_response(),
    })
}

async fn review(visit: &Visit, kind: &KindInfo, id: &str, trouble: Option<&Trouble>) -> Result<Page> {
    let preview: Resource = visit.api.get(&visit.link("bulk-previews").join(id)).await?;
    let items = Vec::<BulkItem>::deserialize(&preview.state["items"]).map_err(Trouble::internal)?;
    let order = |name: &str| preview.fields.get(name).and_then(|value| value.as_str());
    let found = extras::of(kind).bulk.iter().find(|(name, ..)| Some(*name) == order("action"));
    let (action, title, takes) = found.ok_or_else(Trouble::no_such_page)?;
    let acted_on = items.iter().filter(|item| item.skipped.is_none()).count();
    let executed = preview.state.get("executedAt").filter(|at| !at.is_null());
    let is_gone = |item: &BulkItem| {
        let (mut moved, name) =
            (trouble.iter().flat_map(|it| &it.0.errors), format!("{}/{}", kind.collection, item.id));
        moved.any(|error| error.field == name && error.message == "was deleted")
    };
    let again = html! {
        input type="hidden" name="action" value=(action);
        @if let Some(field) = takes { input type="hidden" name=(field) value=[order(field)]; }
        @if let Some(labels) = order("selector") {
            input type="hidden" name="labels" value=(labels);
        } @else {
            @for item in items.iter().filter(|item| !is_gone(item)) { input type="hidden" name="ids" value=(item.id); }
        }
        button.button.primary { "Make a new preview" }
    };
    let plural = if acted_on == 1 { "" } else { "s" };
    let go = html! { button.button.primary.danger[takes.is_none()] { "Change " (acted_on) " " (noun(kind)) (plural) } };
    let content = html! {
        (ui::refusal(trouble))
        @if let Some(at) = executed { (ui::notice(Tone::Plain, html! { "It was executed " (ui::value(at)) "." })) }
        @if items.is_empty() {
            (ui::empty(Icon::Info, "Nothing matches", "None has all of these labels.", html! {}))
        } @else {
            (table(visit, &items))
        }
        .actions {
            @if trouble.is_some() || executed.is_some() {
                (ui::form(visit, &visit.href(&["bulk", &kind.collection]), again))
            } @else if acted_on > 0 {
                (ui::form(visit, &visit.href(&["bulk", &kind.collection, id]), go))
            }
            a.button href=(visit.href(&[&kind.collection])) { "Back to the list" }
        }
    };
    let lead = format!("{title}: {acted_on} to change, {} skipped.", items.len() - acted_on);
    Ok(page(visit, kind, "Preview", &lead, content))
}

fn table(visit: &Visit, items: &[BulkItem]) -> Markup {
    let rows = html! {
        @for item in items {
            tr {
                td { a href=(visit.href_of(&item.resource_link)) { (item.id) } }
                td { (item.name) }
                td { (item.from) }
                @match item.skipped {
                    None => { td { strong { (item.to) } } td { (ui::badge("will_change")) } }
                    Some(skip) => { td.muted { "–" } td.muted { "Skipped: " (reason(skip)) } }
                }
            }
        }
    };
    ui::table("Preview", ["id", "name", "from", "to", "outcome"].map(show::label), rows)
}

const fn reason(skip: Skip) -> &'static str {
    match skip {
        Skip::AgentKey => "only its agent's publication changes it",
        Skip::KeyEnded => "it is revoked or has expired",
        Skip::AlreadySo => "it is as asked already",
        Skip::Unavailable => "it is being deleted, or its creation failed",
    }
}
