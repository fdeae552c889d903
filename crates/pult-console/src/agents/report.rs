//! What the validator says of a flow, on a drawing of it.

use std::collections::BTreeSet;

use maud::{Markup, html};
use pult_api::problem::Problem;
use pult_flow::{Engine, Finding, Outline};
use serde::Deserialize;
use serde_json::json;

use super::counted;
use super::drawing::{Marks, anchor, drawing};
use crate::ui::{self, Tone};
use crate::visit::Visit;

/// What `POST /sources:check` says.
#[derive(Deserialize)]
pub struct Check {
    findings: Vec<Finding>,
    outline: Outline,
    pub source: Option<Source>,
    pub obstacle: Option<Problem>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    pub name: String,
    pub digest: String,
    engine: Engine,
    model_nodes: Vec<ModelNode>,
    pub variables: Vec<Variable>,
}

#[derive(Deserialize)]
struct ModelNode {
    model: Option<String>,
}

#[derive(Deserialize)]
pub struct Variable {
    name: String,
}

pub fn engine_name(engine: Engine) -> &'static str {
    match engine {
        Engine::Native => "Native",
        Engine::Lfx => "lfx, Langflow's runtime",
    }
}

pub fn policy_link(visit: &Visit) -> Markup {
    html! {
        @if visit.has("installation_admin") {
            a href=(visit.href(&["edit", "agent-publication-policy", "main"])) { "Edit the publication policy" }
        } @else {
            "An admin of the installation can change the policy."
        }
    }
}

pub fn report(visit: &Visit, check: &Check) -> Markup {
    let Check { findings, outline, source, obstacle } = check;
    let node_of =
        |finding: &Finding| outline.nodes.iter().position(|node| Some(&node.id) == finding.node.as_ref());
    let mut marks = Marks::default();
    for (number, finding) in (1..).zip(findings) {
        let Some(node) = node_of(finding) else { continue };
        let (_, tag) = marks.nodes.entry(node).or_insert((Tone::Bad, String::new()));
        *tag += &format!("{}{number}", if tag.is_empty() { "" } else { ", " });
        for (index, edge) in outline.edges.iter().enumerate() {
            if edge.target == node && Some(&edge.field) == finding.field.as_ref() {
                marks.edges.insert(index, Tone::Bad);
            }
        }
    }
    let (tone, verdict) = match (source, obstacle) {
        (None, _) => (
            Tone::Bad,
            html! {
                strong { "The flow is refused, with " (counted(findings.len(), "finding")) "." }
                " Nothing of it was stored. Mend it, and choose the file again."
            },
        ),
        (_, Some(obstacle)) => (
            Tone::Warn,
            html! {
                strong { "The flow is valid, but cannot be published yet." } " " (explanation(visit, obstacle))
            },
        ),
        (_, None) => {
            (Tone::Good, html! { strong { "The flow is valid." } " The validator has no findings." })
        }
    };
    html! {
        (ui::notice(tone, verdict))
        (drawing(outline, &marks))
        @if let Some(source) = source { (needs(source)) }
        @if !findings.is_empty() {
            ol.findings aria-label="Findings" {
                @for (number, finding) in (1..).zip(findings) {
                    @let name = node_of(finding).map(|node| &*outline.nodes[node].name);
                    li.bad {
                        span.marker { (number) }
                        div {
                            p {
                                @match node_of(finding) {
                                    Some(node) => a href={ "#" (anchor(node)) } { (outline.nodes[node].name) },
                                    None => strong { (finding.node.as_deref().unwrap_or("The flow")) },
                                }
                                @if let Some(field) = &finding.field { " " code.chip { (field) } }
                            }
                            p { (ui::sentence(cause(finding, name))) }
                        }
                    }
                }
            }
        }
    }
}

/// The message without its place, which the list shows in its own way.
fn cause<'a>(finding: &'a Finding, name: Option<&str>) -> &'a str {
    let node = name.zip(finding.node.as_ref());
    let node = node.map_or_else(|| "the flow".into(), |(name, id)| format!("node \"{name}\" ({id})"));
    let field = finding.field.as_ref().map(|field| format!(", field {field}")).unwrap_or_default();
    finding.message.strip_prefix(&format!("{node}{field}: ")).unwrap_or(&finding.message)
}

fn explanation(visit: &Visit, obstacle: &Problem) -> Markup {
    html! {
        @if obstacle.errors.is_empty() { (ui::sentence(&obstacle.detail)) " " }
        @for error in &obstacle.errors { p { (ui::sentence(&error.message)) } }
        @if ["publication_policy_disabled", "lfx_disabled"].contains(&&*obstacle.code) { (policy_link(visit)) }
    }
}

fn needs(source: &Source) -> Markup {
    let models =
        source.model_nodes.iter().map(|node| node.model.as_deref().unwrap_or("the policy's default"));
    let secrets = source.variables.iter().map(|variable| variable.name.to_lowercase());
    let listed = |names: serde_json::Value| {
        if names == json!([]) {
            html! { "None" }
        } else {
            ui::value(&names)
        }
    };
    html! {
        dl.brief {
            @if !source.name.is_empty() { div { dt { "Flow" } dd { (source.name) } } }
            div { dt { "Engine" } dd { (engine_name(source.engine)) } }
            div { dt { "Models" } dd { (listed(json!(models.collect::<BTreeSet<_>>()))) } }
            div { dt { "Secrets" } dd { (listed(json!(secrets.collect::<BTreeSet<_>>()))) } }
        }
    }
}
