//! Compiling a document into a flow.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::components::{self, Component, Kind};
use crate::document::{Document, filled_text};
use crate::fields::Fields;
use crate::finding::{Finding, FindingKind, Findings, Place, Shown, first_chars};
use crate::run::Port;
use crate::tool::{TOOL_OUTPUT, Toolset};
use crate::{catalog, graph, screen};

/// How much of the flow's name and description goes on the agent's card.
const MAX_CARD_CHARS: usize = 2000;

/// A valid flow, ready to run. It keeps nothing else of its document.
#[derive(Debug)]
pub struct Flow {
    pub(crate) name: Option<String>,
    pub(crate) description: Option<String>,
    /// The nodes that lead to an answer, each after those that it needs.
    pub(crate) steps: Vec<Step>,
    only_on_lfx: Vec<String>,
    models: Vec<ModelUse>,
    variables: Vec<VariableUse>,
}

/// What runs a flow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    #[default]
    Native,
    /// Langflow's own runtime, for stock components that the native runner lacks.
    Lfx,
}

/// A field that takes its value from a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VariableUse {
    /// The node's id.
    pub node: String,
    pub field: String,
    /// As the flow spells it. It names the secret whose id is this in lower case.
    pub name: String,
}

#[derive(Debug)]
pub(crate) struct Step {
    /// How a [`Port`] names this node.
    pub index: usize,
    pub id: String,
    /// How errors name the node.
    pub label: String,
    pub component: Arc<dyn Component>,
    /// Present in tool mode.
    pub toolset: Option<Toolset>,
    pub needs: Vec<Port>,
    /// Those that other steps need.
    pub outputs: Vec<&'static str>,
    pub variables: Vec<VariableUse>,
}

/// A node that calls a model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelUse {
    /// The node's id.
    pub node: String,
    /// The model's name at the gateway, or `None` for the default model.
    pub name: Option<String>,
}

impl Flow {
    /// Reads a flow as Langflow exports it, or reports everything that is wrong with it.
    pub fn from_json(document: &Value) -> Result<Self, Vec<Finding>> {
        let mut findings = Findings::default();
        let Some(graph) = Document::read(document, &mut findings) else {
            return Err(findings.into_vec());
        };
        screen::check(document, &graph, &mut findings);
        let only_on_lfx = catalog::only_on_lfx(&graph);
        let (steps, (models, variables)) = match only_on_lfx.first() {
            Some(cause) => (Vec::new(), catalog::check_for_lfx(&graph, cause, &mut findings)),
            None => {
                let steps = compile(&graph, &mut findings);
                let uses = uses(&steps);
                (steps, uses)
            }
        };
        if !findings.is_empty() {
            return Err(findings.into_vec());
        }
        let text = |key| filled_text(&document[key]).map(|text| first_chars(text, MAX_CARD_CHARS).to_owned());
        Ok(Self {
            name: text("name"),
            description: text("description"),
            steps,
            only_on_lfx,
            models,
            variables,
        })
    }

    pub const fn engine(&self) -> Engine {
        if self.only_on_lfx.is_empty() { Engine::Native } else { Engine::Lfx }
    }

    /// The components for which the flow needs lfx.
    pub fn only_on_lfx(&self) -> &[String] {
        &self.only_on_lfx
    }

    pub fn variables(&self) -> &[VariableUse] {
        &self.variables
    }

    /// Whether a caller's files and images reach any node.
    pub(crate) fn takes_files(&self) -> bool {
        self.steps.iter().any(|step| step.component.takes_files())
    }

    /// The nodes that call a model. Those of a native flow are in the order in which they run.
    pub fn model_uses(&self) -> Vec<ModelUse> {
        self.models.clone()
    }
}

fn uses(steps: &[Step]) -> (Vec<ModelUse>, Vec<VariableUse>) {
    let model_use = |step: &Step| {
        let name = step.component.model()?.name().map(str::to_owned);
        Some(ModelUse { node: step.id.clone(), name })
    };
    let variables = steps.iter().flat_map(|step| step.variables.clone());
    (steps.iter().filter_map(model_use).collect(), variables.collect())
}

/// The steps mean something only if there is no finding.
fn compile(document: &Document<'_>, findings: &mut Findings) -> Vec<Step> {
    let mut steps = Vec::new();
    for (index, node) in document.nodes.iter().enumerate() {
        steps.push(components::admit(node, findings).map(|kind| read_step(document, index, kind, findings)));
    }
    let answers = steps.iter().flatten().filter(|step| step.component.answer().is_some());
    let answers: Vec<_> = answers.map(|step| step.index).collect();
    if answers.is_empty() {
        findings.add(FindingKind::Structure, Place::Flow, "has no Chat Output, so it cannot answer; add one");
    }
    check_cycles(document, findings);

    let sources =
        |step: &Option<Step>| step.iter().flat_map(|step| &step.needs).map(|port| port.node).collect();
    let needs: Vec<_> = steps.iter().map(sources).collect();
    let effects =
        steps.iter().flatten().filter(|step| step.component.effect().is_some()).map(|step| step.index);
    let order = graph::dependency_order(&needs, answers.into_iter().chain(effects)).unwrap_or_default();
    let mut steps: Vec<_> = order.into_iter().filter_map(|index| steps[index].take()).collect();
    let needed: Vec<_> = steps.iter().flat_map(|step| step.needs.clone()).collect();
    for step in steps.iter_mut().filter(|step| step.component.answer().is_none()) {
        let effect = step.component.effect();
        step.outputs
            .retain(|&output| effect == Some(output) || needed.contains(&Port { node: step.index, output }));
    }
    steps
}

fn read_step(document: &Document<'_>, index: usize, kind: &'static Kind, findings: &mut Findings) -> Step {
    let label = document.nodes[index].label;
    for edge in
        document.edges.iter().filter(|edge| edge.source == index && kind.output(edge.output).is_none())
    {
        let problem = format_args!(
            "has an edge from its output {}, which pult does not run; draw it from {}",
            Shown(edge.output),
            kind.outputs.join(" or ")
        );
        findings.add(FindingKind::Component, Place::Node(label), problem);
    }
    let mut fields = Fields::new(document, index, findings);
    let component = Arc::from((kind.read)(&mut fields));
    let toolset = fields.is_used(TOOL_OUTPUT).then(|| Toolset::read(&mut fields, kind.offers, &component));
    let (needs, variables) = fields.finish();
    let (id, outputs) = (label.id.to_owned(), kind.outputs.to_vec());
    Step { index, id, label: label.to_string(), component, toolset, needs, outputs, variables }
}

/// Looks at every edge, also those that no answer depends on.
fn check_cycles(document: &Document<'_>, findings: &mut Findings) {
    for node in document.nodes_in_cycles(|_| false) {
        let problem = "depends on its own output; delete an edge of the cycle";
        findings.add(FindingKind::Structure, Place::Node(document.nodes[node].label), problem);
    }
}

#[cfg(test)]
mod tests;
