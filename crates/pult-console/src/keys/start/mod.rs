//! The first run: a provider, its models, a key. Each step takes up what an earlier run has left.

mod key;
mod models;
mod provider;

use axum::routing::{get, post};
use maud::{Markup, html};

use crate::operations::settle;
use crate::page::{Page, Result, Trouble};
use crate::ui::{Header, Icon};
use crate::visit::Visit;
use crate::{ROOT, Routes};

const STEPS: [&str; 4] = ["Provider", "Models", "Key", "First call"];

pub fn routes() -> Routes {
    Routes::new()
        .route(&format!("{ROOT}/start"), get(begin).post(provider::connect))
        .route(&format!("{ROOT}/start/connection"), get(provider::ask_again).post(provider::correct))
        .route(&format!("{ROOT}/start/models"), post(models::add).get(begin))
        .route(&format!("{ROOT}/start/key"), get(key::ask).post(key::issue))
}

async fn begin(visit: Visit) -> Result<Page> {
    require_admin(&visit)?;
    match visit.query.get("provider") {
        Some(id) => models::choose(&visit, id, &Default::default(), None).await,
        None => provider::ask(&visit, None, None).await,
    }
}

fn require_admin(visit: &Visit) -> Result<()> {
    let detail = "only an admin of the installation can connect a provider; for a key, see “My keys”";
    if visit.has("installation_admin") { Ok(()) } else { Err(Trouble::new(403, "forbidden", detail)) }
}

/// `step` counts from 0.
fn frame(step: usize, title: &str, lead: &str, content: Markup) -> Page {
    let body = html! {
        .stack.reading {
            ol.wizard aria-label="Steps" {
                @for (index, name) in STEPS.iter().enumerate() {
                    li.passed[index < step] aria-current=[(index == step).then_some("step")] {
                        span.wizard-mark { @if index < step { (Icon::Check) } @else { (index + 1) } }
                        span { (name) }
                    }
                }
            }
            (Header { title, lead, ..Header::default() })
            (content)
        }
    };
    Page::new(title, body).under("providers")
}
