//! One key's page, below `keys` and below `my-keys`.

use axum::extract::Path;
use maud::html;
use pult_api::resource::Resource;
use pult_api::time::Time;
use pult_client::Link;

use super::{revoke, text};
use crate::page::{Page, Result};
use crate::ui::{self, Header};
use crate::visit::Visit;
use crate::{navigation, resources};

/// A key, as this visitor may deal with it.
pub struct Key<'a> {
    visit: &'a Visit,
    pub resource: Resource,
}

impl<'a> Key<'a> {
    pub const fn new(visit: &'a Visit, resource: Resource) -> Self {
        Self { visit, resource }
    }

    pub async fn read(visit: &'a Visit, id: &str) -> Result<Self> {
        Ok(Self::new(visit, visit.api.get(&visit.link("keys").join(id)).await?))
    }

    pub fn name(&self) -> &str {
        text(&self.resource, "name")
    }

    pub fn expires_at(&self) -> Option<Time> {
        text(&self.resource, "expiresAt").parse().ok()
    }

    /// `revoked` or `expired`.
    pub fn ending(&self) -> Option<&str> {
        self.resource.state["ended"].as_str()
    }

    pub fn works(&self) -> bool {
        self.ending().is_none() && self.expires_at().is_none_or(|end| end > Time::now())
    }

    /// A key is not called revoked while a replica may still accept it.
    pub fn badge(&self) -> maud::Markup {
        use pult_api::resource::VerifiedState::{Disabled, Pending};
        match (self.ending(), self.resource.verified_state) {
            (Some("revoked"), Some(Disabled)) => ui::badge("revoked"),
            (Some("revoked"), _) => html! { span.badge.busy { "Revoking" } },
            _ if !self.works() => ui::badge("expired"),
            (_, Some(Pending)) => ui::badge("pending"),
            _ => ui::badge("active"),
        }
    }

    fn owner(&self, field: &str) -> &str {
        self.resource.fields.get("owner").and_then(|owner| owner[field].as_str()).unwrap_or_default()
    }

    fn is_own(&self) -> bool {
        let me = &self.visit.me.subject;
        self.owner("type") == me.r#type && self.owner("id") == me.id
    }

    pub fn may_revoke(&self) -> bool {
        self.works() && self.owner("type") != "agent" && (self.visit.has("admin") || self.is_own())
    }

    pub fn may_rotate(&self) -> bool {
        self.may_revoke() && (self.visit.has("admin") || self.visit.me.key_issuance.is_some())
    }

    pub fn command(&self, verb: &str) -> Link {
        let keys = if self.visit.has("admin") {
            self.visit.link("keys")
        } else {
            self.visit.link("me").join("keys")
        };
        keys.join(&self.resource.id).verb(verb)
    }

    pub fn href(&self) -> Link {
        self.visit.href(&[section(self.visit), &self.resource.id])
    }
}

/// The list that the visitor came from.
pub fn section(visit: &Visit) -> &'static str {
    if navigation::current(visit, None) == Some("my-keys") || !visit.has("admin") {
        "my-keys"
    } else {
        "keys"
    }
}

pub async fn show(visit: Visit, Path(id): Path<String>) -> Result<Page> {
    let (key, section) = (Key::read(&visit, &id).await?, section(&visit));
    let of_agent = key.owner("type") == "agent";
    let actions = html! {
        @if visit.has("usage_reader") || key.is_own() {
            a.button href=(visit.href(&["usage"]).with("key", &*id)) { "Usage" }
        }
        @if visit.has("activity_reader") { a.button href=(visit.href(&["activity"]).with("key", &*id)) { "Activity" } }
        @if visit.has("admin") && key.may_revoke() { a.button href=(visit.href(&["edit", "keys", &id])) { "Edit" } }
        @if key.may_rotate() { a.button href=(key.href().join("rotate")) { "Rotate" } }
        @if key.may_revoke() { a.button.danger href=(key.href().join("revoke")) { "Revoke" } }
        @if visit.has("admin") && key.ending().is_some() {
            a.button.danger href=(visit.href(&["delete", "keys", &id])) { "Delete" }
        }
    };
    let withdrawal = revoke::Withdrawal::of(&visit, &key).await?;
    let pace = if withdrawal.as_ref().is_some_and(|withdrawal| !withdrawal.is_complete) { 400 } else { 5000 };
    let back = ui::words(section);
    let body = html! {
        #key.stack data-live=(pace) {
            (Header {
                title: key.name(),
                back: Some((&back, visit.href(&[section]))),
                mark: key.badge(),
                lead: if key.name() == id { "" } else { &id },
                actions,
            })
            @if of_agent && key.works() {
                (ui::notice(ui::Tone::Plain, html! {
                    "This is the key of the agent "
                    a href=(visit.href(&["agents", key.owner("id")])) { (key.owner("id")) }
                    ". Publishing makes it, and unpublishing revokes it."
                }))
            }
            @if let Some(withdrawal) = &withdrawal { (withdrawal.card(&visit, &key)) }
        }
        (resources::summary(&visit, visit.kind("keys")?, &key.resource).await)
    };
    Ok(Page::new(key.name(), body).under(section))
}
