//! What becomes of a component that has no native kind: lfx runs it, or it is refused.

mod fetchers;
mod lfx;

use std::collections::BTreeSet;

use crate::components;
use crate::document::{Document, Node};
use crate::finding::{FindingKind, Findings, Place, Shown};

pub(crate) use self::lfx::check_for_lfx;

const CLASSES: &str = include_str!("classes.tsv");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Class {
    /// lfx may run it.
    Lfx(Calls),
    /// lfx may not, since there it would need Langflow's server, or read paths and start programs.
    NativeOnly,
    /// With the reason, which follows "which".
    Refused(&'static str),
}

/// The model that a component calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Calls {
    Nothing,
    Chat,
    Embedding,
    /// The embedding model of knowledge bases.
    Knowledge,
}

impl Class {
    fn named(word: &str) -> Option<Self> {
        Some(match word {
            "lfx" => Self::Lfx(Calls::Nothing),
            "lfx-model" => Self::Lfx(Calls::Chat),
            "lfx-embedding" => Self::Lfx(Calls::Embedding),
            "lfx-knowledge" => Self::Lfx(Calls::Knowledge),
            "native" => Self::NativeOnly,
            "code" => Self::Refused("executes code or SQL"),
            "paths" => Self::Refused("reads or writes local files"),
            "flows" => Self::Refused("runs another flow"),
            "server" => Self::Refused("works only within Langflow's server"),
            "gateway" => Self::Refused("calls models past the gateway"),
            "unbounded" => Self::Refused("computes without a limit"),
            "proxy" => Self::Refused("dials hosts past the policy's allowedHosts"),
            "store" => Self::Refused("needs a vendor's vector store"),
            _ => return None,
        })
    }

    fn of(component: &str) -> Self {
        let name = stock_name(component);
        let listed = rows().find(|&(listed, _)| listed == name).and_then(|(_, word)| Self::named(word));
        listed.unwrap_or(Self::Refused("is not a stock component that pult knows"))
    }
}

fn rows() -> impl Iterator<Item = (&'static str, &'static str)> {
    CLASSES.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('\t'))
}

/// Its name in lfx's index of components.
fn stock_name(component: &str) -> &str {
    match component {
        "Prompt" => "Prompt Template",
        "parser" => "ParserComponent",
        "URL" => "URLComponent",
        other => other,
    }
}

/// The components that only lfx runs, sorted. One is enough to send the whole flow there.
pub(crate) fn only_on_lfx(document: &Document<'_>) -> Vec<String> {
    let not_native = document.nodes.iter().filter(|node| components::native(node).is_none());
    let names = not_native.map(|node| node.component).filter(|name| matches!(Class::of(name), Class::Lfx(_)));
    names.collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect()
}

/// Reports a node that neither engine runs.
pub(crate) fn refuse(node: &Node<'_>, findings: &mut Findings) {
    let reason = match Class::of(node.component) {
        Class::Refused(reason) => reason,
        Class::Lfx(_) | Class::NativeOnly => "pult does not run",
    };
    let problem =
        format_args!("needs the component {}, which {reason}; remove the node", Shown(node.component));
    findings.add(FindingKind::Component, Place::Node(node.label), problem);
}

#[cfg(test)]
mod tests;
