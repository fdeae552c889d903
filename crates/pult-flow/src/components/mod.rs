//! The Langflow components that run natively.
//!
//! To add one, write a module with a [`Kind`] and a [`Component`], and list it in [`KINDS`].
//! `calculator.rs` is a short example.
//!
//! - `read` takes settings from [`Fields`], and an [`Input`] for each field whose value may come from
//!   an edge, a secret or a model's argument. `run` reads those through [`Run`], which also holds the
//!   call and the services.
//! - `run` is called once for each output that another node needs.
//! - For tool mode, list `TOOL_OUTPUT` among the outputs, and an [`Offer`] for each fixed tool. Tools
//!   known only at run time come from [`Component::list_tools`]. `tools_metadata` is applied to both.

mod agent;
mod api_request;
mod calculator;
mod chat_input;
mod chat_output;
mod current_date;
mod file;
mod if_else;
mod language_model;
mod mcp;
mod memory_base;
mod message_history;
mod model_field;
mod parser;
mod prompt;
mod schema;
pub(crate) mod stock;
mod structured_output;
mod text;
mod url;
mod web_search;

use std::fmt::Debug;
use std::pin::Pin;

use crate::document::Node;
use crate::fields::Fields;
use crate::finding::{FindingKind, Findings, Place};
use crate::gateway::Model;
use crate::payload::Payload;
use crate::run::{Input, Run, StepError};
use crate::tool::{Offer, Tool};

const KINDS: &[Kind] = &[
    chat_input::KIND,
    chat_output::KIND,
    prompt::KIND,
    language_model::KIND,
    url::KIND,
    web_search::KIND,
    api_request::KIND,
    mcp::KIND,
    agent::KIND,
    calculator::KIND,
    current_date::KIND,
    file::KIND,
    if_else::KIND,
    memory_base::KIND,
    message_history::KIND,
    parser::KIND,
    structured_output::KIND,
    text::INPUT,
    text::OUTPUT,
];

/// Where Langflow keeps a conversation. Here the call alone decides that.
const SESSION_FIELDS: &[&str] = &["sender_name", "session_id", "context_id"];

pub(crate) struct Kind {
    /// Its name in lfx's index of components.
    pub name: &'static str,
    /// Other names that flows give it.
    aliases: &'static [&'static str],
    /// Its name in the editor.
    title: &'static str,
    /// Those that edges may leave from.
    pub outputs: &'static [&'static str],
    pub offers: &'static [Offer],
    pub read: fn(&mut Fields<'_, '_>) -> Box<dyn Component>,
}

impl Kind {
    pub fn output(&self, name: &str) -> Option<&'static str> {
        self.outputs.iter().copied().find(|&output| output == name)
    }
}

pub(crate) type Pending<'a, T> = Pin<Box<dyn Future<Output = Result<T, StepError>> + Send + 'a>>;
pub(crate) type Outcome<'a> = Pending<'a, Payload>;

/// A node with its settings read.
pub(crate) trait Component: Debug + Send + Sync {
    fn run<'a>(&'a self, run: Run<'a>, output: &'a str) -> Outcome<'a>;

    /// Its tools beyond the [`Kind::offers`].
    fn list_tools<'a>(&'a self, _run: Run<'a>) -> Pending<'a, Vec<Tool>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    /// The model that it calls, which the agent's key must grant.
    fn model(&self) -> Option<&Model> {
        None
    }

    fn takes_files(&self) -> bool {
        false
    }

    /// A flow keeps its conversations only if one of its nodes reads them.
    fn reads_memory(&self) -> bool {
        false
    }

    /// An output that runs even if no answer needs it.
    fn effect(&self) -> Option<&'static str> {
        None
    }

    /// The field that goes to the caller, if the node is an output of the flow.
    fn answer(&self) -> Option<&Input> {
        None
    }
}

pub(crate) fn native(node: &Node<'_>) -> Option<&'static Kind> {
    KINDS.iter().find(|kind| kind.name == node.component || kind.aliases.contains(&node.component))
}

/// Finds the node's kind, and reports a component or code that is not allowed.
pub(crate) fn admit(node: &Node<'_>, findings: &mut Findings) -> Option<&'static Kind> {
    let Some(kind) = native(node) else {
        crate::catalog::refuse(node, findings);
        return None;
    };
    let code = node.entry("code");
    if !code.is_null() && !code["value"].as_str().is_some_and(|code| stock::is_stock(kind.name, code)) {
        let problem = format_args!(
            "is modified, or from a release that pult does not know; use the stock {} of Langflow {}",
            kind.title,
            stock::releases(kind.name)
        );
        findings.add(FindingKind::Component, Place::Field(node.label, "code"), problem);
    }
    Some(kind)
}

#[cfg(test)]
mod tests;
