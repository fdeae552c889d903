//! The shape of a Langflow export: where its nodes, fields and edges are.

use std::collections::HashMap;

use serde_json::Value;

use crate::finding::FindingKind::Structure;
use crate::finding::{Findings, Label, Place, Shown};

/// Notes count, since they are read too.
pub(crate) const MAX_NODES: usize = 256;
pub(crate) const MAX_EDGES: usize = 1024;

pub(crate) struct Document<'a> {
    pub nodes: Vec<Node<'a>>,
    /// Those whose two ends exist.
    pub edges: Vec<Edge<'a>>,
}

pub(crate) struct Node<'a> {
    pub label: Label<'a>,
    pub component: &'a str,
    template: &'a Value,
}

/// Joins two nodes, given by their index in [`Document::nodes`].
pub(crate) struct Edge<'a> {
    pub source: usize,
    pub output: &'a str,
    pub target: usize,
    pub field: &'a str,
}

#[derive(Clone, Copy)]
pub(crate) struct Field<'a>(&'a Value);

impl<'a> Document<'a> {
    /// Reads what can be read and reports the rest. `None` if there is no graph to speak of.
    pub fn read(root: &'a Value, findings: &mut Findings) -> Option<Self> {
        let nodes = list(root, "nodes", MAX_NODES, findings);
        let edges = list(root, "edges", MAX_EDGES, findings);
        let (nodes, edges) = (nodes?, edges?);

        let mut document = Self { nodes: Vec::new(), edges: Vec::new() };
        // A node that could not be read has no index, and its edges need no finding of their own.
        let mut indexes = HashMap::new();
        for (position, raw) in nodes.iter().enumerate().filter(|(_, raw)| raw["type"] != "noteNode") {
            let Some(label) = label(raw) else {
                let path = format!("data.nodes[{position}]");
                findings.add(
                    Structure,
                    Place::Path(&path),
                    "is not a node with an id; export the flow again",
                );
                continue;
            };
            let node = Node::read(raw, label, findings);
            if indexes.insert(label.id, node.is_some().then_some(document.nodes.len())).is_some() {
                findings.add(Structure, Place::Node(label), "has the id of another node; give each its own");
            }
            document.nodes.extend(node);
        }
        for (position, raw) in edges.iter().enumerate() {
            let edge = document.read_edge(raw, &format!("data.edges[{position}]"), &indexes, findings);
            document.edges.extend(edge);
        }
        Some(document)
    }

    fn read_edge(
        &self,
        raw: &'a Value,
        path: &str,
        indexes: &HashMap<&str, Option<usize>>,
        findings: &mut Findings,
    ) -> Option<Edge<'a>> {
        let end = |handle: &str, port: &str| {
            let handle = &raw["data"][handle];
            handle["id"].as_str().zip(handle[port].as_str())
        };
        // The edge that closes a Loop ends at one of its outputs. lfx looks for that first.
        let target = end("targetHandle", "name").or_else(|| end("targetHandle", "fieldName"));
        let Some(((source_id, output), (target_id, field))) = end("sourceHandle", "name").zip(target) else {
            let problem = "lacks data.sourceHandle {id, name} or data.targetHandle {id, fieldName}; \
                           draw the edge again";
            findings.add(Structure, Place::Path(path), problem);
            return None;
        };
        let (source, target) = (indexes.get(source_id), indexes.get(target_id));
        if let (Some(&source), Some(&target)) = (source, target) {
            return Some(Edge { source: source?, output, target: target?, field });
        }
        let (place, missing) = match (source, target) {
            (_, Some(&Some(target))) => (Place::Field(self.nodes[target].label, field), source_id),
            (Some(&Some(source)), _) => (Place::Node(self.nodes[source].label), target_id),
            (None, _) => (Place::Path(path), source_id),
            (Some(_), _) => (Place::Path(path), target_id),
        };
        let problem =
            format_args!("is joined to {}, which is not in the flow; delete the edge", Shown(missing));
        findings.add(Structure, place, problem);
        None
    }

    pub fn edges_into(&self, node: usize) -> impl Iterator<Item = &Edge<'a>> {
        self.edges.iter().filter(move |edge| edge.target == node)
    }

    /// One node of each cycle that goes through no node which `may_loop`.
    pub fn nodes_in_cycles(&self, may_loop: impl Fn(&str) -> bool) -> Vec<usize> {
        let sources = |node: usize| match may_loop(self.nodes[node].component) {
            true => Vec::new(),
            false => self.edges_into(node).map(|edge| edge.source).collect(),
        };
        let needs: Vec<_> = (0..self.nodes.len()).map(sources).collect();
        crate::graph::dependency_order(&needs, 0..needs.len()).err().unwrap_or_default()
    }
}

fn list<'a>(root: &'a Value, name: &str, limit: usize, findings: &mut Findings) -> Option<&'a [Value]> {
    let problem = match root["data"][name].as_array() {
        Some(items) if items.len() <= limit => return Some(items),
        Some(items) => format!("has {} {name}, and the limit is {limit}; split the flow", items.len()),
        None => "is missing or not a list; send one flow, as Langflow's Export writes it".to_owned(),
    };
    findings.add(Structure, Place::Path(&format!("data.{name}")), problem);
    None
}

/// The label of any entry of `data.nodes` that has an id, a note included.
pub(crate) fn label(node: &Value) -> Option<Label<'_>> {
    let data = &node["data"];
    let names = [&data["node"]["display_name"], &data["display_name"], &data["type"], &node["type"]];
    let display_name = names.into_iter().find_map(filled_text).unwrap_or("unnamed");
    Some(Label { id: node["id"].as_str().filter(|id| !id.is_empty())?, display_name })
}

pub(crate) fn filled_text(value: &Value) -> Option<&str> {
    value.as_str().map(str::trim).filter(|text| !text.is_empty())
}

impl<'a> Node<'a> {
    fn read(raw: &'a Value, label: Label<'a>, findings: &mut Findings) -> Option<Self> {
        let template = &raw["data"]["node"]["template"];
        let problem = match raw["data"]["type"].as_str() {
            Some(component) if template.is_object() => return Some(Self { label, component, template }),
            Some(_) => "has no fields in data.node.template; export the flow again",
            None => "names no component in data.type; export the flow again",
        };
        findings.add(Structure, Place::Node(label), problem);
        None
    }

    /// The template's entry of that name, whatever its shape.
    pub fn entry(&self, name: &str) -> &'a Value {
        &self.template[name]
    }

    pub fn field(&self, name: &str) -> Option<Field<'a>> {
        Some(self.entry(name)).filter(|entry| entry.is_object()).map(Field)
    }

    /// Entries that are not objects, such as `_type`, are the editor's own.
    pub fn fields(&self) -> impl Iterator<Item = (&'a str, Field<'a>)> {
        let entries = self.template.as_object().into_iter().flatten();
        entries.filter(|(_, entry)| entry.is_object()).map(|(name, entry)| (name.as_str(), Field(entry)))
    }
}

impl<'a> Field<'a> {
    pub fn value(self) -> &'a Value {
        &self.0["value"]
    }

    pub fn is_empty(self) -> bool {
        is_blank(self.value())
    }

    /// Langflow does not pass a hidden field to its component.
    pub fn is_hidden(self) -> bool {
        self.0["show"] == false
    }

    pub fn is_password(self) -> bool {
        self.0["password"] == true || self.0["_input_type"] == "SecretStrInput"
    }

    /// Whether the value is the name of a Langflow variable, and not the value itself.
    pub fn names_variable(self) -> bool {
        self.0["load_from_db"] == true && !self.is_empty()
    }

    pub fn names_file(self) -> bool {
        !self.is_empty() || !is_blank(&self.0["file_path"])
    }
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.iter().all(is_blank),
        Value::Object(entries) => entries.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}
