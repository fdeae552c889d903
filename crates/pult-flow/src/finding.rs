//! What is wrong with a flow, said without repeating what must not be repeated.

use std::fmt::{self, Write as _};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::screen;

/// A flow with more problems than this is not one that anybody mends from a list.
const MAX_FINDINGS: usize = 200;
const MAX_SHOWN_CHARS: usize = 100;

/// One reason to refuse a flow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub kind: FindingKind,
    /// The node's id.
    pub node: Option<String>,
    /// A field of the node or, without a node, a path in the document.
    pub field: Option<String>,
    /// One line with the place, the cause and what to do.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    Secret,
    InternalAddress,
    /// A component, its code or one of its features is not allowed.
    Component,
    /// The document or its graph is malformed, or too large.
    Structure,
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

/// A name taken from a flow, made fit for a message: short, on one line, and with nothing to hide.
pub(crate) struct Shown<'a>(pub &'a str);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A secret that starts in the part shown may be recognisable only by what follows.
        if screen::is_sensitive(first_chars(self.0, 4 * MAX_SHOWN_CHARS)) {
            return formatter.write_str("[withheld]");
        }
        let shown = first_chars(self.0, MAX_SHOWN_CHARS);
        for character in shown.chars() {
            match character {
                '\'' | '"' | '\\' => formatter.write_char(character)?,
                _ => write!(formatter, "{}", character.escape_debug())?,
            }
        }
        formatter.write_str(if shown.len() < self.0.len() { "…" } else { "" })
    }
}

pub(crate) fn first_chars(text: &str, count: usize) -> &str {
    text.char_indices().nth(count).map_or(text, |(end, _)| &text[..end])
}

/// How people know a node.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Label<'a> {
    pub id: &'a str,
    pub display_name: &'a str,
}

impl fmt::Display for Label<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "node \"{}\" ({})", Shown(self.display_name), Shown(self.id))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Place<'a> {
    Flow,
    Path(&'a str),
    Node(Label<'a>),
    Field(Label<'a>, &'a str),
}

#[derive(Default)]
pub(crate) struct Findings {
    distinct: Vec<Finding>,
    /// Repeats count too, so that they cannot make the work unbounded.
    reported: usize,
}

impl Findings {
    /// `problem` gives the cause and the cure. Any of the flow's own text in it must be [`Shown`].
    pub fn add(&mut self, kind: FindingKind, place: Place<'_>, problem: impl fmt::Display) {
        if self.is_full() {
            return;
        }
        self.reported += 1;
        let (node, field, message) = match place {
            _ if self.is_full() => (
                None,
                None,
                format!("the flow: has over {MAX_FINDINGS} problems; mend these to see the rest"),
            ),
            Place::Flow => (None, None, format!("the flow: {problem}")),
            Place::Path(path) => (None, Some(path), format!("the flow, field {}: {problem}", Shown(path))),
            Place::Node(node) => (Some(node.id), None, format!("{node}: {problem}")),
            Place::Field(node, field) => {
                (Some(node.id), Some(field), format!("{node}, field {}: {problem}", Shown(field)))
            }
        };
        let shown = |text| Shown(text).to_string();
        let finding = Finding { kind, node: node.map(shown), field: field.map(shown), message };
        if !self.distinct.contains(&finding) {
            self.distinct.push(finding);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.distinct.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.reported > MAX_FINDINGS
    }

    pub fn into_vec(self) -> Vec<Finding> {
        self.distinct
    }
}
