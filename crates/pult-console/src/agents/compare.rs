//! Two versions, and what differs between them.

use std::time::{Duration, Instant};

use axum::extract::Path;
use maud::{Markup, html};
use similar::{ChangeTag, TextDiff};

use super::agent::Agent;
use super::difference::{Change, Difference, FieldChange};
use super::drawing::{Marks, anchor, drawing};
use super::versions::{self, Version};
use crate::page::{Page, Result, Trouble};
use crate::ui::{self, Field, Tone};
use crate::visit::Visit;

/// How much markup the values on one page may take.
const MOST_BYTES: usize = 100 << 10;
const LONGEST_INLINE: usize = 60;
const CONTEXT_LINES: usize = 2;
/// After this, a difference is right but may be longer than it need be.
const PATIENCE: Duration = Duration::from_millis(20);

pub async fn show(visit: Visit, Path(id): Path<String>) -> Result<Page> {
    let agent = Agent::load_managed(&visit, &id).await?;
    let all = versions::all(&visit, &id).await?;
    let chosen = |name, otherwise: usize| {
        let found = match visit.query.get(name) {
            Some(wanted) => all.iter().find(|it| it.version == wanted),
            None => all.get(otherwise).or(all.first()),
        };
        found.ok_or_else(|| Trouble::new(404, "not_found", "the agent has no such version"))
    };
    let (from, to) = (chosen("from", 1)?, chosen("to", 0)?);
    let select = |name, label, chosen: &Version| {
        let options = all.iter().map(|it| (it.version.clone(), it.version.clone()));
        Field { name, label, ..Field::default() }.select(options, &chosen.version)
    };
    let content = html! {
        form.filters method="get" action=(visit.path) {
            @if let Some(name) = visit.query.get("namespace") { input type="hidden" name="namespace" value=(name); }
            (select("from", "From", from))
            (select("to", "To", to))
            button.button { "Compare" }
        }
        (comparison(&visit, &agent, from, to).await?)
    };
    Ok(agent.page(&visit, "versions", content))
}

pub async fn comparison(visit: &Visit, agent: &Agent, from: &Version, to: &Version) -> Result<Markup> {
    let (old, new) = (from.flow(visit, agent).await?, to.flow(visit, agent).await?);
    let flows = tokio::task::spawn_blocking(move || flows(&Difference::between(&old, &new)));
    let flows = flows.await.map_err(Trouble::internal)?;
    let frozen = from.frozen().into_iter().zip(to.frozen()).filter(|(before, after)| before != after);
    let frozen: Vec<_> =
        frozen.map(|((name, from), (_, to))| (name, replacement(ui::value(&from), ui::value(&to)))).collect();
    Ok(html! {
        (ui::card(&format!("From {} to {}", from.version, to.version), flows))
        (ui::card("What the publication policy gave them", html! {
            @if frozen.is_empty() { p.muted { "Both have the same engine, models, tier, secrets and hosts." } }
            @else { (ui::facts(frozen)) }
        }))
    })
}

fn look(change: Change) -> (Tone, &'static str) {
    match change {
        Change::Added => (Tone::Good, "Added"),
        Change::Removed => (Tone::Bad, "Removed"),
        Change::Changed => (Tone::Warn, "Changed"),
    }
}

fn badge(change: Change) -> Markup {
    let (tone, word) = look(change);
    html! { span.badge.(tone.class()) { (word) } }
}

fn flows(Difference { outline, nodes, edges, fields }: &Difference) -> Markup {
    let mark = |change| (look(change).0, look(change).1.into());
    let marks = Marks {
        nodes: nodes.iter().map(|(&node, (change, _))| (node, mark(*change))).collect(),
        edges: edges.iter().map(|(&edge, &change)| (edge, look(change).0)).collect(),
    };
    let mut room = MOST_BYTES;
    html! {
        (drawing(outline, &marks))
        @if nodes.is_empty() && edges.is_empty() && fields.is_empty() {
            p.muted { "Both have the same nodes, edges and values." }
        } @else {
            ul.changes aria-label="Changes" {
                @if !fields.is_empty() {
                    li { .row { (badge(Change::Changed)) strong { "The flow" } } (values(fields, &mut room)) }
                }
                @for (&index, (change, fields)) in nodes {
                    @let node = &outline.nodes[index];
                    li {
                        .row { (badge(*change)) a href={ "#" (anchor(index)) } { (node.name) } small { (node.id) } }
                        (values(fields, &mut room))
                    }
                }
                @for (&index, &change) in edges {
                    @let edge = &outline.edges[index];
                    li { .row {
                        (badge(change))
                        span {
                            "Edge from " (outline.nodes[edge.source].name) " " code.chip { (edge.output) }
                            " to " (outline.nodes[edge.target].name) " " code.chip { (edge.field) }
                        }
                    } }
                }
            }
        }
    }
}

fn replacement(from: Markup, to: Markup) -> Markup {
    html! { del { (from) } span.muted { " → " } ins { (to) } }
}

fn values(fields: &[FieldChange], room: &mut usize) -> Markup {
    let is_short = |text: &str| text.len() <= LONGEST_INLINE && !text.contains('\n');
    let shown = |text: &str| html! { (if text.is_empty() { "(empty)" } else { text }) };
    let too_long =
        || html! { span.muted { "Too much has changed to show. Download both flows to compare them." } };
    let mut facts = Vec::new();
    for FieldChange { name, from, to } in fields {
        let change = if is_short(from) && is_short(to) {
            replacement(shown(from), shown(to))
        } else {
            lines(from, to)
        };
        let left = room.checked_sub(change.0.len());
        facts.push((html! { code { (name) } }, if left.is_some() { change } else { too_long() }));
        *room = left.unwrap_or(*room);
    }
    html! { @if !facts.is_empty() { (ui::facts(facts)) } }
}

fn lines(from: &str, to: &str) -> Markup {
    // So that a line does not count as changed when another is put after it.
    let ended = |text: &str| if text.is_empty() { String::new() } else { format!("{text}\n") };
    let (from, to) = (ended(from), ended(to));
    let difference = TextDiff::configure().timeout(PATIENCE).diff_lines(&from, &to);
    let deadline = Some(Instant::now() + PATIENCE);
    html! {
        .lines {
            @for group in difference.grouped_ops(CONTEXT_LINES) {
                .hunk {
                    @for change in group.iter().flat_map(|it| difference.iter_inline_changes_deadline(it, deadline)) {
                        @let line = html! {
                            @for (is_new, words) in change.iter_strings_lossy() {
                                @let words = words.trim_end_matches('\n');
                                @if is_new { mark { (words) } } @else { (words) }
                            }
                        };
                        @match change.tag() {
                            ChangeTag::Delete => del { (line) },
                            ChangeTag::Insert => ins { (line) },
                            ChangeTag::Equal => span { (line) },
                        }
                    }
                }
            }
        }
    }
}
