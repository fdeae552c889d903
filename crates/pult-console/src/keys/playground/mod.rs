//! A chat with a model or an agent. `assets/playground.js` runs it, and calls `/v1` itself.

mod calls;
mod receipt;

use axum::routing::{get, post};
use maud::{Markup, html};
use pult_api::resource::{Page as List, Resource};

use super::catalog::{self, Offer};
use super::mine::Policy;
use crate::page::{Page, Result};
use crate::ui::{self, Field, Header, Icon, Tone};
use crate::visit::Visit;
use crate::{ROOT, Routes};

pub fn routes() -> Routes {
    Routes::new()
        .route(&format!("{ROOT}/playground"), get(show))
        .route(&format!("{ROOT}/playground/key"), post(calls::issue_key))
        .route(&format!("{ROOT}/playground/agent"), post(calls::ask_agent))
        .route(&format!("{ROOT}/playground/cancel"), post(calls::cancel_task))
        .route(&format!("{ROOT}/playground/receipt"), get(receipt::find))
}

async fn published_agents(visit: &Visit) -> Result<Vec<String>> {
    let agents: List<Resource> = visit.api.get(&visit.link("agents").with("limit", "500")).await?;
    let published = agents.items.into_iter().filter(|agent| agent.state["activeVersion"].is_string());
    Ok(published.map(|agent| agent.id).collect())
}

/// What the address names is offered too: a pasted key may open it, and otherwise the call says why not.
fn targets(visit: &Visit, offers: &[Offer], mut agents: Vec<String>) -> Markup {
    let mut models: Vec<_> = offers.iter().map(|offer| offer.gateway_name.as_str()).collect();
    let model = visit.query.get("model").map(|asked| {
        let by_id = offers.iter().find(|offer| offer.id == asked && !models.contains(&asked));
        by_id.map_or(asked, |offer| offer.gateway_name.as_str())
    });
    let agent = visit.query.get("agent").filter(|_| model.is_none());
    models.extend(model.filter(|model| !models.contains(model)));
    agents.extend(agent.map(String::from).filter(|agent| !agents.contains(agent)));
    let field = Field { name: "target", label: "Model or agent", ..Field::default() };
    field.around(html! {
        select id=(field.id()) {
            optgroup #models label="Models" {
                @for name in models { option value={ "model:" (name) } selected[Some(name) == model] { (name) } }
            }
            @if !agents.is_empty() {
                optgroup label="Agents" {
                    @for id in &agents { option value={ "agent:" (id) } selected[Some(&**id) == agent] { (id) } }
                }
            }
        }
    })
}

async fn issuing(visit: &Visit, has_offers: bool) -> Result<Markup> {
    let policy = Policy::of(visit);
    let tiers = if visit.has("admin") { catalog::tiers(visit).await? } else { Vec::new() };
    let obstacle = match (visit.has("admin"), &policy) {
        (true, _) if !has_offers => Some("There is no model yet."),
        (true, _) if tiers.is_empty() && !visit.has("installation_admin") => {
            Some("There is no tier for a key yet.")
        }
        (false, None) => Some("People cannot issue keys to themselves here, so ask an admin for one."),
        (false, Some(Policy { left: Some(0), .. })) => {
            Some("You have as many working keys as the policy allows.")
        }
        _ => None,
    };
    if let Some(obstacle) = obstacle {
        return Ok(html! { small { (obstacle) } });
    }
    let fields = html! { .stack {
        @if !tiers.is_empty() {
            (Field { name: "tierId", label: "Tier", ..Field::default() }
                .select(tiers.iter().map(|tier| (tier.id.clone(), tier.id.clone())), catalog::DEFAULT_TIER))
        }
        button.button.primary { (Icon::Key) "Use a temporary key" }
        small {
            "It is yours, and lasts " (ui::duration(calls::lifetime(visit))) ". "
            @if visit.has("admin") && tiers.is_empty() { (catalog::default_tier_note()) }
            @if !visit.has("admin") && policy.is_some_and(|policy| policy.left.is_some()) {
                "Until then it counts as one of your keys."
            }
        }
    } };
    Ok(html! { #issuing { (ui::form(visit, &visit.href(&["playground", "key"]), fields)) } })
}

async fn key_panel(visit: &Visit, has_offers: bool) -> Result<Markup> {
    let paste = Field { name: "key", label: "Paste a key", placeholder: Some("cpk_…"), ..Field::default() };
    Ok(html! {
        section #key-panel.card {
            h2 { "Key" }
            #key-held.stack hidden {
                p #key-about {}
                .actions { button #forget.button.small type="button" { "Forget it" } }
            }
            p #key-trouble.notice.bad role="alert" hidden {}
            #key-wanted.stack {
                (issuing(visit, has_offers).await?)
                form #pasting.paste { (paste.input("password", "")) button.button { "Use" } }
            }
            small { "A key stays in this tab, and is dropped when you sign out." }
        }
    })
}

async fn show(visit: Visit) -> Result<Page> {
    let (offers, agents) = (catalog::offers(&visit).await?, published_agents(&visit).await?);
    let is_bare = offers.is_empty() && agents.is_empty();
    let system =
        Field { name: "system", label: "System prompt", placeholder: Some("Optional"), ..Field::default() };
    let route = |name| visit.href(&["playground", name]);
    let body = html! {
        (Header {
            title: "Playground",
            lead: "These are real calls: they count against limits and budgets, and show in usage.",
            actions: html! { button #restart.button type="button" { (Icon::Plus) "New chat" } },
            ..Header::default()
        })
        noscript { (ui::notice(Tone::Warn, html! { "The playground needs JavaScript." })) }
        @if is_bare && visit.has("installation_admin") {
            (ui::notice(Tone::Plain, html! {
                "There is nothing to chat with yet. " a href=(visit.href(&["start"])) { "Connect a provider" }
            }))
        }
        #playground data-session=(visit.me.token_id) data-namespace=(visit.namespace) data-proof=(visit.proof)
            data-agent=(route("agent")) data-cancel=(route("cancel")) data-receipt=(route("receipt")) {
            .stack {
                .card { (targets(&visit, &offers, agents)) #system { (system.text_area("")) } }
                (key_panel(&visit, !offers.is_empty()).await?)
            }
            section.card.chat aria-label="Chat" {
                #turns role="log" aria-label="Conversation" tabindex="0" {}
                #silence { (ui::empty(Icon::Chat, "Ask something",
                    "Each answer shows its tokens, its cost and how long it took.", html! {})) }
                form #composer {
                    textarea #message rows="2" required aria-label="Message"
                        placeholder="Enter sends. Shift and Enter starts a new line." {}
                    button #send.button.primary { "Send" }
                    button #stop.button.danger type="button" hidden { "Stop" }
                }
            }
        }
    };
    Ok(Page::new("Playground", body).script("playground.js"))
}
