//! The fields of a resource, with whatever they name as a link.

use maud::{Markup, html};
use pult_api::kind::KindInfo;
use pult_api::resource::{Phase, Resource, VerifiedState};
use serde_json::{Number, Value};

use super::extras;
use super::shape::referred;
use crate::ui;
use crate::visit::Visit;

/// `tierId` reads "Tier", and `modelIds` "Models".
pub fn label(name: &str) -> String {
    let plural = name.strip_suffix("Ids").map(|stem| format!("{stem}s"));
    ui::words(plural.as_deref().or(name.strip_suffix("Id")).unwrap_or(name))
}

/// With every digit, and never an exponent.
pub fn digits(number: &Number) -> String {
    number.as_f64().filter(|_| number.is_f64()).map_or_else(|| number.to_string(), |float| float.to_string())
}

/// `path` is the field's, such as `targets.modelId`.
pub fn field(visit: &Visit, kind: &KindInfo, path: &str, value: &Value) -> Markup {
    match (value, referred(kind, path)) {
        (Value::String(id), [first, others @ ..]) if visit.kind(first).is_ok_and(|it| it.readable) => {
            html! { a href=(visit.href(&[first, id]).with("or", others.first().map(String::as_str))) { (id) } }
        }
        (Value::String(state), _) if path.ends_with("State") => ui::badge(state),
        (Value::Number(number), _) if number.is_f64() => html! { (digits(number)) },
        (Value::Array(items), _) if items.iter().any(Value::is_object) => {
            html! { .lines { @for item in items { div { (field(visit, kind, path, item)) } } } }
        }
        (Value::Array(items), _) if !items.is_empty() => {
            html! { span.chips { @for item in items { span.chip { (field(visit, kind, path, item)) } } } }
        }
        (Value::Object(fields), _) if !fields.is_empty() && !fields.contains_key("type") => html! {
            span.chips {
                @for (name, item) in fields.iter().filter(|(name, item)| !item.is_null() && is_shown(kind, path, name)) {
                    span.chip {
                        span.muted { (if path == "labels" { name.clone() } else { label(name) }) " " }
                        (field(visit, kind, &format!("{path}.{name}"), item))
                    }
                }
            }
        },
        _ => ui::value(value),
    }
}

fn is_shown(kind: &KindInfo, path: &str, member: &str) -> bool {
    !extras::of(kind).unshown.contains(&format!("{path}.{member}").as_str())
}

/// `keys/search`, as a link if the visitor may follow it.
pub fn address(visit: &Visit, address: &str) -> Markup {
    let (collection, id) = address.split_once('/').unwrap_or_default();
    match visit.kind(collection) {
        Ok(kind) if kind.readable && id.contains('?') => {
            let (id, namespace) = id.split_once("?namespace=").unwrap_or_default();
            html! { a href=(visit.href_in(namespace, &[collection, id])) { (collection) "/" (id) } " in " (namespace) }
        }
        Ok(kind) if kind.readable => html! { a href=(super::href(visit, kind, id)) { (address) } },
        _ => html! { (address) },
    }
}

/// Each leads to the others that have it.
pub fn labels(visit: &Visit, kind: &KindInfo, resource: &Resource) -> Markup {
    html! {
        span.chips {
            @for (name, value) in &resource.labels {
                @let pair = format!("{name}={value}");
                @let href = visit.href(&[&kind.collection]).with("labels", &*pair);
                a.chip.label href=[(!kind.singleton).then_some(href)] { (pair) }
            }
            @if resource.labels.is_empty() { (ui::value(&Value::Null)) }
        }
    }
}

/// The one word that says most about how it stands.
pub fn status(resource: &Resource) -> Markup {
    match (resource.phase, resource.verified_state, resource.state["ended"].as_str()) {
        (Phase::Ready, Some(VerifiedState::Disabled), Some(ending)) => ui::badge(ending),
        _ => ui::badge(&resource.status()),
    }
}

pub fn is_pending(resource: &Resource) -> bool {
    matches!(resource.phase, Phase::Creating | Phase::Deleting)
        || resource.verified_state == Some(VerifiedState::Pending)
}
