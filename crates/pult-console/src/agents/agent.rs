//! An agent as its pages know it, and the header and tabs that they share.

use maud::{Markup, html};
use pult_api::agent::PublicationState;
use pult_api::resource::{Resource, wire_name};
use pult_client::Link;
use serde::Deserialize;

use crate::page::{Page, Result, Trouble};
use crate::ui::{self, Header, Icon};
use crate::visit::Visit;

const TABS: [(&str, &str); 5] = [
    ("Overview", ""),
    ("Versions", "versions"),
    ("Logs", "logs"),
    ("Access", "access"),
    ("Details", "details"),
];

pub struct Agent {
    pub resource: Resource,
    pub state: State,
    /// Such as `human:ada`.
    pub owner: Option<String>,
    /// The visitor is its owner or an admin, and no mere invoker.
    pub is_managed: bool,
    pub may_publish: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub publication_state: PublicationState,
    pub active_version: Option<String>,
    pub operation_id: Option<String>,
}

impl Agent {
    pub async fn load(visit: &Visit, id: &str) -> Result<Self> {
        let resource: Resource = visit.api.get(&visit.link("agents").join(id)).await?;
        let state = State::deserialize(&resource.state).map_err(Trouble::internal)?;
        let owner = resource.fields.get("owner").and_then(|it| it["type"].as_str().zip(it["id"].as_str()));
        let me = &visit.me.subject;
        let is_managed = visit.has("admin") || owner == Some((me.r#type.as_str(), me.id.as_str()));
        let owner = owner.map(|(category, id)| format!("{category}:{id}"));
        Ok(Self { resource, state, owner, is_managed, may_publish: is_managed && visit.has("publisher") })
    }

    pub async fn load_managed(visit: &Visit, id: &str) -> Result<Self> {
        let agent = Self::load(visit, id).await?;
        let refusal = || Trouble::new(403, "forbidden", "this is for the agent's owner and for admins");
        if agent.is_managed { Ok(agent) } else { Err(refusal()) }
    }

    pub fn id(&self) -> &str {
        &self.resource.id
    }

    fn text(&self, field: &str) -> Option<&str> {
        self.resource.fields.get(field)?.as_str().filter(|text| !text.is_empty())
    }

    pub fn title(&self) -> &str {
        self.text("displayName").or(self.text("name")).unwrap_or(self.id())
    }

    pub fn is_callable(&self) -> bool {
        matches!(self.state.publication_state, PublicationState::Active | PublicationState::Degraded)
    }

    /// One of its pages.
    pub fn href(&self, visit: &Visit, below: &[&str]) -> Link {
        visit.href(&[&["agents", self.id()][..], below].concat())
    }

    /// Its route in the API.
    pub fn link(&self, visit: &Visit) -> Link {
        visit.link("agents").join(self.id())
    }

    pub fn publish_button(&self, visit: &Visit) -> Markup {
        let href = visit.href(&["publish"]).with("agent", self.id());
        html! { @if self.may_publish { a.button.primary href=(href) { (Icon::Upload) "Publish a version" } } }
    }

    /// `tab` is the first segment below the agent's own address.
    pub fn page(&self, visit: &Visit, tab: &str, content: Markup) -> Page {
        let header = Header {
            title: self.title(),
            back: Some(("Agents", visit.href(&["agents"]))),
            mark: html! {
                (ui::badge(&wire_name(&self.state.publication_state)))
                @if let Some(version) = &self.state.active_version {
                    span.chip title="The active version" { (version) }
                }
            },
            lead: self.text("description").unwrap_or_default(),
            actions: html! {
                @if self.is_callable() {
                    a.button href=(visit.href(&["playground"]).with("agent", self.id())) { (Icon::Chat) "Try it" }
                }
                @if self.is_managed { a.button href=(visit.href(&["edit", "agents", self.id()])) { "Edit" } }
                (self.publish_button(visit))
            },
        };
        let tabs = TABS.map(|(title, page)| {
            let href = self.href(visit, &[]);
            (title, if page.is_empty() { href } else { href.join(page) }, page == tab)
        });
        let body = html! {
            #agent data-follows { (header) }
            @if self.is_managed { (ui::tabs("Pages of the agent", tabs)) }
            (content)
        };
        Page::new(self.title(), body)
    }
}
