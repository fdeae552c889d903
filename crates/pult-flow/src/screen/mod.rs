//! Where a document is searched for secrets and internal addresses.

mod address;
mod secret;

use std::fmt::Write as _;

use serde_json::Value;

use self::address::Scope;
use crate::document::{self, Document, Field, Node};
use crate::finding::{FindingKind, Findings, Place};

pub(crate) fn is_sensitive(text: &str) -> bool {
    secret::find(text).is_some() || address::find(text).next().is_some()
}

pub(crate) fn check(root: &Value, document: &Document<'_>, findings: &mut Findings) {
    // The whole document is stored, so a secret counts wherever it is.
    each_string(root, &mut Vec::new(), &mut |path, text| {
        if !findings.is_full()
            && let Some(what) = secret::find(text)
        {
            report_secret(root, path, what, findings);
        }
    });
    for node in &document.nodes {
        for (name, field) in node.fields().filter(|&(name, _)| name != "code") {
            let place = Place::Field(node.label, name);
            if holds_password(name, field) {
                let problem = "holds a secret in the clear; empty the field, and replace the secret";
                findings.add(FindingKind::Secret, place, problem);
            }
            check_addresses(field.value(), is_model_endpoint(node, name), place, findings);
        }
    }
    // Callers read these two on the agent's card.
    for key in ["name", "description"] {
        check_addresses(&root[key], true, Place::Path(key), findings);
    }
}

/// A secret of no known shape, which only its field gives away.
fn holds_password(name: &str, field: Field<'_>) -> bool {
    let text = field.value().as_str().unwrap_or_default();
    let is_secret_field = field.is_password() || name == "api_key" || name.ends_with("_api_key");
    // People paste a key where the editor asks for a variable's name.
    let is_literal = !field.names_variable() || secret::looks_random(text.as_bytes());
    is_secret_field && !field.is_empty() && is_literal && secret::find(text).is_none()
}

/// A base URL that gives way to the gateway's, and so is never dialled.
fn is_model_endpoint(node: &Node<'_>, field: &str) -> bool {
    (field.contains("base_url") || field.ends_with("api_base"))
        && ["model", "model_name", "provider"].iter().any(|name| node.field(name).is_some())
}

/// Loopback tells nothing about anybody's network, so it may stand where nothing will follow it.
fn check_addresses(value: &Value, allow_loopback: bool, place: Place<'_>, findings: &mut Findings) {
    each_string(value, &mut Vec::new(), &mut |_, text| {
        if let Some(scope) = address::find(text).find(|&scope| scope != Scope::Loopback || !allow_loopback) {
            let problem = format_args!("holds an internal address ({scope}); remove it, or use a public one");
            findings.add(FindingKind::InternalAddress, place, problem);
        }
    });
}

fn report_secret(root: &Value, path: &[Segment<'_>], what: &str, findings: &mut Findings) {
    use Segment::{Index, Key};
    let in_node = match path {
        [Key("data"), Key("nodes"), Index(index), rest @ ..] => {
            document::label(&root["data"]["nodes"][index]).zip(Some(rest))
        }
        _ => None,
    };
    let field = match in_node.map_or(path, |(_, rest)| rest) {
        [Key("data"), Key("node"), Key("template"), Key(field), ..] => (*field).to_owned(),
        [Key("data"), Key("node"), rest @ ..] | rest => spell(rest),
    };
    let place = in_node.map_or(Place::Path(&field), |(node, _)| Place::Field(node, &field));
    let problem = format_args!("holds a secret ({what}); remove it from the flow, and replace the secret");
    findings.add(FindingKind::Secret, place, problem);
}

enum Segment<'a> {
    Key(&'a str),
    Index(usize),
}

fn spell(path: &[Segment<'_>]) -> String {
    let mut spelled = String::new();
    for segment in path {
        // Writing to a string cannot fail. Keys are cut, since every finding below one repeats it.
        let _ = match segment {
            Segment::Key(key) if spelled.is_empty() => write!(spelled, "{key:.400}"),
            Segment::Key(key) => write!(spelled, ".{key:.400}"),
            Segment::Index(index) => write!(spelled, "[{index}]"),
        };
    }
    spelled
}

/// Visits keys as well as values. The JSON parser has bounded the depth.
fn each_string<'a>(
    value: &'a Value,
    path: &mut Vec<Segment<'a>>,
    visit: &mut impl FnMut(&[Segment<'a>], &str),
) {
    match value {
        Value::String(text) => visit(path, text),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                path.push(Segment::Index(index));
                each_string(item, path, visit);
                path.pop();
            }
        }
        Value::Object(entries) => {
            for (key, item) in entries {
                path.push(Segment::Key(key));
                visit(path, key);
                each_string(item, path, visit);
                path.pop();
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

#[cfg(test)]
mod tests;
