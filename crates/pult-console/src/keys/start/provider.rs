//! The first step: where the models run.

use axum::http::Method;
use axum::response::{IntoResponse as _, Redirect, Response};
use maud::{Markup, html};
use pult_api::resource::Resource;
use pult_client::Link;
use serde_json::json;

use super::{frame, require_admin, settle};
use crate::keys::{catalog, text};
use crate::page::{Page, Result, Trouble};
use crate::submission::{Fields, Submission};
use crate::ui::{self, Field};
use crate::visit::Visit;

/// It only fills the form.
struct Preset {
    id: &'static str,
    title: &'static str,
    about: &'static str,
    adapter: &'static str,
    endpoint: &'static str,
}

const PRESETS: [Preset; 5] = [
    Preset {
        id: "openai",
        title: "OpenAI",
        about: "GPT models",
        adapter: "openai",
        endpoint: "https://api.openai.com/v1",
    },
    Preset {
        id: "anthropic",
        title: "Anthropic",
        about: "Claude models",
        adapter: "anthropic",
        endpoint: "https://api.anthropic.com",
    },
    Preset {
        id: "azure",
        title: "Azure OpenAI",
        about: "Your deployments",
        adapter: "azure-openai",
        endpoint: "",
    },
    Preset {
        id: "local",
        title: "Your own server",
        about: "Ollama, vLLM, llama.cpp",
        adapter: "openai",
        endpoint: "",
    },
    Preset { id: "echo", title: "Echo", about: "Built in, for a trial", adapter: "echo", endpoint: "" },
];

fn preset(visit: &Visit) -> &'static Preset {
    PRESETS.iter().find(|preset| Some(preset.id) == visit.query.get("preset")).unwrap_or(&PRESETS[0])
}

/// A credential is never sent back to the browser.
fn connection_fields(
    adapter: &str,
    [endpoint, version]: [&str; 2],
    hint: &str,
    trouble: Option<&Trouble>,
) -> Markup {
    let field = |name, label, hint| Field { name, label, hint, trouble, ..Field::default() };
    let address_hint = match adapter {
        "azure-openai" => "The resource's URL, such as https://NAME.openai.azure.com.",
        "anthropic" => "The base URL, without /v1.",
        _ if endpoint.starts_with("https:") => "The base URL, without /chat/completions.",
        _ => {
            "The base URL, as pult's server reaches it. \
             Ollama's is http://localhost:11434/v1, and vLLM's http://localhost:8000/v1."
        }
    };
    html! {
        @if adapter == "echo" {
            p.muted { "Echo answers with what it is sent. It needs no address and no account." }
        } @else {
            (Field { required: true, ..field("endpoint", "Address", address_hint) }.input("text", endpoint))
            (field("secret", "API key", hint).input("password", ""))
        }
        @if adapter == "azure-openai" {
            (field("apiVersion", "API version", "Such as 2024-10-21. Left empty, pult uses /openai/v1.")
                .input("text", version))
        }
    }
}

pub async fn ask(visit: &Visit, typed: Option<&Fields>, trouble: Option<&Trouble>) -> Result<Page> {
    let (chosen, existing) = (preset(visit), catalog::all(visit, "providers").await?);
    let value = |name, otherwise| typed.map_or(otherwise, |typed| typed.raw(name));
    let name = Field { name: "id", label: "Name", required: true, trouble, ..Field::default() };
    let hint = match value("secret", "") {
        "" => "It is stored encrypted, and never shown again. Leave it empty if the server needs none.",
        _ => "Paste it again: pult does not send a credential back to the browser.",
    };
    let start = visit.href(&["start"]);
    let content = html! {
        nav.presets aria-label="Kinds of provider" {
            @for preset in &PRESETS {
                a href=(start.with("preset", preset.id)) aria-current=[(preset.id == chosen.id).then_some("true")] {
                    strong { (preset.title) } " " small { (preset.about) }
                }
            }
        }
        .card { (ui::form(visit, &start.with("preset", chosen.id), html! { .stack {
            (ui::refusal(trouble))
            (Field { hint: "Lower-case letters, digits and dashes.", ..name }.input("text", value("id", chosen.id)))
            (connection_fields(chosen.adapter, [value("endpoint", chosen.endpoint), value("apiVersion", "")],
                hint, trouble))
            .actions { button.button.primary { "Connect" } }
        } })) }
        @if !existing.is_empty() {
            (ui::card("Or go on with one that is connected", html! { .actions {
                @for provider in existing.iter().take(30) {
                    a.button href=(start.with("provider", &*provider.id)) { (provider.id) }
                }
            } }))
        }
    };
    Ok(frame(0, "Connect a provider", "Three short steps lead to your first call through pult.", content))
}

async fn set_credential(submission: &Submission, id: &str) -> Result<()> {
    let Some(secret) = submission.form.get("secret") else { return Ok(()) };
    let (link, body) = (Link::to("providers").join(id).join("credential"), json!({"secret": secret}));
    settle(submission, &submission.send(Method::PUT, &link, body.to_string(), None).await?).await
}

/// Says whether the provider has a credential already.
async fn create_or_find(submission: &Submission, id: &str) -> Result<bool> {
    let (form, adapter) = (&submission.form, preset(submission).adapter);
    let wanted = [
        ("adapter", Some(adapter)),
        ("endpoint", form.get("endpoint")),
        ("apiVersion", form.get("apiVersion")),
    ];
    let Some(known) = catalog::all(submission, "providers").await?.into_iter().find(|known| known.id == id)
    else {
        let body = wanted.into_iter().chain([("id", Some(id))]).collect();
        settle(submission, &submission.post(&Link::to("providers"), &body).await?).await?;
        return Ok(false);
    };
    if wanted.iter().any(|(field, value)| text(&known, field) != value.unwrap_or_default()) {
        let message = format!(
            "there is a provider {id} with other settings; take another name, or go on with it below"
        );
        return Err(Trouble::invalid("id", message));
    }
    Ok(known.fields.get("hasCredential") == Some(&json!(true)))
}

pub async fn connect(submission: Submission) -> Result<Response> {
    let id = submission.form.raw("id").trim();
    let next = submission.href(&["start"]).with("provider", id);
    let next = match create_or_find(&submission, id).await {
        Err(trouble) => {
            return Ok(ask(&submission, Some(&submission.form), Some(&trouble)).await?.into_response());
        }
        // A slip here must not break a provider that is in use.
        Ok(true) => next.with("kept", submission.form.get("secret").map(|_| "credential")),
        Ok(false) => match set_credential(&submission, id).await {
            Ok(()) => next,
            Err(trouble) => return refused(&submission, id, &trouble).await,
        },
    };
    Ok(Redirect::to(&next.to_string()).into_response())
}

pub fn correction(
    visit: &Visit,
    provider: &Resource,
    typed: Option<&Fields>,
    trouble: Option<&Trouble>,
) -> Markup {
    let values =
        ["endpoint", "apiVersion"].map(|name| typed.map_or(text(provider, name), |typed| typed.raw(name)));
    let hint = match provider.fields.get("hasCredential").and_then(|has| has.as_bool()) {
        Some(true) => "Left empty, the stored one is kept, and is sent to this address.",
        _ => "None is stored yet.",
    };
    let action = visit.href(&["start", "connection"]).with("provider", &*provider.id);
    let fields = html! { .stack {
        (ui::refusal(trouble))
        input type="hidden" name="revision" value=(provider.revision);
        (connection_fields(text(provider, "adapter"), values, hint, trouble))
        .actions { button.button.primary { "Save and try again" } }
    } };
    ui::card("Correct the connection", ui::form(visit, &action, fields))
}

async fn correction_page(
    visit: &Visit,
    id: &str,
    typed: Option<&Fields>,
    trouble: Option<&Trouble>,
) -> Result<Page> {
    let provider = visit.api.get(&Link::to("providers").join(id)).await?;
    let lead = "A change counts for every model of this provider.";
    Ok(frame(0, &format!("Connect {id}"), lead, correction(visit, &provider, typed, trouble)))
}

async fn refused(submission: &Submission, id: &str, trouble: &Trouble) -> Result<Response> {
    Ok(correction_page(submission, id, Some(&submission.form), Some(trouble)).await?.into_response())
}

pub async fn ask_again(visit: Visit) -> Result<Page> {
    require_admin(&visit)?;
    correction_page(&visit, visit.query.get("provider").ok_or_else(Trouble::no_such_page)?, None, None).await
}

pub async fn correct(submission: Submission) -> Result<Response> {
    let (form, id) = (&submission.form, submission.query.raw("provider"));
    let saving = async {
        let (link, seen) = (Link::to("providers").join(id), form.raw("revision").parse().ok());
        let mut change = json!({"endpoint": form.get("endpoint"), "apiVersion": form.get("apiVersion")});
        let before: Resource = submission.api.get(&link).await?;
        // While only one of the two has changed, a credential would go to an address that it is not for.
        let has_new_secret = form.get("secret").is_some();
        if has_new_secret && text(&before, "endpoint") != form.get("endpoint").unwrap_or_default() {
            change["desiredState"] = "disabled".into();
        }
        settle(&submission, &submission.send(Method::PATCH, &link, change.to_string(), seen).await?).await?;
        set_credential(&submission, id).await?;
        let after: Resource = submission.api.get(&link).await?;
        if has_new_secret && text(&after, "desiredState") == "disabled" {
            let enable = json!({"desiredState": "enabled"}).to_string();
            settle(&submission, &submission.send(Method::PATCH, &link, enable, Some(after.revision)).await?)
                .await?;
        }
        Ok::<_, Trouble>(())
    };
    match saving.await {
        Ok(()) => {
            Ok(Redirect::to(&submission.href(&["start"]).with("provider", id).to_string()).into_response())
        }
        Err(trouble) => refused(&submission, id, &trouble).await,
    }
}
