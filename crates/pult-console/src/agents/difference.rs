//! What differs between two flows. Nodes are told apart by their ids; notes and positions do not count.

use std::collections::{BTreeMap, BTreeSet};

use pult_flow::{Outline, OutlineEdge};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Added,
    Removed,
    Changed,
}

#[derive(Debug, PartialEq, Eq)]
pub struct FieldChange {
    pub name: String,
    /// Empty where the field is.
    pub from: String,
    pub to: String,
}

#[derive(Default)]
pub struct Difference {
    /// The nodes and edges of both flows. The indexes below are into it.
    pub outline: Outline,
    pub nodes: BTreeMap<usize, (Change, Vec<FieldChange>)>,
    pub edges: BTreeMap<usize, Change>,
    /// Of the flow itself.
    pub fields: Vec<FieldChange>,
}

impl Difference {
    pub fn between(from: &Value, to: &Value) -> Self {
        let (old, mut both) = (Outline::of(from), Outline::of(to));
        let (old_values, new_values) = (Outline::values(from), Outline::values(to));
        let mut nodes: BTreeMap<_, _> =
            (0..both.nodes.len()).map(|node| (node, (Change::Added, Vec::new()))).collect();
        let mut places = Vec::new();
        for (node, values) in old.nodes.into_iter().zip(old_values) {
            let Some(place) =
                (0..new_values.len()).find(|&it| both.nodes[it].id == node.id && !places.contains(&it))
            else {
                nodes.insert(both.nodes.len(), (Change::Removed, Vec::new()));
                places.push(both.nodes.len());
                both.nodes.push(node);
                continue;
            };
            let (now, later) = (&both.nodes[place], &new_values[place]);
            let own =
                [("Name", node.name, now.name.clone()), ("Component", node.component, now.component.clone())];
            let names: BTreeSet<_> = values.keys().chain(later.keys()).copied().collect();
            let value =
                |of: &BTreeMap<&str, &Value>, name: &str| of.get(name).copied().map(text).unwrap_or_default();
            let fields = names.into_iter().map(|name| (name, value(&values, name), value(later, name)));
            match changes(own.into_iter().chain(fields)) {
                fields if fields.is_empty() => nodes.remove(&place),
                fields => nodes.insert(place, (Change::Changed, fields)),
            };
            places.push(place);
        }

        let moved = |edge: OutlineEdge| OutlineEdge {
            source: places[edge.source],
            target: places[edge.target],
            ..edge
        };
        let old_edges: Vec<_> = old.edges.into_iter().map(moved).collect();
        let added = (0..both.edges.len()).filter(|&edge| !old_edges.contains(&both.edges[edge]));
        let mut edges: BTreeMap<_, _> = added.map(|edge| (edge, Change::Added)).collect();
        for edge in old_edges {
            if !both.edges.contains(&edge) {
                edges.insert(both.edges.len(), Change::Removed);
                both.edges.push(edge);
            }
        }
        let fields = changes(["name", "description"].map(|key| (key, text(&from[key]), text(&to[key]))));
        Self { outline: both, nodes, edges, fields }
    }
}

fn changes<'a>(fields: impl IntoIterator<Item = (&'a str, String, String)>) -> Vec<FieldChange> {
    let changed = fields.into_iter().filter(|(_, from, to)| from != to);
    changed.map(|(name, from, to)| FieldChange { name: name.into(), from, to }).collect()
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        _ => format!("{value:#}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renamed_id_is_a_removal_and_an_addition_and_order_is_nothing() {
        let from: Value = serde_json::from_str(pult_flow::EXAMPLE).unwrap();
        let edited = pult_flow::EXAMPLE.replace("\"answer\"", "\"reply\"").replace("0.1", "0.7");
        let mut to: Value = serde_json::from_str(&edited).unwrap();
        to["data"]["nodes"].as_array_mut().unwrap().reverse();
        let Difference { outline, nodes, edges, .. } = Difference::between(&from, &to);
        let named: Vec<_> =
            nodes.iter().map(|(&node, (change, _))| (&*outline.nodes[node].id, *change)).collect();
        assert_eq!(
            named,
            [("reply", Change::Added), ("model", Change::Changed), ("answer", Change::Removed)]
        );
        assert_eq!(
            nodes[&1].1,
            [FieldChange { name: "temperature".into(), from: "0.1".into(), to: "0.7".into() }]
        );
        assert_eq!(edges, [(2, Change::Added), (3, Change::Removed)].into());
    }
}
