//! A key's or a token's secret, in the one answer that holds it.

use maud::{Markup, html};
use pult_api::kind::KindInfo;
use pult_api::resource::{Confirmed, Resource};

use super::catalog::{self, Offer};
use super::{detail, ids, snippets, text};
use crate::page::Page;
use crate::ui::{self, Header, Tone};
use crate::visit::Visit;

pub async fn secret_page(visit: &Visit, kind: &KindInfo, issued: &Confirmed) -> Page {
    let (resource, is_key) = (&issued.resource, kind.collection == "keys");
    let section = if is_key { detail::section(visit) } else { &kind.collection };
    let name = Some(text(resource, "name")).filter(|name| !name.is_empty()).unwrap_or(&resource.id);
    let (noun, secret) = (kind.kind.to_lowercase(), issued.one_time_secret.as_deref());
    let title =
        if secret.is_some() { format!("Your {noun} is ready") } else { "The secret is not shown".into() };
    let back = ui::words(section);
    let body = html! {
        (Header { title: &title, back: Some((&back, visit.href(&[section]))), lead: name, ..Header::default() })
        .stack.reading {
            @if let Some(behind) = &issued.unconfirmed_replicas {
                (ui::notice(Tone::Warn, html! {
                    "The new secret works, but " strong { @if behind.is_empty() { "some replica" } @else { (behind.join(", ")) } }
                    " has not confirmed the end of the old one, and may still accept it. "
                    a href=(visit.href_of(&issued.operation_link)) { "Follow the operation" }
                }))
            }
            @match secret {
                Some(secret) => (shown_once(secret)),
                None if is_key => (not_shown(visit, section, resource)),
                None => (ui::notice(Tone::Warn, html! {
                    "The secret was shown once and cannot be shown again. If it is lost, revoke this "
                    (noun) " and make another."
                })),
            }
            @if is_key {
                (first_calls(visit, resource, secret).await)
            } @else if let Some(secret) = secret {
                (ui::card("Use it from the command line",
                    ui::copyable("Shell", &snippets::environment(&visit.public_url, secret))))
            }
            .actions { a.button.primary href=(visit.href(&[section, &resource.id])) { "Go to the " (noun) } }
        }
    };
    Page::new(title, body).under(section)
}

pub fn shown_once(secret: &str) -> Markup {
    ui::card(
        "Secret",
        html! {
            .secret { (ui::copyable("Secret", secret)) }
            (ui::notice(Tone::Warn, html! {
                strong { "Copy it now." } " pult keeps only its hash, so this is the one time that it is shown."
            }))
        },
    )
}

pub fn not_shown(visit: &Visit, section: &str, key: &Resource) -> Markup {
    ui::card(
        "Secret",
        html! {
            p {
                "pult keeps only the hash of this key's secret, so it cannot be shown again. "
                "If you do not have it, rotate the key to get a new one."
            }
            .actions { a.button href=(visit.href(&[section, &key.id, "rotate"])) { "Rotate the key" } }
        },
    )
}

pub async fn first_calls(visit: &Visit, key: &Resource, secret: Option<&str>) -> Markup {
    // A failure here must not cost the visitor the secret.
    let offers = catalog::offers(visit).await.unwrap_or_default();
    let granted = ids(key, "modelIds");
    let offer = granted.iter().find_map(|id| offers.iter().find(|offer| offer.id == *id));
    let model = offer.map_or("MODEL", |Offer { gateway_name, .. }| gateway_name);
    let (server, shown) = (&visit.public_url, secret.unwrap_or("YOUR_KEY"));
    html! {
        @if !granted.is_empty() {
            (ui::card("Call a model", html! {
                p.muted {
                    "Any OpenAI client works, with the base URL " code { (server) "/v1" } "."
                    @if secret.is_none() { " Put the secret in place of " code { (shown) } "." }
                    @if offer.is_none() { " For " code { (model) } ", take a name from " code { "/v1/models" } "." }
                }
                h3 { "curl" }
                (ui::copyable("curl", &snippets::curl(server, shown, model)))
                h3 { "Python " small { "with " code { "pip install openai" } } }
                (ui::copyable("Python", &snippets::python(server, shown, model)))
            }))
        }
        @if let Some(agent) = ids(key, "agentIds").first() {
            (ui::card("Call an agent", ui::copyable("curl for the agent", &snippets::agent_curl(server, shown, agent))))
        }
    }
}
