//! Revoking a key, and watching each replica confirm it.

use std::time::Duration;

use axum::extract::Path;
use axum::response::{IntoResponse as _, Redirect, Response};
use maud::{Markup, html};
use pult_api::operation::{Operation, OperationState};
use pult_api::resource::{Page as List, VerifiedState};
use serde::Deserialize;
use serde_json::{Value, json};

use super::detail::{Key, section};
use super::text;
use crate::page::{Page, Result, Trouble};
use crate::submission::Submission;
use crate::ui::{self, Header, Tone};
use crate::visit::Visit;

const POLL: Duration = Duration::from_millis(25);

fn page(visit: &Visit, key: &Key, trouble: Option<&Trouble>) -> Page {
    let title = format!("Revoke {}?", key.name());
    let field = |name: &str| ui::value(key.resource.fields.get(name).unwrap_or(&Value::Null));
    let body = html! {
        (Header { title: &title, back: Some((key.name(), key.href())), ..Header::default() })
        .card.narrow {
            (ui::refusal(trouble))
            p {
                "Every call with this key will be refused, and its open streams end. "
                strong { "This cannot be undone." }
            }
            (ui::facts([
                ("Secret", html! { code { (text(&key.resource, "hint")) } }),
                ("Owner", field("owner")),
                ("Last used", field("lastUsedAt")),
            ]))
            @if key.may_revoke() {
                (ui::form(visit, &key.href().join("revoke"), html! { .actions {
                    button.button.primary.danger { "Revoke the key" } a.button href=(key.href()) { "Keep it" }
                } }))
            } @else {
                (ui::notice(Tone::Warn, html! { "This key has ended already, or is not yours to revoke." }))
            }
        }
    };
    Page::new(title, body).under(section(visit))
}

pub async fn ask(visit: Visit, Path(id): Path<String>) -> Result<Page> {
    Ok(page(&visit, &Key::read(&visit, &id).await?, None))
}

/// The API answers only once every replica has confirmed, and that wait is what the next page shows.
pub async fn submit(Path(id): Path<String>, submission: Submission) -> Result<Response> {
    let visit = submission.visit.clone();
    let key = Key::read(&visit, &id).await?;
    let command = key.command("revoke");
    let mut call = tokio::spawn(async move { submission.post::<Value>(&command, &json!({})).await });
    loop {
        match tokio::time::timeout(POLL, &mut call).await {
            Ok(answer) => match answer.map_err(Trouble::internal)? {
                Err(trouble) if trouble.0.status != 504 => {
                    return Ok(page(&visit, &key, Some(&trouble)).into_response());
                }
                _ => break,
            },
            Err(_) if Key::read(&visit, &id).await?.ending().is_some() => break,
            Err(_) => {}
        }
    }
    Ok(Redirect::to(&key.href().to_string()).into_response())
}

#[derive(Deserialize)]
struct Replica {
    name: String,
    role: String,
    confirmed: bool,
}

/// How far a revocation has come.
pub struct Withdrawal {
    pub is_complete: bool,
    operation: Option<Operation>,
    replicas: Vec<Replica>,
}

impl Withdrawal {
    pub async fn of(visit: &Visit, key: &Key<'_>) -> Result<Option<Self>> {
        if key.ending() != Some("revoked") {
            return Ok(None);
        }
        let id = &key.resource.id;
        let history = visit.link("operations").with("resource", &*format!("keys/{id}")).with("limit", "5");
        let operations = visit.api.get::<List<Operation>>(&history).await?.items;
        let operation = operations.into_iter().find(|operation| operation.type_name == "key.revoke");
        // Someone else's operation may be hidden from the visitor, and an old one pruned.
        let is_complete = key.resource.verified_state == Some(VerifiedState::Disabled)
            && operation.as_ref().is_none_or(|operation| operation.state == OperationState::Succeeded);
        // Read last, so that no row is older than the verdict.
        let replicas: List<Replica> =
            visit.api.get(&visit.link("keys").join(id).join("confirmations")).await?;
        Ok(Some(Self { is_complete, operation, replicas: replicas.items }))
    }

    pub fn card(&self, visit: &Visit, key: &Key) -> Markup {
        let confirmed = self.replicas.iter().filter(|replica| replica.confirmed).count();
        let since = key.resource.state["endedAt"].as_str().and_then(|at| at.parse().ok());
        let is_slow = since.is_some_and(|at| pult_api::time::Time::now().since(at).as_secs() >= 5);
        let verdict = if self.is_complete {
            ui::notice(
                Tone::Good,
                html! { strong { "Revoked everywhere." } " No replica will accept this key again." },
            )
        } else {
            ui::notice(
                if is_slow { Tone::Warn } else { Tone::Busy },
                html! {
                    strong { (confirmed) " of " (self.replicas.len()) " replicas have confirmed." }
                    " One that has not may still accept the key. pult goes on, also if you leave this page."
                    @if is_slow {
                        " It waits until the replica returns, its lease ends, or an admin deletes it as dead."
                        @if visit.has("installation_admin") {
                            " " a href=(visit.href(&["replicas"])) { "See the replicas" }
                        }
                    }
                },
            )
        };
        let rows = html! {
            @for replica in &self.replicas {
                tr {
                    td { (replica.name) }
                    td { (ui::words(&replica.role)) }
                    td { (ui::badge(if replica.confirmed { "confirmed" } else { "waiting" })) }
                }
            }
        };
        ui::card(
            "Revocation",
            html! {
                div role="status" { (verdict) }
                (ui::table("Confirmations", ["Replica", "Role", "State"], rows))
                @if let Some(operation) = &self.operation {
                    p.muted {
                        "Asked for by " (operation.requester) ", " (ui::time(operation.created_at)) ". "
                        a href=(visit.href(&["operations", &operation.id])) { "See its steps" }
                    }
                }
            },
        )
    }
}
