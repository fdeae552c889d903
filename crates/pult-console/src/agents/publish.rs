//! The page that takes a flow file. With `agents.js` it is checked as soon as it is chosen.

use axum::response::{IntoResponse as _, Response};
use maud::{Markup, html};
use serde_json::Value;

use super::agent::Agent;
use super::report::{Check, policy_link, report};
use super::upload::{FILE_FIELD, MOST_BYTES, TOO_LARGE, Upload};
use super::{publishing, versions};
use crate::page::{Page, Result, Trouble};
use crate::submission::{Fields, follow};
use crate::ui::{self, Field, Header, Icon, Tone};
use crate::visit::Visit;

const MULTIPART: &str = "multipart/form-data";

/// How far the visitor has come.
#[derive(Default)]
struct Draft {
    agent: Option<Agent>,
    typed: Fields,
    check: Option<Check>,
    trouble: Option<Trouble>,
}

async fn target(visit: &Visit) -> Result<Option<Agent>> {
    if !visit.has("publisher") {
        return Err(Trouble::new(
            403,
            "forbidden",
            "publishing takes the relation publisher, which an admin can grant",
        ));
    }
    match visit.query.get("agent") {
        Some(id) => Ok(Some(Agent::load_managed(visit, id).await?)),
        None => Ok(None),
    }
}

pub async fn show(visit: Visit) -> Result<Page> {
    page(&visit, &Draft { agent: target(&visit).await?, ..Draft::default() }).await
}

pub async fn submit(Upload { submission, file }: Upload) -> Result<Response> {
    let mut draft =
        Draft { agent: target(&submission).await?, typed: submission.form.clone(), ..Draft::default() };
    match publishing::check(&submission, &file).await {
        Ok(check) => draft.check = Some(check),
        Err(trouble) => draft.trouble = Some(trouble),
    }
    if let Some(Check { source: Some(source), obstacle: None, .. }) = &draft.check
        && submission.form.get("intent") == Some("publish")
    {
        match publishing::publish(&submission, draft.agent.as_ref(), &file, source).await {
            Ok(accepted) => {
                return Ok(follow(&accepted, &submission.href(&["agents", &accepted.resource_id])));
            }
            Err(trouble) => draft.trouble = Some(trouble),
        }
    }
    Ok(page(&submission, &draft).await?.into_response())
}

async fn page(visit: &Visit, draft: &Draft) -> Result<Page> {
    let (title, back, next) = match &draft.agent {
        Some(agent) => {
            let next = versions::next(&versions::all(visit, agent.id()).await?);
            ("Publish a new version", (agent.title(), agent.href(visit, &[])), next)
        }
        None => ("Publish an agent", ("Agents", visit.href(&["agents"])), versions::next(&[])),
    };
    let lead = "The flow is checked, then started. Callers are sent to it once every gate has passed.";
    let policy: Value = visit.api.get(&visit.link("agent-publication-policy")).await?;
    let about_the_file =
        draft.trouble.iter().flat_map(|trouble| &trouble.0.errors).find(|it| it.field == FILE_FIELD);
    let content = html! {
        .stack {
            section.card {
                h2 { "Flow" }
                label.drop {
                    (Icon::Upload)
                    strong { "Drop a flow file here, or choose one" }
                    small { "As Langflow exports it, up to 16 MiB. Checking stores nothing." }
                    input type="file" name=(FILE_FIELD) accept=".json,application/json" required
                        data-most-bytes=(MOST_BYTES) data-too-large=(ui::sentence(TOO_LARGE));
                }
                template #failure { (ui::notice(Tone::Bad, html! {})) }
                #report.stack aria-live="polite" {
                    @if let Some(error) = about_the_file {
                        (ui::notice(Tone::Bad, html! { (ui::sentence(&error.message)) }))
                    }
                    @if let Some(check) = &draft.check { (report(visit, check)) }
                }
            }
            section #naming.card {
                h2 { (if draft.agent.is_some() { "Version" } else { "Agent and version" }) }
                @if about_the_file.is_none() { (ui::refusal(draft.trouble.as_ref())) }
                (naming(visit, draft, &next))
            }
            .actions {
                button.button.primary name="intent" value="publish" formenctype=(MULTIPART) { "Publish" }
                button.button name="intent" value="check" formenctype=(MULTIPART) formnovalidate { "Only check" }
                noscript { small { "Choose the file again after a check." } }
            }
        }
    };
    let body = html! {
        (Header { title, back: Some(back), lead, ..Header::default() })
        @if policy["desiredState"] == "disabled" {
            (ui::notice(Tone::Warn, html! {
                strong { "The publication policy is disabled." }
                " It gives agents their models and their tier, so a flow that calls a model cannot be published. "
                (policy_link(visit))
            }))
        }
        (ui::form(visit, &visit.here(&[]), content))
    };
    Ok(Page::new(title, body).under("agents").script("agents.js"))
}

fn naming(visit: &Visit, Draft { agent, typed, check, trouble }: &Draft, next: &str) -> Markup {
    let field =
        |name, label, hint| Field { name, label, hint, trouble: trouble.as_ref(), ..Field::default() };
    let version = Field {
        required: true,
        ..field("version", "Version", "Once used, it stands for this flow for good.")
    };
    let version = version.input("text", typed.get("version").unwrap_or(next));
    if agent.is_some() {
        return html! { .narrow { (version) } };
    }
    let flow_name = check.as_ref().and_then(|check| check.source.as_ref()).map_or("", |source| &source.name);
    let id = Field {
        required: true,
        ..field("id", "Id", "It is part of the agent's address, and never changes.")
    };
    let owner = field("owner", "Owner", "May call and manage the agent, and decides which secrets it gets.");
    html! {
        .columns {
            (id.input("text", typed.get("id").unwrap_or(&id_from(flow_name))))
            (version)
            (field("displayName", "Display name", "Callers see it on the agent's card.")
                .input("text", typed.get("displayName").unwrap_or(flow_name)))
            @if visit.has("admin") {
                (Field { placeholder: Some("human:ada"), ..owner }.input("text", typed.raw("owner")))
            }
        }
        (field("description", "Description", "").text_area(typed.raw("description")))
    }
}

fn id_from(name: &str) -> String {
    let words = name.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    format!("{:.40}", words.collect::<Vec<_>>().join("-")).trim_end_matches('-').to_lowercase()
}
