//! A node's settings, as its component reads them.
//!
//! A bad field is reported and reads as empty, so that a component needs no error handling and
//! every problem is found in one pass. The flow is then refused, and that component never runs.

use std::collections::HashSet;
use std::fmt::Display;

use serde_json::Value;

use crate::components;
use crate::document::{Document, Edge, Field, Node};
use crate::finding::FindingKind::{Component, Structure};
use crate::finding::{FindingKind, Findings, Place};
use crate::flow::VariableUse;
use crate::payload::Payload;
use crate::run::{Input, MAX_TEXT_BYTES, Port, Source};

/// These spend their variables on a model or a server, and pass on its answer.
const SPENDERS: &[&str] = &[
    "Agent",
    "LanguageModelComponent",
    "StructuredOutput",
    "APIRequest",
    "URLComponent",
    "UnifiedWebSearch",
    "MCPTools",
];

pub(crate) struct Fields<'a, 'f> {
    document: &'f Document<'a>,
    index: usize,
    findings: &'f mut Findings,
    /// The fields that may have an edge.
    ports: HashSet<String>,
    needs: Vec<Port>,
    variables: Vec<VariableUse>,
}

impl<'a, 'f> Fields<'a, 'f> {
    pub fn new(document: &'f Document<'a>, index: usize, findings: &'f mut Findings) -> Self {
        Self { document, index, findings, ports: HashSet::new(), needs: Vec::new(), variables: Vec::new() }
    }

    pub fn node(&self) -> &'f Node<'a> {
        &self.document.nodes[self.index]
    }

    pub fn report(&mut self, kind: FindingKind, name: &str, problem: impl Display) {
        self.findings.add(kind, Place::Field(self.node().label, name), problem);
    }

    /// Whether the node has this field at all, stored or as the end of an edge.
    pub fn has(&self, name: &str) -> bool {
        self.node().field(name).is_some()
            || self.document.edges_into(self.index).any(|edge| edge.field == name)
    }

    /// The stored value, if there is one.
    pub fn value(&mut self, name: &str) -> Option<&'a Value> {
        let entry = self.node().entry(name);
        if !entry.is_object() && !entry.is_null() {
            self.report(Structure, name, "is not a field; write it as {\"value\": …}");
        }
        let field = self.node().field(name).filter(|field| !field.is_hidden() && !field.is_empty());
        if field.is_some_and(Field::names_variable) {
            let problem = "is a setting, and cannot take its value from a variable; type the value in";
            self.report(Component, name, problem);
            return None;
        }
        field.map(Field::value)
    }

    pub fn parsed<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Option<T> {
        let parsed = parse(self.value(name)?);
        if parsed.is_none() {
            self.report(Structure, name, format_args!("is not {expected}; set it again"));
        }
        parsed
    }

    pub fn text(&mut self, name: &str) -> &'a str {
        let text = self.parsed(name, "text", Value::as_str).unwrap_or_default();
        if text.len() > MAX_TEXT_BYTES {
            let problem = format_args!("is over the limit of {} MiB; shorten it", MAX_TEXT_BYTES >> 20);
            self.report(Structure, name, problem);
            return "";
        }
        text
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.flag_or(name, false)
    }

    pub fn flag_or(&mut self, name: &str, stock: bool) -> bool {
        self.parsed(name, "true or false", Value::as_bool).unwrap_or(stock)
    }

    pub fn count(&mut self, name: &str, stock: usize) -> usize {
        self.number(name).map_or(stock, |count| count as usize)
    }

    /// The editor stores some numbers as text.
    pub fn number(&mut self, name: &str) -> Option<f64> {
        self.parsed(name, "a number of 0 or more", |value| {
            let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
            number.filter(|number| number.is_finite() && *number >= 0.0)
        })
    }

    pub fn flow_has(&self, component: &str) -> bool {
        self.document.nodes.iter().any(|node| node.component == component)
    }

    /// Whether the caller's message, with its files, comes straight into this field.
    pub fn gets_files(&self, name: &str) -> bool {
        let mut edges = self.document.edges_into(self.index).filter(|edge| edge.field == name);
        edges.any(|edge| self.document.nodes[edge.source].component == "ChatInput")
    }

    /// Whether edges may bring a variable's value into this field.
    pub fn gets_secret(&self, name: &str) -> bool {
        let edges = self.document.edges_into(self.index).filter(|edge| edge.field == name);
        let (mut pending, mut seen) = (edges.map(|edge| edge.source).collect::<Vec<_>>(), HashSet::new());
        while let Some(index) = pending.pop() {
            let node = &self.document.nodes[index];
            if seen.insert(index)
                && components::native(node).is_some_and(|kind| !SPENDERS.contains(&kind.name))
            {
                if node
                    .fields()
                    .any(|(_, field)| !field.is_hidden() && !field.is_empty() && field.names_variable())
                {
                    return true;
                }
                pending.extend(self.document.edges_into(index).map(|edge| edge.source));
            }
        }
        false
    }

    /// Whether an edge leaves this output of the node.
    pub fn is_used(&self, output: &str) -> bool {
        self.document.edges.iter().any(|edge| edge.source == self.index && edge.output == output)
    }

    /// Text that comes over the field's edge or, without one, from its variable or stored value.
    pub fn input(&mut self, name: &str) -> Input {
        self.input_or(name, "")
    }

    /// `stock` stands in for a field that the node does not have.
    pub fn input_or(&mut self, name: &str, stock: &str) -> Input {
        self.linked(name).unwrap_or_else(|| {
            // Langflow reads a typed `\n` as a line break.
            let text = if self.has(name) { self.text(name) } else { stock }.replace("\\n", "\n");
            Input { field: name.to_owned(), source: Source::Stored(Payload::text(text)) }
        })
    }

    /// As [`Self::input`], for a field that stores any JSON: a list, a table, a number. It reads as data.
    pub fn data_input(&mut self, name: &str) -> Input {
        self.edge(name).unwrap_or_else(|| self.own_input(name))
    }

    /// The field's variable or stored value, even if it has an edge.
    pub fn own_input(&mut self, name: &str) -> Input {
        self.named_variable(name).unwrap_or_else(|| {
            let stored = Payload::data(self.value(name).cloned().unwrap_or_default());
            Input { field: name.to_owned(), source: Source::Stored(stored) }
        })
    }

    fn linked(&mut self, name: &str) -> Option<Input> {
        self.edge(name).or_else(|| self.named_variable(name))
    }

    fn named_variable(&mut self, name: &str) -> Option<Input> {
        let field = self.node().field(name).filter(|field| !field.is_hidden() && field.names_variable())?;
        Some(self.variable(name, field.value().as_str()?))
    }

    /// The secret that `field`, or a cell of it, names.
    pub fn variable(&mut self, field: &str, name: &str) -> Input {
        let (node, field) = (self.node().label.id.to_owned(), field.to_owned());
        let used = VariableUse { node, field: field.clone(), name: name.to_owned() };
        if !self.variables.contains(&used) {
            self.variables.push(used);
        }
        Input { field, source: Source::Variable(name.to_owned()) }
    }

    /// The field's one edge.
    pub fn edge(&mut self, name: &str) -> Option<Input> {
        let mut edges = self.edges(name);
        if edges.len() > 1 {
            self.report(Structure, name, "has several edges and takes one; join the texts in a Prompt");
        }
        edges.pop()
    }

    /// Each edge into a field that takes any number.
    pub fn edges(&mut self, name: &str) -> Vec<Input> {
        self.ports.insert(name.to_owned());
        // An output that does not exist is reported at its own node.
        let port = |edge: &Edge<'_>| {
            let kind = components::native(&self.document.nodes[edge.source]);
            Port {
                node: edge.source,
                output: kind.and_then(|kind| kind.output(edge.output)).unwrap_or_default(),
            }
        };
        let mut seen = HashSet::new();
        let edges = self.document.edges_into(self.index).filter(|edge| edge.field == name);
        let ports: Vec<_> = edges.map(port).filter(|&port| seen.insert(port)).collect();
        self.needs.extend(&ports);
        ports.into_iter().map(|port| Input { field: name.to_owned(), source: Source::Edge(port) }).collect()
    }

    /// Allows edges into fields that have no effect here.
    pub fn ignore(&mut self, names: &[&str]) {
        self.ports.extend(names.iter().map(|&name| name.to_owned()));
    }

    /// Reports the edges that the component did not take, and returns the outputs and secrets that it needs.
    pub fn finish(mut self) -> (Vec<Port>, Vec<VariableUse>) {
        for edge in self.document.edges_into(self.index) {
            if !self.ports.contains(edge.field) {
                self.report(Structure, edge.field, "takes no edge in pult; delete the edge");
            }
        }
        (self.needs, self.variables)
    }
}
