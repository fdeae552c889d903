//! An agent's versions, and the page of one.

use std::cmp::Reverse;

use axum::body::Body;
use axum::extract::Path;
use axum::http::{Request, header};
use axum::response::{IntoResponse as _, Response};
use maud::{Markup, html};
use pult_api::time::Time;
use pult_flow::{Engine, Outline};
use serde::Deserialize;
use serde_json::{Value, json};

use super::agent::Agent;
use super::drawing::{Marks, drawing};
use super::report::engine_name;
use crate::page::{Page, Result};
use crate::ui::{self, Icon};
use crate::visit::Visit;

const PAGE_SIZE: usize = 50;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    pub version: String,
    pub source_digest: String,
    engine: Engine,
    model_ids: Value,
    default_model_id: Value,
    tier_id: Value,
    secret_ids: Value,
    allowed_hosts: Value,
    search_url: Value,
    created_at: Time,
}

impl Version {
    pub async fn load(visit: &Visit, agent: &Agent, version: &str) -> Result<Self> {
        visit.api.get(&agent.link(visit).join("versions").join(version)).await
    }

    pub async fn flow(&self, visit: &Visit, agent: &Agent) -> Result<Value> {
        visit.api.get(&agent.link(visit).join("versions").join(&self.version).join("content")).await
    }

    /// What it was given when it was made.
    pub fn frozen(&self) -> [(&'static str, Value); 7] {
        [
            ("Engine", json!(engine_name(self.engine))),
            ("Models", self.model_ids.clone()),
            ("Default model", self.default_model_id.clone()),
            ("Tier", self.tier_id.clone()),
            ("Secrets", self.secret_ids.clone()),
            ("Allowed hosts", self.allowed_hosts.clone()),
            ("Search URL", self.search_url.clone()),
        ]
    }

    pub fn is_active(&self, agent: &Agent) -> bool {
        agent.state.active_version.as_ref() == Some(&self.version)
    }

    pub fn is_rollback(&self, agent: &Agent) -> bool {
        agent.state.active_version.as_deref().is_some_and(|active| rank(&self.version) < rank(active))
    }

    fn activate_button(&self, visit: &Visit, agent: &Agent, class: &str) -> Markup {
        let may_start = self.engine == Engine::Native || visit.has("installation_admin");
        let verb = if self.is_rollback(agent) { "Roll back to" } else { "Publish" };
        html! {
            @if agent.may_publish && may_start && !self.is_active(agent) {
                @let href = agent.href(visit, &["versions", &self.version, "publish"]);
                a.button.(class) href=(href) { (verb) " " (self.version) }
            }
        }
    }
}

fn rank(version: &str) -> Option<semver::Version> {
    version.parse().ok()
}

/// The highest first. The API lists them by a hash.
pub async fn all(visit: &Visit, agent: &str) -> Result<Vec<Version>> {
    let mut versions: Vec<Version> =
        visit.api.all(&visit.link("agents").join(agent).join("versions")).await?;
    versions.sort_by_cached_key(|it| Reverse(rank(&it.version)));
    Ok(versions)
}

/// A free version, above these.
pub fn next(versions: &[Version]) -> String {
    match versions.first().and_then(|highest| rank(&highest.version)) {
        None => "1.0.0".into(),
        Some(it) => {
            format!("{}.{}.{}", it.major, it.minor, it.patch.saturating_add(u64::from(it.pre.is_empty())))
        }
    }
}

pub async fn list(visit: Visit, Path(id): Path<String>) -> Result<Page> {
    let agent = Agent::load_managed(&visit, &id).await?;
    let versions = all(&visit, &id).await?;
    if versions.is_empty() {
        let advice = "A version is a flow, with the models and the tier that the publication policy gave it.";
        let empty = ui::empty(Icon::Agent, "No versions yet", advice, agent.publish_button(&visit));
        return Ok(agent.page(&visit, "versions", empty));
    }
    let first = versions.iter().position(|it| Some(&*it.version) == visit.query.get("cursor")).unwrap_or(0);
    let rows = html! {
        @for (index, version) in versions.iter().enumerate().skip(first).take(PAGE_SIZE) {
            tr.version {
                td { a href=(agent.href(&visit, &["versions", &version.version])) { (version.version) } }
                td { @if version.is_active(&agent) { (ui::badge("active")) } @else { span.muted { "Inactive" } } }
                td { (engine_name(version.engine)) }
                td { (ui::value(&version.model_ids)) }
                td { (ui::value(&version.tier_id)) }
                td { (ui::time(version.created_at)) }
                td { .actions {
                    @if let Some(earlier) = versions.get(index + 1) {
                        @let compare = agent.href(&visit, &["compare"]).with("from", &*earlier.version);
                        a.button.small href=(compare.with("to", &*version.version)) {
                            "Compare with " (earlier.version)
                        }
                    }
                    (version.activate_button(&visit, &agent, "small"))
                } }
            }
        }
    };
    let content = html! {
        #versions data-live="5000" {
            (ui::table("Versions", ["Version", "State", "Engine", "Models", "Tier", "Made", "Actions"], rows))
        }
        (ui::pager(&visit, versions.get(first + PAGE_SIZE).map(|it| &*it.version)))
    };
    Ok(agent.page(&visit, "versions", content))
}

pub async fn show(visit: Visit, Path((id, version)): Path<(String, String)>) -> Result<Page> {
    let agent = Agent::load_managed(&visit, &id).await?;
    let version = Version::load(&visit, &agent, &version).await?;
    let outline = Outline::of(&version.flow(&visit, &agent).await?);
    let frozen = version.frozen().map(|(name, value)| (name, ui::value(&value)));
    let origin =
        [("Made", ui::time(version.created_at)), ("Flow digest", html! { code { (version.source_digest) } })];
    let content = html! {
        section.card {
            .card-head {
                .row { h2 { "Version " (version.version) } @if version.is_active(&agent) { (ui::badge("active")) } }
                .actions {
                    a.button href=(agent.href(&visit, &["versions", &version.version, "flow"])) download {
                        (Icon::Download) "Download the flow"
                    }
                    (version.activate_button(&visit, &agent, ""))
                }
            }
            (drawing(&outline, &Marks::default()))
            (ui::facts(frozen.into_iter().chain(origin)))
        }
    };
    Ok(agent.page(&visit, "versions", content))
}

pub async fn download(visit: Visit, Path((id, version)): Path<(String, String)>) -> Result<Response> {
    let link = visit.link("agents").join(&id).join("versions").join(&version).join("content");
    let flow = visit.api.send(Request::get(link.to_string()), Body::empty()).await?;
    // The API has found both, so neither holds a quote.
    let disposition = format!("attachment; filename=\"{id}-{version}.json\"");
    Ok(([(header::CONTENT_DISPOSITION, disposition)], flow).into_response())
}
