//! The line above the page that a command leads to. It says "done" only once the operation does.

use maud::{Markup, html};
use pult_api::operation::{Operation, OperationState};
use pult_client::Link;

use crate::ui::{self, Tone};
use crate::visit::Visit;

pub async fn banner(visit: &Visit, id: &str) -> Markup {
    let Ok(operation) = visit.api.get::<Operation>(&Link::to("operations").join(id)).await else {
        return html! {};
    };
    let step = operation.steps.iter().find(|step| step.name == operation.phase);
    let (tone, outcome) = match (operation.state, &operation.error) {
        (OperationState::Succeeded, _) => (Tone::Good, "is done, and confirmed.".into()),
        (OperationState::Cancelled, _) => (Tone::Warn, "was cancelled.".into()),
        (OperationState::Failed, Some(error)) => {
            (Tone::Bad, format!("failed. {}", ui::sentence(&error.message)))
        }
        (OperationState::Compensating, _) => (Tone::Warn, "is being undone…".into()),
        _ => {
            let doing = step
                .and_then(|step| step.detail.clone())
                .unwrap_or_else(|| operation.phase.replace('_', " "));
            (Tone::Busy, format!("is accepted, and not confirmed yet: {doing}…"))
        }
    };
    html! {
        #operation-banner role="status" data-live=[(!operation.state.has_ended()).then_some(500)] {
            (ui::notice(tone, html! {
                code { (operation.type_name) } " of " strong { (operation.resource_id) } " " (outcome) " "
                a href=(visit.href(&["operations", &operation.id])) { "See its steps" }
            }))
        }
    }
}
