//! A node's settings, as its component reads them.
//!
//! A bad field is reported and reads as empty, so that a component needs no error handling and
//! every problem is found in one pass. The flow is then refused, and that component never runs.

use std::collections::HashSet;
use std::fmt::Display;

use serde_json::Value;

use crate::document::{Document, Field, Node};
use crate::finding::FindingKind::{Component, Structure};
use crate::finding::{FindingKind, Findings, Place};
use crate::run::{Input, MAX_TEXT_BYTES, Message};

pub(crate) struct Fields<'a, 'f> {
    document: &'f Document<'a>,
    index: usize,
    findings: &'f mut Findings,
    /// The fields that may have an edge.
    ports: HashSet<String>,
    needs: Vec<usize>,
}

impl<'a, 'f> Fields<'a, 'f> {
    pub fn new(document: &'f Document<'a>, index: usize, findings: &'f mut Findings) -> Self {
        Self { document, index, findings, ports: HashSet::new(), needs: Vec::new() }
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
            let problem =
                "takes its value from a Langflow variable, which pult does not have; type the value in";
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
        self.parsed(name, "true or false", Value::as_bool).unwrap_or_default()
    }

    /// The editor stores some numbers as text.
    pub fn number(&mut self, name: &str) -> Option<f64> {
        self.parsed(name, "a number of 0 or more", |value| {
            let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
            number.filter(|number| number.is_finite() && *number >= 0.0)
        })
    }

    /// Text that comes over the field's edge or, without one, is stored in it.
    pub fn input(&mut self, name: &str) -> Input {
        self.ports.insert(name.to_owned());
        let mut sources = self.document.edges_into(self.index).filter(|edge| edge.field == name);
        let Some(source) = sources.next().map(|edge| edge.source) else {
            // Langflow reads a typed `\n` as a line break.
            return Input::Stored(Message::new(self.text(name).replace("\\n", "\n")));
        };
        if sources.any(|edge| edge.source != source) {
            self.report(Structure, name, "has several edges and takes one; join the texts in a Prompt");
        }
        self.needs.push(source);
        Input::Edge(source)
    }

    /// Allows edges into fields that have no effect here.
    pub fn ignore(&mut self, names: &[&str]) {
        self.ports.extend(names.iter().map(|&name| name.to_owned()));
    }

    /// Reports the edges that the component did not take, and returns the nodes that it needs.
    pub fn finish(mut self) -> Vec<usize> {
        for edge in self.document.edges_into(self.index) {
            if !self.ports.contains(edge.field) {
                self.report(Structure, edge.field, "takes no edge in pult; delete the edge");
            }
        }
        self.needs
    }
}
