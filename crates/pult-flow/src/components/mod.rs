//! The Langflow components that run natively.
//!
//! To add one, write a module with a [`Kind`] and a [`Component`], list it in [`KINDS`], and put the
//! hash of its code in `stock.tsv`.

mod chat_input;
mod chat_output;
mod language_model;
mod prompt;
mod stock;

use std::fmt::Debug;
use std::pin::Pin;

use crate::document::Node;
use crate::fields::Fields;
use crate::finding::{FindingKind, Findings, Place, Shown};
use crate::gateway::Model;
use crate::run::{Message, Run, StepError};

const KINDS: &[Kind] = &[chat_input::KIND, chat_output::KIND, prompt::KIND, language_model::KIND];

/// Where the two chat components keep a conversation, which does not change an answer.
const SESSION_FIELDS: &[&str] = &["sender_name", "session_id", "context_id"];

pub(crate) struct Kind {
    /// Its name in lfx's index of components.
    name: &'static str,
    /// Other names that flows give it.
    aliases: &'static [&'static str],
    /// Its name in the editor.
    title: &'static str,
    /// The output that edges may leave from.
    pub output: &'static str,
    pub read: fn(&mut Fields<'_, '_>) -> Box<dyn Component>,
}

pub(crate) type Outcome<'a> = Pin<Box<dyn Future<Output = Result<Message, StepError>> + Send + 'a>>;

/// A node with its settings read.
pub(crate) trait Component: Debug + Send + Sync {
    fn run<'a>(&'a self, run: &'a Run<'_>) -> Outcome<'a>;

    /// The model that it calls, which the agent's key must grant.
    fn model(&self) -> Option<&Model> {
        None
    }

    fn takes_files(&self) -> bool {
        false
    }

    /// Whether its result goes to the caller.
    fn is_answer(&self) -> bool {
        false
    }
}

/// Finds the node's kind, and reports a component or code that is not allowed.
pub(crate) fn admit(node: &Node<'_>, findings: &mut Findings) -> Option<&'static Kind> {
    let known = |kind: &&Kind| kind.name == node.component || kind.aliases.contains(&node.component);
    let Some(kind) = KINDS.iter().find(known) else {
        let problem = format_args!(
            "needs the component {}, which pult does not run; build the flow from {}",
            Shown(node.component),
            KINDS.iter().map(|kind| kind.title).collect::<Vec<_>>().join(", ")
        );
        findings.add(FindingKind::Component, Place::Node(node.label), problem);
        return None;
    };
    let code = node.entry("code");
    if !code.is_null() && !code["value"].as_str().is_some_and(|code| stock::is_stock(kind.name, code)) {
        let problem = format_args!(
            "is modified, or from a release that pult does not know; use the stock {} of Langflow {}",
            kind.title,
            stock::releases(kind.name).join(" or ")
        );
        findings.add(FindingKind::Component, Place::Field(node.label, "code"), problem);
    }
    Some(kind)
}
