//! The latest lines of an agent's workload.

use axum::extract::Path;
use maud::html;
use pult_api::resource::Page as List;

use super::agent::Agent;
use crate::page::{Page, Result};
use crate::ui::{self, Icon};
use crate::visit::Visit;

const MOST_LINES: usize = 300;

pub async fn show(visit: Visit, Path(id): Path<String>) -> Result<Page> {
    let agent = Agent::load_managed(&visit, &id).await?;
    let (lines, advice) = match visit.api.get::<List<String>>(&agent.link(&visit).join("logs")).await {
        Err(trouble) if trouble.0.code == "not_published" => {
            (Vec::new(), "A log belongs to a running version, and goes with it.")
        }
        found => (found?.items, "They appear here as the agent writes them."),
    };
    let content = html! {
        #log.stack data-live="2000" {
            @if lines.is_empty() {
                (ui::empty(Icon::Ledger, "No lines", advice, html! {}))
            } @else {
                small {
                    "The latest lines, newest first. They stand still while you select some. "
                    code { "pult agent logs " (agent.id()) " --follow" } " prints every line."
                }
                ol.card.workload-lines aria-label="Log" {
                    @for line in lines.iter().rev().take(MOST_LINES) { li { (line) } }
                }
            }
        }
    };
    Ok(agent.page(&visit, "logs", content))
}
