//! The mesh's topology, drawn and listed.

use std::collections::{BTreeSet, HashMap};

use axum::routing::get;
use maud::{Markup, html};
use pult_api::fleet::mesh::{Branch, Mesh, MeshNode};
use pult_client::Link;

use crate::page::{Page, Result};
use crate::ui::{self, Icon, Tone};
use crate::visit::Visit;
use crate::{ROOT, Routes};

const WIDTH: usize = 170;
const HEIGHT: usize = 48;
const COLUMN: usize = WIDTH + 64;
const ROW: usize = HEIGHT + 14;
const MARGIN: usize = 16;
/// More machines behind one hop share a box.
const MOST_DRAWN: usize = 6;
const MOST_LISTED: usize = 200;
const LONGEST_NAME: usize = 19;

pub fn routes() -> Routes {
    Routes::new().route(&format!("{ROOT}/mesh"), get(show))
}

async fn show(visit: Visit) -> Result<Page> {
    let mesh: Mesh = visit.api.get(&Link::to("mesh")).await?;
    let content = html! {
        (ui::Header {
            title: "Mesh",
            lead: "How each machine reaches the control plane.",
            actions: html! { a.button href=(visit.href(&["hops"])) { "Hops" } },
            ..ui::Header::default()
        })
        #mesh.stack data-live="3000" {
            @if mesh.nodes.is_empty() {
                (ui::empty(Icon::Route, "No machines", "Each machine appears here, with the hops that relay for it.", html! {}))
            } @else {
                (drawing(&mesh))
                small { "A solid line is a link in use, and a dashed one is a hop's other route." }
                (listing(&visit, &mesh))
            }
        }
    };
    Ok(Page::new("Mesh", content))
}

/// A box of the drawing.
struct Spot {
    name: String,
    note: String,
    tone: Option<Tone>,
    column: usize,
    row: usize,
    /// The index of the box that it hangs on.
    parent: Option<usize>,
}

#[derive(Default)]
struct Layout<'a> {
    spots: Vec<Spot>,
    hops: HashMap<&'a str, usize>,
    last_row: usize,
}

impl<'a> Layout<'a> {
    /// A box's first child shares its row, and each other begins a new one.
    fn add(&mut self, name: String, note: String, tone: Option<Tone>, parent: Option<usize>) -> usize {
        let index = self.spots.len();
        self.last_row += usize::from(parent.is_some_and(|parent| parent + 1 != index));
        let column = parent.map_or(0, |parent| self.spots[parent].column + 1);
        self.spots.push(Spot { name, note, tone, column, row: self.last_row, parent });
        index
    }

    fn place(&mut self, branches: &[Branch<'a>], parent: usize) {
        let (hops, machines): (Vec<_>, Vec<_>) = branches.iter().partition(|branch| branch.node.is_hop);
        for Branch { node, behind } in hops {
            let (note, tone) =
                if node.routes.is_empty() { ("hop, not relaying", Tone::Warn) } else { ("hop", Tone::Good) };
            let index = self.add(node.machine_id.clone(), note.into(), Some(tone), Some(parent));
            self.hops.insert(&node.machine_id, index);
            self.place(behind, index);
        }
        let drawn = if machines.len() > MOST_DRAWN { MOST_DRAWN - 1 } else { machines.len() };
        for branch in &machines[..drawn] {
            self.add(branch.node.machine_id.clone(), "machine".into(), None, Some(parent));
        }
        if drawn < machines.len() {
            let name = format!("{} more", ui::count((machines.len() - drawn) as u64));
            self.add(name, "machines".into(), None, Some(parent));
        }
    }

    /// The ends of the routes that no link of the tree shows.
    fn spares(&self, mesh: &Mesh) -> BTreeSet<(usize, usize)> {
        let routes = mesh.nodes.iter().flat_map(|node| node.routes.iter().map(move |route| (node, route)));
        let ends = routes.filter_map(|(node, route)| {
            let from = route.via.first().map_or(Some(&0), |hop| self.hops.get(hop.as_str()))?;
            let mut ends = [*from, *self.hops.get(node.machine_id.as_str())?];
            ends.sort_by_key(|&end| (self.spots[end].column, end));
            Some(ends.into())
        });
        ends.filter(|&(from, to): &(usize, usize)| self.spots[to].parent != Some(from)).collect()
    }

    fn course(&self, from: usize, to: usize) -> String {
        let ((start_x, start_y), (end_x, end_y)) = (self.spots[from].corner(), self.spots[to].corner());
        let (start_y, end_y, gap) = (start_y + HEIGHT / 2, end_y + HEIGHT / 2, COLUMN - WIDTH);
        // Hops of one column are joined on their right.
        let (end_x, approach) =
            if end_x > start_x { (end_x, end_x - gap / 2) } else { (end_x + WIDTH, end_x + WIDTH + gap / 2) };
        let start_x = start_x + WIDTH;
        format!("M{start_x} {start_y}C{} {start_y} {approach} {end_y} {end_x} {end_y}", start_x + gap / 2)
    }
}

impl Spot {
    const fn corner(&self) -> (usize, usize) {
        (MARGIN + self.column * COLUMN, self.row * ROW + 1)
    }
}

fn drawing(mesh: &Mesh) -> Markup {
    let mut layout = Layout::default();
    let connected = mesh.nodes.iter().filter(|node| node.connected_since.is_some()).count();
    let summary = format!("{connected} of {} connected", mesh.nodes.len());
    let root = layout.add("Control plane".into(), summary.clone(), None, None);
    layout.place(&mesh.tree(), root);
    let columns = layout.spots.iter().map(|spot| spot.column + 1).max().unwrap_or(1);
    let (width, height) = (columns * COLUMN, layout.last_row * ROW + HEIGHT + 2);
    html! {
        .graph role="region" aria-label="The mesh's topology" tabindex="0" {
            svg width=(width) height=(height) role="img" aria-label=(summary) {
                @for (from, to) in layout.spares(mesh) {
                    path.edge stroke-dasharray="4" d=(layout.course(from, to)) {}
                }
                @for (index, spot) in layout.spots.iter().enumerate() {
                    @if let Some(parent) = spot.parent { path.edge d=(layout.course(parent, index)) {} }
                }
                @for spot in &layout.spots {
                    @let (x, y) = spot.corner();
                    g.node.(spot.tone.map_or("", |tone| tone.class())) transform=(format!("translate({x} {y})")) {
                        title { (spot.name) }
                        rect width=(WIDTH) height=(HEIGHT) rx="8" {}
                        svg x="12" width=(WIDTH - 16) height=(HEIGHT) {
                            text.name y="21" {
                                (format!("{:.LONGEST_NAME$}", spot.name))
                                @if spot.name.len() > LONGEST_NAME { "…" }
                            }
                            text y="37" { (spot.note) }
                        }
                    }
                }
            }
        }
    }
}

/// Hops come first, and then the machines that are away.
fn listing(visit: &Visit, mesh: &Mesh) -> Markup {
    let mut nodes: Vec<_> = mesh.nodes.iter().collect();
    nodes.sort_by_key(|node| (!node.is_hop, node.connected_since.is_some()));
    let rows = html! { @for node in nodes.iter().take(MOST_LISTED) { (row(visit, node)) } };
    html! {
        section.card.flush {
            h2 {
                "Links "
                @if nodes.len() > MOST_LISTED {
                    small { a href=(visit.href(&["machines"])) { "See all " (nodes.len()) " machines" } }
                }
            }
            (ui::table("Links", ["Machine", "Connected", "Through", "Routes as a hop"], rows))
        }
    }
}

fn row(visit: &Visit, node: &MeshNode) -> Markup {
    html! {
        tr {
            td { a href=(visit.href(&["machines", &node.machine_id])) { (node.machine_id) } }
            @if let Some(since) = node.connected_since {
                td { (ui::time(since)) }
                td { @if node.via.is_empty() { span.muted { "directly" } } @else { (node.via.join(" → ")) } }
            } @else {
                td { (ui::badge("disconnected")) }
                td {}
            }
            td {
                @for route in &node.routes {
                    div { @if route.has_dialled { "dials " } @else { "dialled by " } (route.neighbour()) }
                }
                @if node.is_hop && node.routes.is_empty() { span.muted { "none, so it relays nothing" } }
            }
        }
    }
}
