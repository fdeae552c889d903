//! All that these pages know of particular kinds. A kind that is not here lacks only these extras.

use axum::extract::Path;
use axum::http::Method;
use axum::response::{IntoResponse as _, Redirect, Response};
use maud::{Markup, html};
use pult_api::kind::KindInfo;
use pult_api::resource::{Confirmed, Resource};
use pult_client::Link;
use serde_json::json;

use crate::page::{Page, Result, Trouble};
use crate::submission::{Submission, follow};
use crate::ui::{self, Field, Header};
use crate::visit::Visit;

#[derive(Default)]
pub struct Extra {
    /// The title and the page of a guided way to make one.
    pub guided: Option<(&'static str, &'static str)>,
    /// How one comes about, if not by its form.
    pub origin: Option<&'static str>,
    /// From one of them: a title, a page, and the parameter that takes the id.
    pub onward: Option<(&'static str, &'static str, &'static str)>,
    pub card: Option<fn(&Visit, &Resource) -> Markup>,
    /// Lists in its state, and the collection that each names.
    pub lists: &'static [(&'static str, &'static str)],
    /// The paths of members that are bookkeeping, and show only in its JSON.
    pub unshown: &'static [&'static str],
    /// Each is an action, its title, and the field that it takes.
    pub bulk: &'static [(&'static str, &'static str, Option<&'static str>)],
}

pub fn of(kind: &KindInfo) -> Extra {
    let none = Extra::default();
    match kind.collection.as_str() {
        "providers" => Extra {
            guided: Some(("Connect a provider", "start")),
            onward: Some(("Add its models", "start", "provider")),
            card: Some(|visit, provider| credential(visit, &provider.id, None)),
            ..none
        },
        "machines" => Extra { unshown: &["config.driftSince", "config.files.sha256"], ..none },
        "models" => {
            Extra { bulk: &[("set_model_state", "Enable or disable them", Some("desiredState"))], ..none }
        }
        "keys" => Extra {
            bulk: &[
                ("set_key_tier", "Move them to a tier", Some("tierId")),
                ("revoke_keys", "Revoke them", None),
            ],
            ..none
        },
        "tokens" => Extra { card: Some(revocation), ..none },
        "agents" => Extra { guided: Some(("Publish a flow", "publish")), ..none },
        "sources" | "agent-versions" => Extra { origin: Some("Publishing a flow makes one."), ..none },
        "replicas" => {
            Extra { origin: Some("Each gateway and registry appears when it first calls."), ..none }
        }
        "bulk-previews" => {
            Extra { origin: Some("Tick some keys or models in their list to make one."), ..none }
        }
        "recovery-previews" => Extra { origin: Some("The command pult recover makes one."), ..none },
        "offboardings" => Extra {
            lists: &[
                ("revokedKeys", "keys"),
                ("revokedTokens", "tokens"),
                ("agentsToTransfer", "agents"),
                ("tokensToReview", "tokens"),
                ("relationships", "relationships"),
            ],
            ..none
        },
        _ => none,
    }
}

fn credential(visit: &Visit, id: &str, trouble: Option<&Trouble>) -> Markup {
    let hint = "It replaces any earlier one. It is stored encrypted, and never shown again.";
    let field = Field { name: "secret", label: "API key", hint, required: true, trouble, ..Field::default() };
    let content = html! {
        .stack.narrow {
            (ui::refusal(trouble))
            (field.input("password", ""))
            .actions { button.button { "Set the credential" } }
        }
    };
    ui::card("Credential", ui::form(visit, &visit.href(&["providers", id, "credential"]), content))
}

pub async fn set_credential(Path(id): Path<String>, sent: Submission) -> Result<Response> {
    let (link, page) = (Link::to("providers").join(&id).join("credential"), sent.href(&["providers", &id]));
    match sent.send(Method::PUT, &link, json!({"secret": sent.form.get("secret")}).to_string(), None).await {
        Ok(accepted) => Ok(follow(&accepted, &page)),
        Err(trouble) if trouble.0.status == 400 => {
            let header = Header { title: "Set the credential", back: Some((&id, page)), ..Header::default() };
            let body = html! { (header) (credential(&sent, &id, Some(&trouble))) };
            Ok(Page::new("Set the credential", body).into_response())
        }
        Err(trouble) => Err(trouble),
    }
}

fn revocation(visit: &Visit, token: &Resource) -> Markup {
    let content = html! {
        .stack {
            p { "It stops working, with the tokens and sessions that are its children. This cannot be undone." }
            @if token.id == visit.me.token_id { p { strong { "This is your own session: you will be signed out." } } }
            .actions { button.button.primary.danger { "Revoke the token" } }
        }
    };
    html! {
        @if token.state["ended"].is_null() {
            details.card.fold {
                summary { "Revoke…" }
                (ui::form(visit, &visit.href(&["tokens", &token.id, "revoke"]), content))
            }
        }
    }
}

pub async fn revoke_token(Path(id): Path<String>, sent: Submission) -> Result<Response> {
    let operation =
        match sent.post::<Confirmed>(&Link::to("tokens").join(&id).verb("revoke"), &json!({})).await {
            Ok(confirmed) => confirmed.operation_link,
            // It goes on past a timeout, and the banner says for whom it waits.
            Err(trouble) => trouble.0.operation_link.clone().ok_or(trouble)?,
        };
    let page = sent.href(&["tokens", &id]).with("operation", Link::given(&operation).last_segment());
    Ok(Redirect::to(&page.to_string()).into_response())
}
