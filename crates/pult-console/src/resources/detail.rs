//! The page of one resource.

use axum::extract::Path;
use axum::response::{IntoResponse as _, Redirect, Response};
use maud::html;
use pult_api::kind::KindInfo;
use pult_api::resource::Resource;

use super::shape::Schemas;
use super::{api_link, extras, show, summary, title};
use crate::automation::{artifacts, rules};
use crate::fleet::machines;
use crate::page::{Page, Result};
use crate::ui::{self, Header};
use crate::visit::Visit;

pub async fn page(visit: Visit, Path((collection, id)): Path<(String, String)>) -> Result<Response> {
    let kind = visit.kind(&collection)?;
    match (visit.api.get(&api_link(&visit, kind, &id)).await, visit.query.get("or")) {
        // A reference does not say which of its two collections holds the id.
        (Err(trouble), Some(other)) if trouble.0.status == 404 => {
            Ok(Redirect::to(&visit.href(&[other, &id]).to_string()).into_response())
        }
        (resource, _) => Ok(of(&visit, kind, &resource?).await?.into_response()),
    }
}

pub async fn of(visit: &Visit, kind: &KindInfo, resource: &Resource) -> Result<Page> {
    let (title, list, extra) = (title(kind, &resource.id), ui::words(&kind.collection), extras::of(kind));
    let to = |verb| visit.href(&[verb, &kind.collection, &resource.id]);
    let lead = if kind.singleton { Schemas::of(visit).await?.description(kind) } else { String::new() };
    let header = Header {
        title: &title,
        back: (!kind.singleton).then(|| (list.as_str(), visit.href(&[&kind.collection]))),
        mark: html! { span #status data-follows { (show::status(resource)) } },
        lead: &lead,
        actions: html! {
            @if kind.manageable {
                @if let Some((title, page, parameter)) = extra.onward {
                    a.button href=(visit.href(&[page]).with(parameter, &*resource.id)) { (title) }
                }
                @if kind.changeable { a.button href=(to("edit")) { "Edit" } }
                @if kind.deletable { a.button.danger href=(to("delete")) { "Delete" } }
            }
        },
    };
    let card = extra.card.filter(|_| kind.manageable).map(|card| card(visit, resource));
    let (notices, card) = match kind.collection.as_str() {
        "machines" => (machines::notices(visit, resource), machines::cards(visit, resource).await?),
        "artifacts" => (html! {}, artifacts::cards(visit, resource).await?),
        "rules" => (html! {}, rules::cards(visit, resource).await?),
        "event-sources" => (html! {}, rules::source_cards(visit, resource).await?),
        _ => (html! {}, card.unwrap_or_default()),
    };
    let body = html! { (header) (notices) (summary::around(visit, kind, resource, card).await) };
    Ok(Page::new(title, body))
}
