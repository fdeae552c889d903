//! Deleting, after a look at what goes with it and what stands in the way.

use axum::extract::Path;
use axum::http::Method;
use axum::response::{IntoResponse as _, Response};
use maud::{Markup, html};
use pult_api::API_ROOT;
use pult_api::kind::KindInfo;
use pult_api::resource::{Dependents, Related, Resource};

use super::{api_link, href, noun};
use crate::page::{Page, Result, Trouble};
use crate::submission::{Submission, follow};
use crate::ui::{self, Header, Tone};
use crate::visit::Visit;

pub async fn page(visit: Visit, Path((collection, id)): Path<(String, String)>) -> Result<Page> {
    ask(&visit, visit.kind(&collection)?, &id, None).await
}

pub async fn send(Path((collection, id)): Path<(String, String)>, sent: Submission) -> Result<Response> {
    let (kind, revision) = (sent.kind(&collection)?, sent.form.raw("_revision").parse().ok());
    let trouble = match sent.send(Method::DELETE, &api_link(&sent, kind, &id), String::new(), revision).await
    {
        Ok(accepted) => return Ok(follow(&accepted, &sent.href(&[&collection]))),
        Err(trouble) if trouble.0.status == 412 => {
            Trouble::new(412, "changed", "someone changed it meanwhile, so it was not deleted; look again")
        }
        Err(trouble) => trouble,
    };
    Ok(ask(&sent, kind, &id, Some(&trouble)).await?.into_response())
}

async fn ask(visit: &Visit, kind: &KindInfo, id: &str, trouble: Option<&Trouble>) -> Result<Page> {
    if !kind.deletable {
        return Err(Trouble::no_such_page());
    }
    let link = api_link(visit, kind, id);
    let resource: Resource = visit.api.get(&link).await?;
    let Dependents { subtree, users, refusal } = visit.api.get(&link.join("dependents")).await?;
    let (title, back) = (format!("Delete the {} {id}", noun(kind)), href(visit, kind, id));
    let content = html! {
        input type="hidden" name="_revision" value=(resource.revision);
        .stack.narrow {
            (ui::refusal(trouble))
            @if let Some(reason) = &refusal { (ui::notice(Tone::Warn, html! { (ui::sentence(reason)) })) }
            @if is_any(&users) {
                (ui::notice(Tone::Warn, html! { "It is in use. First change or delete what uses it." }))
                (ui::card("What uses it", listing(visit, &users)))
            }
            (ui::card("What goes with it", listing(visit, &subtree)))
            .actions {
                @if refusal.is_none() && !is_any(&users) { button.button.primary.danger { "Delete for good" } }
                a.button href=(back) { "Keep it" }
            }
        }
    };
    let header =
        Header { title: &title, back: Some((id, back)), lead: "This cannot be undone.", ..Header::default() };
    let body = html! { (header) (ui::form(visit, &visit.href(&["delete", &kind.collection, id]), content)) };
    Ok(Page::new(title, body))
}

fn is_any(related: &Related) -> bool {
    related.hidden || !related.links.is_empty()
}

fn listing(visit: &Visit, related: &Related) -> Markup {
    html! {
        ul.related {
            @for link in &related.links {
                @let name = link.trim_start_matches(API_ROOT).trim_start_matches('/');
                @let (name, namespace) = name.split_once("?namespace=").unwrap_or((name, ""));
                li {
                    a href=(visit.href_of(link)) { (name) }
                    @if !namespace.is_empty() { span.muted { " in " (namespace) } }
                }
            }
            @if related.hidden { li { "Some that you may not see." } }
            @if related.more { li { strong { "More than the 100 that are listed." } } }
            @if !is_any(related) { li.muted { "Nothing else." } }
        }
    }
}
