//! How an agent stands: its latest job, its gates, and how to call it.

use axum::extract::Path;
use maud::{Markup, html};
use pult_api::REGISTRY_ROOT;
use pult_api::agent::{Gate, GateStatus, PublicationState};
use pult_api::operation::Operation;
use pult_api::resource::wire_name;
use pult_client::Link;
use serde::Deserialize;

use super::agent::Agent;
use crate::page::{Page, Result};
use crate::ui::{self, Icon, Tone};
use crate::visit::Visit;
use crate::{operations, resources};

/// Of what `GET /agents/ID/status` says.
#[derive(Deserialize)]
struct Status {
    gates: Vec<Gate>,
    candidate: Option<Candidate>,
}

#[derive(Deserialize)]
struct Candidate {
    version: String,
    gates: Vec<Gate>,
}

pub async fn show(visit: Visit, Path(id): Path<String>) -> Result<Page> {
    let agent = Agent::load(&visit, &id).await?;
    if !agent.is_managed {
        let content = html! {
            #standing.stack data-live="5000" { (standing(&visit, &agent)) }
            (calling(&visit, &agent))
        };
        return Ok(agent.page(&visit, "", content));
    }
    let status: Status = visit.api.get(&agent.link(&visit).join("status")).await?;
    // Old operations are pruned.
    let job: Option<Operation> = match &agent.state.operation_id {
        Some(id) => visit.api.get(&Link::to("operations").join(id)).await.ok(),
        None => None,
    };
    let is_busy = job.as_ref().is_some_and(|job| !job.state.has_ended());
    let content = html! {
        #standing.stack data-live=(if is_busy { 500 } else { 3000 }) { (standing(&visit, &agent)) }
        .columns {
            .stack {
                #job.stack data-follows { @if let Some(job) = &job { (job_card(&visit, job)) } }
                (calling(&visit, &agent))
            }
            section #gates.card data-follows { (gates(&visit, &agent, &status)) }
        }
    };
    Ok(agent.page(&visit, "", content))
}

pub async fn details(visit: Visit, Path(id): Path<String>) -> Result<Page> {
    let agent = Agent::load_managed(&visit, &id).await?;
    let summary = resources::summary(&visit, visit.kind("agents")?, &agent.resource).await;
    Ok(agent.page(&visit, "details", summary))
}

fn standing(visit: &Visit, agent: &Agent) -> Markup {
    let (tone, text) = match agent.state.publication_state {
        PublicationState::Active | PublicationState::Publishing => return html! {},
        PublicationState::Unpublished => (Tone::Plain, "No version is published, so calls are refused."),
        PublicationState::Degraded => {
            (Tone::Warn, "A gate on health has failed. Calls still reach the agent, and it heals by itself.")
        }
        PublicationState::Suspended => {
            (Tone::Bad, "A gate on trust has failed. Calls are refused until a revalidation passes.")
        }
    };
    let offers_versions = tone == Tone::Plain && agent.may_publish;
    ui::notice(
        tone,
        html! {
            (text)
            @if offers_versions { " " a href=(agent.href(visit, &["versions"])) { "Choose a version" } }
        },
    )
}

fn job_card(visit: &Visit, job: &Operation) -> Markup {
    let verb = job.type_name.rsplit('.').next().unwrap_or_default();
    html! {
        section.card {
            .card-head {
                .row { h2 { (ui::words(verb)) } (ui::badge(&wire_name(&job.state))) }
                small { a href=(visit.href(&["operations", &job.id])) { (ui::time(job.created_at)) } }
            }
            @if let Some(error) = &job.error { (ui::notice(Tone::Warn, html! { (ui::sentence(&error.message)) })) }
            (operations::timeline(job))
            .actions { (operations::cancel_button(visit, job)) }
        }
    }
}

/// While a version is being published, its gates are the ones to watch.
fn gates(visit: &Visit, agent: &Agent, status: &Status) -> Markup {
    let (version, gates) = match &status.candidate {
        Some(candidate) => (Some(&candidate.version), &candidate.gates),
        None => (agent.state.active_version.as_ref(), &status.gates),
    };
    let count = |wanted| gates.iter().filter(|gate| gate.status == wanted).count();
    let applicable = gates.len() - count(GateStatus::NotApplicable);
    let active = agent.state.active_version.as_ref();
    html! {
        .card-head {
            h2 { "Gates" @if let Some(version) = version { " of " (version) } }
            small { (count(GateStatus::Passed)) " of " (applicable) " passed" }
        }
        @if let Some(active) = active.filter(|_| status.candidate.is_some() && agent.is_callable()) {
            small { (active) " serves callers until all of these have passed." }
        }
        @for group in gates.chunk_by(|one, next| one.observed_by == next.observed_by) {
            div {
                h3.eyebrow { (group[0].observed_by) }
                ul.gates { @for each in group { (gate(each, version.is_some())) } }
            }
        }
        @if active.is_some() {
            .actions {
                @if agent.may_publish { a.button href=(agent.href(visit, &["revalidate"])) { "Revalidate" } }
                a.button.danger href=(agent.href(visit, &["unpublish"])) { "Unpublish" }
            }
        }
    }
}

fn gate(gate: &Gate, is_awaited: bool) -> Markup {
    let (tone, icon) = match gate.status {
        GateStatus::Passed => (Tone::Good, Icon::Check),
        GateStatus::Failed => (Tone::Bad, Icon::Cross),
        GateStatus::Pending if is_awaited => (Tone::Busy, Icon::Dot),
        GateStatus::Pending | GateStatus::NotApplicable => (Tone::Plain, Icon::Dot),
    };
    let status = ui::words(&wire_name(&gate.status));
    html! {
        li.(tone.class()) {
            span.marker role="img" aria-label=(status) { (icon) }
            span { (ui::words(&gate.name)) }
            small { @if let Some(at) = gate.observed_at { (ui::time(at)) } @else { (status) } }
            @if let Some(detail) = &gate.detail { small.remark.error[tone == Tone::Bad] { (ui::sentence(detail)) } }
        }
    }
}

fn calling(visit: &Visit, agent: &Agent) -> Markup {
    let url = format!("{}{REGISTRY_ROOT}/agents/{}", visit.public_url, agent.id());
    let command = format!(
        r#"curl {} \
  -H "Authorization: Bearer $PULT_KEY" \
  -H 'Content-Type: application/json' \
  -H 'A2A-Version: 1.0' \
  -d '{{"jsonrpc": "2.0", "id": 1,
    "method": "SendMessage",
    "params": {{"message": {{
      "messageId": "m1",
      "role": "ROLE_USER",
      "parts": [{{"text": "Hello"}}]}}}}}}'"#,
        shlex::try_quote(&url).unwrap_or_default()
    );
    ui::card(
        "Call it",
        html! {
            p.muted { "It speaks A2A. Use a key that names it, or the token of its owner, an invoker or an admin." }
            (ui::copyable("A call with curl", &command))
            p.muted { "An A2A client starts from its card." }
            (ui::copyable("The address of the agent's card", &format!("{url}/.well-known/agent-card.json")))
        },
    )
}
