//! Where to go next, for a new installation and for someone who is no admin.

use maud::{Markup, html};
use pult_api::resource::{Page as List, Resource};
use pult_client::Link;

use crate::page::Result;
use crate::ui::{self, Icon};
use crate::visit::Visit;

const SHOWN_AGENTS: &str = "5";

/// For an admin of an installation that has no provider yet.
pub async fn invitation(visit: &Visit) -> Result<Option<Markup>> {
    if !visit.has("installation_admin") {
        return Ok(None);
    }
    let providers: List<Resource> = visit.api.get(&Link::to("providers").with("limit", "1")).await?;
    let steps = [
        (Icon::Plug, "Connect a provider", "Its credential is stored encrypted."),
        (Icon::Cube, "Choose its models", "Pick from those that it lists."),
        (Icon::Key, "Get a key", "It comes with a request to copy."),
    ];
    Ok(providers.items.is_empty().then(|| {
        html! {
            section.card.invitation {
                div {
                    h2 { "Serve your first model" }
                    p.lead { "No provider is connected yet. Three short steps lead to a working request." }
                }
                ol { @for (icon, title, text) in steps { li { (icon) div { strong { (title) } p.muted { (text) } } } } }
                .actions { a.button.primary href=(visit.href(&["start"])) { "Get started" } }
            }
        }
    }))
}

pub async fn for_member(visit: &Visit) -> Result<Markup> {
    let agents = if visit.kind("agents").is_ok_and(|kind| kind.readable) {
        visit.api.get::<List<Resource>>(&visit.link("agents").with("limit", SHOWN_AGENTS)).await?.items
    } else {
        Vec::new()
    };
    let keys = match (visit.me.working_keys, &visit.me.key_issuance) {
        (0, Some(_)) => "Get a key, and call a model from your own code.".into(),
        (0, None) => "You have no key yet. An admin can give you one.".into(),
        (1, _) => "You have one working key.".into(),
        (count, _) => format!("You have {} working keys.", ui::count(count)),
    };
    let state = |agent: &Resource| ui::badge(agent.state["publicationState"].as_str().unwrap_or_default());
    Ok(html! {
        .pointers {
            section.card { h2 { (Icon::Key) a href=(visit.href(&["my-keys"])) { "My keys" } } p.muted { (keys) } }
            section.card {
                h2 { (Icon::Chat) a href=(visit.href(&["playground"])) { "Playground" } }
                p.muted { "Chat with a model or an agent, and see what it costs." }
            }
            section.card {
                h2 { (Icon::Agent) a href=(visit.href(&["agents"])) { "Your agents" } }
                @for agent in &agents {
                    .row { a href=(visit.href(&["agents", &agent.id])) { (agent.id) } (state(agent)) }
                }
                @if agents.is_empty() && visit.has("publisher") {
                    p.muted { "None yet. " a href=(visit.href(&["publish"])) { "Publish a flow" } "." }
                } @else if agents.is_empty() {
                    p.muted { "Those that you own or may call will be listed here." }
                }
            }
        }
    })
}
