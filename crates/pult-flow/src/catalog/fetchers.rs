//! Keeping secrets from lfx's API Request and URL. They repeat their URL and headers in results and errors,
//! and send them to whichever allowed host a model or a caller names.

use super::stock_name;
use crate::document::{Document, Node};

fn fetches(node: &Node<'_>) -> bool {
    matches!(stock_name(node.component), "APIRequest" | "URLComponent")
}

/// For each node, whether it is one of the two, or its output can get to one.
pub(super) fn feeding_nodes(document: &Document<'_>) -> Vec<bool> {
    let nodes = &document.nodes;
    let mut feeds = vec![false; nodes.len()];
    let mut open: Vec<_> = (0..nodes.len()).filter(|&node| fetches(&nodes[node])).collect();
    while let Some(node) = open.pop() {
        if std::mem::replace(&mut feeds[node], true) {
            continue;
        }
        open.extend(document.edges_into(node).map(|edge| edge.source));
        // These two pass values with no edge between them.
        if nodes[node].component == "Listen" {
            open.extend((0..nodes.len()).filter(|&other| nodes[other].component == "Notify"));
        }
    }
    feeds
}

/// Whether a header has a `{{NAME}}`, which lfx would send as it stands.
pub(super) fn has_placeholder_in_header(node: &Node<'_>) -> bool {
    let is_name = |name: &str| pult_api::selector::is_id(&name.trim().to_lowercase());
    let headers = node.entry("headers")["value"].to_string();
    let mut insides = headers.split("{{").skip(1).filter_map(|rest| rest.split_once("}}"));
    fetches(node) && insides.any(|(name, _)| is_name(name))
}
