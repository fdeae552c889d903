//! What stands around every page.

use axum::http::HeaderMap;
use maud::{DOCTYPE, Markup, html};
use pult_api::resource::{Page as List, Resource};
use pult_client::Link;

use crate::page::Page;
use crate::ui::{self, Icon};
use crate::visit::{Visit, cookie};
use crate::{assets, navigation, operations};

pub fn theme(headers: &HeaderMap) -> Option<String> {
    cookie(headers, "pult_theme").filter(|theme| theme == "light" || theme == "dark")
}

fn document(theme: Option<&str>, page: &Page, body: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" data-theme=[theme] {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (page.title) " · pult" }
                link rel="icon" href=(assets::url("icon.svg"));
                link rel="stylesheet" href=(assets::url("console.css"));
                @for script in ["console.js"].iter().chain(&page.scripts) {
                    script type="module" src=(assets::url(script)) {}
                }
            }
            body { (body) }
        }
    }
}

pub fn brand() -> Markup {
    html! { img src=(assets::url("icon.svg")) alt="" width="26" height="26"; span { "pult" } }
}

/// For someone who is not signed in.
pub fn bare(headers: &HeaderMap, page: &Page) -> Markup {
    document(theme(headers).as_deref(), page, &html! { main.bare { (page.body) } })
}

pub async fn signed_in(visit: &Visit, page: &Page) -> Markup {
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        header.topbar {
            button.icon-button type="button" popovertarget="sidebar" aria-label="Menu" { (Icon::Menu) }
            a.brand href=(visit.href(&[])) { (brand()) }
        }
        aside #sidebar popover aria-label="Menu" {
            a.brand href=(visit.href(&[])) { (brand()) }
            (namespaces(visit).await)
            (navigation::menu(visit, page.section.as_deref()))
            .account {
                .who title={ (visit.me.subject.r#type) ":" (visit.me.subject.id) } {
                    strong { (visit.me.subject.id) }
                    small { (standing(visit)) }
                }
                button.icon-button type="button" data-theme-toggle aria-label="Switch between light and dark" title="Light or dark" { (Icon::Theme) }
                (ui::form(visit, &visit.href(&["sign-out"]), html! {
                    button.icon-button aria-label="Sign out" title="Sign out" { (Icon::SignOut) }
                }))
            }
        }
        main #main tabindex="-1" {
            @if let Some(id) = visit.query.get("operation") { (operations::banner(visit, id).await) }
            (page.body)
        }
        p #offline.notice.warn role="status" hidden { "The server does not answer. What you see may be out of date." }
    };
    document(visit.theme.as_deref(), page, &body)
}

fn standing(visit: &Visit) -> &'static str {
    let names =
        [("installation_admin", "Admin"), ("admin", "Admin of this namespace"), ("publisher", "Publisher")];
    names.into_iter().find(|(right, _)| visit.has(right)).map_or("Member", |(_, name)| name)
}

async fn namespaces(visit: &Visit) -> Markup {
    const MOST: &str = "30";
    let (mut names, mut has_more) = (visit.me.namespaces.clone(), false);
    if visit.has("installation_admin")
        && let Ok(all) = visit.api.get::<List<Resource>>(&Link::to("namespaces").with("limit", MOST)).await
    {
        has_more = all.next_cursor.is_some();
        names = all.items.into_iter().map(|namespace| namespace.id).collect();
    }
    // A resource's own page has no counterpart in another namespace, and its list has.
    let list: Vec<_> = navigation::current(visit, None).into_iter().collect();
    html! {
        @if names.len() > 1 || names.first() != Some(&visit.namespace) {
            details.namespaces {
                summary { small { "Namespace" } strong { (visit.namespace) } (Icon::Down) }
                ul {
                    @for name in &names {
                        li { a href=(visit.href_in(name, &list)) aria-current=[(*name == visit.namespace).then_some("true")] { (name) } }
                    }
                    @if has_more { li { a href=(visit.href(&["namespaces"])) { "All namespaces…" } } }
                }
            }
        }
    }
}
