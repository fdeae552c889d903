//! What needs an admin's attention, and the replicas.

use std::cmp::Reverse;

use maud::{Markup, html};
use pult_api::resource::wire_name;
use pult_control::{Concern, Health, ReplicaState};

use crate::ui::{self, Icon, Tone};
use crate::visit::Visit;

const SHOWN_CONCERNS: usize = 5;
const SHOWN_REPLICAS: usize = 8;

pub fn concerns(visit: &Visit, health: &Health) -> Markup {
    if health.concerns.is_empty() {
        return html! {
            p.all-well.good {
                (Icon::Check)
                span { strong { "All is well." } " Nothing is degraded, and nothing has failed lately." }
            }
        };
    }
    let (first, rest) = health.concerns.split_at(health.concerns.len().min(SHOWN_CONCERNS));
    html! {
        section.card.concerns.warn aria-labelledby="concerns" {
            h2 #concerns { (Icon::Alert) "Needs attention" }
            ul { @for concern in first { (line(visit, concern)) } }
            @if !rest.is_empty() {
                details {
                    summary { (rest.len()) " more" }
                    ul { @for concern in rest { (line(visit, concern)) } }
                }
            }
        }
    }
}

fn line(visit: &Visit, concern: &Concern) -> Markup {
    let kind = visit.kind(&concern.collection).map(|kind| ui::words(&kind.kind)).unwrap_or_default();
    // What a failed operation was to create may have been undone.
    let href = match &concern.operation_id {
        Some(id) if concern.state == "failed" => visit.href(&["operations", id]).to_string(),
        _ => visit.href_of(&concern.resource_link),
    };
    html! {
        li {
            span { (ui::badge(&concern.state)) }
            p {
                a href=(href) { (kind) " " (concern.name) }
                @if let Some(namespace) = concern.namespace.as_ref().filter(|name| **name != visit.namespace) {
                    span.muted { " in " (namespace) }
                }
                span.reason { " " (ui::sentence(&concern.reason)) }
            }
            small { (ui::time(concern.at)) }
        }
    }
}

pub fn replicas(visit: &Visit, health: &Health) -> Markup {
    let mut replicas: Vec<_> = health.replicas.iter().collect();
    replicas.sort_by_key(|replica| {
        let is_troubled = Tone::of(&wire_name(&replica.state)) == Tone::Warn;
        (Reverse(is_troubled), replica.state == ReplicaState::Left, &replica.name)
    });
    let rows = html! {
        @for replica in replicas.iter().take(SHOWN_REPLICAS) {
            tr {
                td { a href=(visit.href(&["replicas", &replica.id])) { (replica.name) } }
                td { (ui::words(&wire_name(&replica.role))) }
                td { (ui::badge(&wire_name(&replica.state))) }
                td.number { (ui::count(replica.changes_behind)) }
                td { (ui::time(replica.last_contact_at)) }
            }
        }
    };
    html! {
        @if !replicas.is_empty() {
            section.card.flush {
                h2 {
                    "Replicas "
                    @if replicas.len() > SHOWN_REPLICAS {
                        small { a href=(visit.href(&["replicas"])) { "See all " (replicas.len()) } }
                    }
                }
                (ui::table("Replicas", ["Name", "Role", "State", "#Changes behind", "Last seen"], rows))
            }
        }
    }
}
