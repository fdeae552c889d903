//! The menu. A kind that it does not know appears under "More".

use maud::{Markup, html};

use crate::ROOT;
use crate::ui::{self, Icon};
use crate::visit::Visit;

/// A page below the root, and its icon. A collection's title comes from its name.
const SECTIONS: &[(&str, &[(&str, Icon)])] = &[
    ("", &[("", Icon::Overview), ("playground", Icon::Chat), ("my-keys", Icon::Key)]),
    (
        "Models",
        &[("providers", Icon::Plug), ("models", Icon::Cube), ("routes", Icon::Route), ("tiers", Icon::Gauge)],
    ),
    (
        "Agents",
        &[("agents", Icon::Agent), ("secrets", Icon::Lock), ("agent-publication-policy", Icon::Policy)],
    ),
    (
        "Access",
        &[
            ("keys", Icon::Key),
            ("tokens", Icon::Token),
            ("relationships", Icon::People),
            ("namespaces", Icon::Folder),
            ("key-issuance-policy", Icon::Policy),
        ],
    ),
    (
        "Fleet",
        &[
            ("machines", Icon::Server),
            ("mesh", Icon::Route),
            ("config-rules", Icon::Policy),
            ("jobs", Icon::Steps),
        ],
    ),
    (
        "Automation",
        &[
            ("pipelines", Icon::Route),
            ("runs", Icon::Steps),
            ("artifacts", Icon::Cube),
            ("event-sources", Icon::Plug),
            ("rules", Icon::Policy),
        ],
    ),
    (
        "Observe",
        &[
            ("usage", Icon::Chart),
            ("activity", Icon::Pulse),
            ("audit", Icon::Ledger),
            ("operations", Icon::Steps),
            ("replicas", Icon::Server),
        ],
    ),
];

fn title(visit: &Visit, page: &str) -> Option<String> {
    let is_offered = match (page, visit.kind(page)) {
        ("", _) => return Some("Overview".into()),
        ("activity", _) => visit.has("activity_reader"),
        ("audit", _) => visit.has("auditor"),
        ("mesh", _) => visit.kind("machines").is_ok_and(|kind| kind.readable),
        // Others find theirs under "My keys".
        ("keys", _) => visit.has("admin"),
        ("agent-publication-policy", Ok(kind)) => return kind.readable.then(|| "Publication policy".into()),
        (_, Ok(kind)) => kind.readable,
        (_, Err(_)) => true,
    };
    is_offered.then(|| ui::words(page))
}

/// The entry that a page belongs under. The overview has none.
pub fn current<'a>(visit: &'a Visit, section: Option<&'a str>) -> Option<&'a str> {
    let mut segments = visit.path.strip_prefix(ROOT)?.split('/').skip(1);
    section.or_else(|| segments.find(|segment| !["new", "edit", "delete", "bulk", "tree"].contains(segment)))
}

pub fn menu(visit: &Visit, section: Option<&str>) -> Markup {
    let current = current(visit, section).unwrap_or_default();
    let entry = |page: &str, icon: Icon| {
        let href = if page.is_empty() { visit.href(&[]) } else { visit.href(&[page]) };
        let title = title(visit, page)?;
        Some(
            html! { li { a href=(href) aria-current=[(page == current).then_some("page")] { (icon) (title) } } },
        )
    };
    let is_placed =
        |page: &str| SECTIONS.iter().flat_map(|(_, pages)| *pages).any(|(placed, _)| *placed == page);
    let others = visit
        .kinds
        .iter()
        .map(|kind| kind.collection.as_str())
        .filter(|page| !is_placed(page) && visit.has("admin"));
    let others: Vec<_> = others.filter_map(|page| entry(page, Icon::Dot)).collect();
    html! {
        nav aria-label="Pages" {
            @for (heading, pages) in SECTIONS {
                @let entries: Vec<_> = pages.iter().filter_map(|&(page, icon)| entry(page, icon)).collect();
                @if !entries.is_empty() {
                    @if !heading.is_empty() { p.eyebrow { (heading) } }
                    ul { @for entry in entries { (entry) } }
                }
            }
            @if !others.is_empty() {
                details open[visit.kind(current).is_ok() && !is_placed(current)] {
                    summary.eyebrow { "More" (Icon::Down) }
                    ul { @for entry in others { (entry) } }
                }
            }
        }
    }
}
