//! The cards of a resource: what was asked beside what is verified, and its history.

use maud::{Markup, html};
use pult_api::automation::tree::Tree;
use pult_api::kind::KindInfo;
use pult_api::operation::Operation;
use pult_api::resource::{Page as List, Resource, VerifiedState, wire_name};
use serde_json::{Value, json};

use super::shape::{Schemas, Shape, Slot, items};
use super::{extras, show};
use crate::automation::tree;
use crate::page::Result;
use crate::ui::{self, Tone};
use crate::visit::Visit;

const RECENT: &str = "5";

pub async fn summary(visit: &Visit, kind: &KindInfo, resource: &Resource) -> Markup {
    around(visit, kind, resource, html! {}).await
}

/// `own` stands outside the live regions, so that what is typed into it holds up no news.
pub async fn around(visit: &Visit, kind: &KindInfo, resource: &Resource, own: Markup) -> Markup {
    cards(visit, kind, resource, own).await.unwrap_or_else(|trouble| ui::refusal(Some(&trouble)))
}

async fn cards(visit: &Visit, kind: &KindInfo, resource: &Resource, own: Markup) -> Result<Markup> {
    let (schemas, name) = (Schemas::of(visit).await?, format!("{}/{}", kind.collection, resource.id));
    let link = visit.link("operations").with("resource", &*name).with("limit", RECENT);
    let operations = visit.api.get::<List<Operation>>(&link).await?.items;
    let tree = if kind.singleton {
        Tree::default()
    } else {
        tree::of(visit, &kind.collection, &resource.id).await?
    };
    let is_pending = show::is_pending(resource)
        || tree::is_changing(&tree)
        || operations.iter().any(|it| !it.state.has_ended());

    let (document, state) = (schemas.document(kind), schemas.state(kind));
    let is_asked = |name: &str| document.is_empty() || document.iter().any(|slot| slot.name == name);
    let (asked, derived): (Vec<_>, _) = resource.fields.iter().partition(|(name, _)| is_asked(name));
    let (lists, observed): (Vec<_>, _) = state.iter().partition(|slot| matches!(slot.shape, Shape::Rows(_)));
    let fact = |(name, value): (&String, &Value)| (show::label(name), show::field(visit, kind, name, value));

    let mut asked: Vec<_> = asked.into_iter().map(fact).collect();
    asked.extend(resource.namespace.iter().map(|name| fact((&"namespace".into(), &json!(name)))));
    asked.push(("Labels".into(), show::labels(visit, kind, resource)));
    let is_transferable = kind.manageable && kind.deletable;
    let parent = html! {
        @if let Some(parent) = &resource.parent { (show::address(visit, parent)) } @else { span.muted { "None" } }
        @if is_transferable { " · " a href=(visit.href(&["tree", &kind.collection, &resource.id])) { "Transfer" } }
    };
    asked.extend((is_transferable || resource.parent.is_some()).then(|| ("Parent".into(), parent)));
    asked.extend(resource.delete_at.map(|at| ("End of its TTL".into(), ui::time(at))));

    let mut verified = vec![("Phase".to_owned(), ui::badge(&wire_name(&resource.phase)))];
    verified.extend(resource.verified_state.map(|state| ("On the replicas".into(), confirmation(state))));
    let observed = observed.iter().map(|slot| (&slot.name, &resource.state[&slot.name]));
    verified.extend(observed.filter(|(_, value)| !value.is_null()).chain(derived).map(fact));
    verified.extend([
        ("Revision".into(), html! { (resource.revision) }),
        ("Created".into(), ui::time(resource.created_at)),
        ("Updated".into(), ui::time(resource.updated_at)),
    ]);
    Ok(html! {
        #summary.stack data-follows data-live=[is_pending.then_some(700)] {
            @if resource.verified_state == Some(VerifiedState::Degraded) {
                (ui::notice(Tone::Warn, html! { "Gateways see it failing: " (ui::value(&resource.state["reason"])) }))
            }
            @if let Some(error) = &resource.delete_error {
                (ui::notice(Tone::Warn, html! { "It could not be deleted: " (error) ". Delete it again to retry." }))
            }
            .columns {
                (ui::card(if document.is_empty() { "Details" } else { "What was asked" }, ui::facts(asked)))
                (ui::card("What is verified", ui::facts(verified)))
            }
            @if !lists.is_empty() {
                .columns { @for slot in lists { (list(visit, kind, slot, items(&resource.state[&slot.name]))) } }
            }
            (tree::card(visit, &tree))
        }
        (own)
        #history.stack data-follows {
            (history(visit, kind, &name, &operations))
            details.card.fold {
                summary { "JSON" }
                (ui::copyable("The resource as JSON", &format!("{:#}", json!(resource))))
            }
        }
    })
}

fn confirmation(state: VerifiedState) -> Markup {
    html! {
        (ui::badge(&wire_name(&state)))
        @if state == VerifiedState::Pending { " " small { "They have not yet confirmed what was asked." } }
    }
}

/// A list of objects in the state.
fn list(visit: &Visit, kind: &KindInfo, slot: &Slot, rows: &[Value]) -> Markup {
    let Shape::Rows(columns) = &slot.shape else { return html! {} };
    let columns: Vec<_> =
        columns.iter().filter(|it| rows.iter().any(|row| !row[&it.name].is_null())).collect();
    let listed = extras::of(kind).lists.iter().find(|(field, _)| *field == slot.name);
    let cell = |row: &Value, name: &str| match (listed, row[name].as_str()) {
        (Some((_, collection)), Some(id)) if name == "id" => {
            let namespace = row["namespace"].as_str().unwrap_or(&visit.namespace);
            html! { a href=(visit.href_in(namespace, &[collection, id])) { (id) } }
        }
        _ => show::field(visit, kind, &format!("state.{}.{name}", slot.name), &row[name]),
    };
    let title = show::label(&slot.name);
    let body =
        html! { @for row in rows { tr { @for column in &columns { td { (cell(row, &column.name)) } } } } };
    let content = html! {
        @if rows.is_empty() {
            p.muted { "None." }
        } @else {
            @if !slot.hint.is_empty() { p.muted { (slot.hint) } }
            (ui::table(&title, columns.iter().map(|column| show::label(&column.name)), body))
        }
    };
    ui::card(&title, content)
}

fn history(visit: &Visit, kind: &KindInfo, name: &str, operations: &[Operation]) -> Markup {
    let rows = html! {
        @for operation in operations {
            tr {
                td { a href=(visit.href(&["operations", &operation.id])) { (operation.type_name) } }
                td { (ui::badge(&wire_name(&operation.state))) }
                td { (operation.requester) }
                td { (ui::time(operation.created_at)) }
            }
        }
    };
    // The audit log names a singleton without its id.
    let audited =
        visit.href(&["audit"]).with("resource", if kind.singleton { &kind.collection } else { name });
    let content = html! {
        @if operations.is_empty() {
            p.muted { "There are none that you may see." }
        } @else {
            (ui::table("Recent operations", ["Operation", "State", "Asked by", "Started"], rows))
        }
        .row {
            a.button.small href=(visit.href(&["operations"]).with("resource", name)) { "All its operations" }
            @if visit.has("auditor") { a.button.small href=(audited) { "Its audit entries" } }
        }
    };
    ui::card("Recent operations", content)
}
