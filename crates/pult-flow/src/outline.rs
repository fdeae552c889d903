//! A flow's graph, for drawing it and for comparing two flows.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::document::{Document, Edge, Node};
use crate::finding::{Findings, Shown};

/// It holds no field's value, and names only as findings show them. So it is safe to show of a refused flow.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Outline {
    /// Without notes, and without nodes that cannot be read.
    pub nodes: Vec<OutlineNode>,
    pub edges: Vec<OutlineEdge>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OutlineNode {
    pub id: String,
    pub name: String,
    pub component: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OutlineEdge {
    /// An index into `nodes`, as `target` is.
    pub source: usize,
    pub output: String,
    pub target: usize,
    pub field: String,
}

impl Outline {
    pub fn of(document: &Value) -> Self {
        let Some(graph) = Document::read(document, &mut Findings::default()) else { return Self::default() };
        let shown = |text| Shown(text).to_string();
        let node = |node: &Node<'_>| OutlineNode {
            id: Shown(node.label.id).to_string(),
            name: Shown(node.label.display_name).to_string(),
            component: Shown(node.component).to_string(),
        };
        let edges = graph.edges.iter().map(|&Edge { source, output, target, field }| OutlineEdge {
            source,
            output: shown(output),
            target,
            field: shown(field),
        });
        Self { nodes: graph.nodes.iter().map(node).collect(), edges: edges.collect() }
    }

    /// The fields that are filled, for each node of the outline. Only those of an accepted flow hold no secret.
    pub fn values(document: &Value) -> Vec<BTreeMap<&str, &Value>> {
        let nodes = Document::read(document, &mut Findings::default()).map(|graph| graph.nodes);
        let mut values = Vec::new();
        for node in nodes.unwrap_or_default() {
            let filled = node.fields().filter(|(_, field)| !field.is_empty());
            values.push(filled.map(|(name, field)| (name, field.value())).collect());
        }
        values
    }
}
