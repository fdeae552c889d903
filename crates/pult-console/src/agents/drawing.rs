//! A flow's graph, or a run's, as SVG.

use std::collections::HashMap;

use maud::{Markup, html};
use pult_flow::Outline;

use super::counted;
use super::layers::{Arrangement, NODE_HEIGHT, arrange};
use crate::ui::Tone;

const NODE_WIDTH: f64 = 160.0;
const GAP: f64 = 44.0;
const MARGIN: f64 = 36.0;
/// So many layers can be shrunk to a desktop's width and still be read. More are scrolled.
const MOST_FITTED: usize = 7;
/// Each title costs weight, and so many edges cannot be told apart anyway.
const MOST_TITLED_EDGES: usize = 200;

/// What stands out, by the indexes of the outline.
#[derive(Default)]
pub struct Marks {
    pub nodes: HashMap<usize, (Tone, String)>,
    pub edges: HashMap<usize, Tone>,
}

/// A link to `#` and this leads to a node, and lights it up.
pub fn anchor(node: usize) -> String {
    format!("node-{node}")
}

pub fn drawing(outline: &Outline, marks: &Marks) -> Markup {
    named_drawing("The flow's graph", outline, marks)
}

pub fn named_drawing(name: &str, outline: &Outline, marks: &Marks) -> Markup {
    let Outline { nodes, edges } = outline;
    if nodes.is_empty() {
        return html! {};
    }
    let ends: Vec<_> = edges.iter().map(|edge| (edge.source, edge.target)).collect();
    let plan = arrange(nodes.len(), &ends);
    let has_cycle = plan.routes.iter().any(Option::is_none);
    let width = left(plan.layers) - GAP + MARGIN;
    let height = plan.height + if has_cycle { 32.0 } else { 16.0 };
    let summary = format!("{} and {}", counted(nodes.len(), "node"), counted(edges.len(), "edge"));
    html! {
        .graph.fitted[plan.layers <= MOST_FITTED] role="region" aria-label=(name) tabindex="0" {
            svg width=(width) height=(height) viewBox={ "0 -8 " (width) " " (height) } role="img" aria-label=(summary) {
                @for (index, edge) in edges.iter().enumerate() {
                    @let tone = marks.edges.get(&index).map_or("", |tone| tone.class());
                    path.edge.(tone) d=(course(&plan, &ends, index)) {
                        @if edges.len() <= MOST_TITLED_EDGES { title { (edge.output) " → " (edge.field) } }
                    }
                }
                @for (index, node) in nodes.iter().enumerate() {
                    @let (slot, mark) = (plan.slots[index], marks.nodes.get(&index));
                    @let place = format!("translate({} {})", left(slot.layer), slot.middle - NODE_HEIGHT / 2.0);
                    g.node.(mark.map_or("", |(tone, _)| tone.class())) id=(anchor(index)) transform=(place) {
                        title { (node.name) " (" (node.id) "): " (node.component) }
                        rect width=(NODE_WIDTH) height=(NODE_HEIGHT) rx="8" {}
                        // It clips what wide letters make too long.
                        svg x="12" width=(NODE_WIDTH - 16.0) height=(NODE_HEIGHT) {
                            text.name y="22" { (shortened(&node.name, 18)) }
                            text y="39" { (shortened(&node.id, 21)) }
                        }
                        @if let Some((_, text)) = mark { (tag(text)) }
                    }
                }
            }
        }
    }
}

fn left(layer: usize) -> f64 {
    MARGIN + layer as f64 * (NODE_WIDTH + GAP)
}

fn shortened(text: &str, most: usize) -> String {
    if text.chars().count() > most { format!("{text:.0$}…", most - 1) } else { text.into() }
}

fn tag(text: &str) -> Markup {
    let text = shortened(text, 16);
    let width = 12.0 + 7.0 * text.chars().count() as f64;
    let end = NODE_WIDTH - 8.0;
    html! {
        g.tag {
            rect x=(end - width) y="-10" width=(width) height="18" rx="9" {}
            text x=(end - width / 2.0) y="3" { (text) }
        }
    }
}

/// An edge's path, with its arrowhead. One that closes a cycle runs back below the graph.
fn course(plan: &Arrangement, ends: &[(usize, usize)], edge: usize) -> String {
    let (source, target) = (plan.slots[ends[edge].0], plan.slots[ends[edge].1]);
    let (mut x, mut y) = (left(source.layer) + NODE_WIDTH, source.middle);
    let (end_x, end_y) = (left(target.layer) - 1.0, (target.middle + port(plan, ends, edge)).round());
    let mut path = format!("M{x} {y}");
    if let Some(route) = &plan.routes[edge] {
        for slot in route[1..route.len() - 1].iter().map(|&slot| plan.slots[slot]) {
            let (bend, from) = (x + GAP / 2.0, y);
            (x, y) = (left(slot.layer) + NODE_WIDTH, slot.middle);
            path += &format!("C{bend} {from} {bend} {y} {} {y}H{x}", left(slot.layer));
        }
        let bend = (x + end_x) / 2.0 - 4.0;
        path += &format!("C{bend} {y} {bend} {end_y} {} {end_y}H{end_x}", end_x - 8.0);
    } else {
        let (floor, out, back) = (plan.height + 8.0, x + MARGIN, end_x - MARGIN);
        path += &format!(
            "C{out} {y} {out} {floor} {x} {floor}H{end_x}C{back} {floor} {back} {end_y} {end_x} {end_y}"
        );
    }
    path + "m-5-4 5 4-5 4"
}

/// The edges into a node share its side, in the order in which they arrive from above.
fn port(plan: &Arrangement, ends: &[(usize, usize)], edge: usize) -> f64 {
    let arrival = |edge: usize| {
        let route = plan.routes[edge].as_ref();
        (route.map_or(plan.height, |route| plan.slots[route[route.len() - 2]].middle), edge)
    };
    let rivals: Vec<_> = (0..ends.len()).filter(|&other| ends[other].1 == ends[edge].1).collect();
    let above = rivals.iter().filter(|&&other| arrival(other) < arrival(edge)).count();
    NODE_HEIGHT * ((above + 1) as f64 / (rivals.len() + 1) as f64 - 0.5)
}
