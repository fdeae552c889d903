//! The third step: a key for the chosen models, and the calls to make with it.

use axum::http::Method;
use maud::html;
use pult_api::resource::{Confirmed, Page as List, Resource};
use serde_json::json;

use super::{frame, require_admin, settle};
use crate::keys::detail::Key;
use crate::keys::{catalog, ids, secret};
use crate::page::{Page, Result, Trouble};
use crate::submission::{Fields, Submission};
use crate::ui::{self, Field, Icon, Tone};
use crate::visit::Visit;

const LABEL: (&str, &str) = ("made-by", "first-run");

/// The visitor's working key from an earlier run.
async fn earlier(visit: &Visit) -> Result<Option<Key<'_>>> {
    let link = visit.link("me").join("keys").with("labels", &*format!("{}={}", LABEL.0, LABEL.1));
    let keys =
        visit.api.get::<List<Resource>>(&link).await?.items.into_iter().map(|key| Key::new(visit, key));
    Ok(keys.filter(Key::works).max_by_key(|key| key.resource.created_at))
}

async fn form(visit: &Visit, typed: &Fields, trouble: Option<&Trouble>) -> Result<Page> {
    let (earlier, tiers) = (earlier(visit).await?, catalog::tiers(visit).await?);
    let chosen = catalog::offers(visit)
        .await?
        .into_iter()
        .filter(|offer| visit.query.all("model").any(|id| id == offer.id));
    let ready: Vec<_> = chosen.map(|offer| offer.gateway_name).collect();
    let field = |name, label| Field { name, label, trouble, required: true, ..Field::default() };
    let content = html! {
        (ui::refusal(trouble))
        @if !ready.is_empty() {
            (ui::notice(Tone::Good, html! { "The gateways have taken up: " (ui::value(&json!(ready))) }))
        }
        @if let Some(key) = &earlier {
            (ui::card("Use the key that you have", ui::form(visit, &visit.here(&[]), html! { .stack {
                p {
                    "An earlier run made " a href=(key.href()) { (key.name()) }
                    ". It can open these models too, and keeps its secret."
                }
                .actions { button.button.primary name="extend" value=(key.resource.id) { "Add the models to it" } }
            } })))
        }
        .card {
            @if earlier.is_some() { h2 { "Or make another" } }
            (ui::form(visit, &visit.here(&[]), html! { .stack {
                (field("name", "Name").input("text", typed.get("name").unwrap_or("First key")))
                @if tiers.is_empty() {
                    p.muted { (catalog::default_tier_note()) }
                } @else {
                    (Field { hint: "It sets the key's limits.", ..field("tierId", "Tier") }
                        .select(tiers.iter().map(catalog::tier_option),
                            typed.get("tierId").unwrap_or(catalog::DEFAULT_TIER)))
                }
                .actions { button.button.primary[earlier.is_none()] { "Make the key" } }
            } }))
        }
    };
    Ok(frame(
        2,
        "Get a key",
        "A key opens the models that it lists, and nothing else. This one will be yours.",
        content,
    ))
}

pub async fn ask(visit: Visit) -> Result<Page> {
    require_admin(&visit)?;
    visit.query.get("model").ok_or_else(Trouble::no_such_page)?;
    form(&visit, &Fields::default(), None).await
}

/// The key, and its secret if this answer is the one to show it.
async fn provide(submission: &Submission) -> Result<(Resource, Option<String>)> {
    let (form, mut models) = (&submission.form, submission.query.all("model").collect::<Vec<_>>());
    if let Some(id) = form.get("extend") {
        let key = Key::read(submission, id).await?.resource;
        models.extend(ids(&key, "modelIds"));
        let (link, change) = (submission.link("keys").join(id), json!({"modelIds": models}).to_string());
        settle(submission, &submission.send(Method::PATCH, &link, change, Some(key.revision)).await?).await?;
        return Ok((Key::read(submission, id).await?.resource, None));
    }
    let me = &submission.me.subject;
    let body = json!({
        "name": form.raw("name").trim(),
        "owner": {"type": me.r#type, "id": me.id},
        "tierId": catalog::chosen_tier(submission).await?,
        "modelIds": models,
        "labels": {LABEL.0: LABEL.1},
    });
    let issued: Confirmed = submission.post(&submission.link("keys"), &body).await?;
    Ok((issued.resource, issued.one_time_secret))
}

pub async fn issue(submission: Submission) -> Result<Page> {
    let (key, shown) = match provide(&submission).await {
        Ok(provided) => provided,
        Err(trouble) => return form(&submission, &submission.form, Some(&trouble)).await,
    };
    let (visit, model) = (&submission.visit, submission.query.raw("model"));
    let content = html! {
        @match &shown {
            Some(shown) => (secret::shown_once(shown)),
            None => (secret::not_shown(visit, "keys", &key)),
        }
        (secret::first_calls(visit, &key, shown.as_deref()).await)
        @if let Some(provider) = visit.query.get("provider") {
            p.muted {
                "Some providers list their models to anyone, so a wrong API key shows only now, as a 502. Then "
                a href=(visit.href(&["start", "connection"]).with("provider", provider)) {
                    "correct the connection"
                } "."
            }
        }
        .actions {
            a.button.primary href=(visit.href(&["playground"]).with("model", model)) {
                (Icon::Chat) "Try it in the playground"
            }
            a.button href=(visit.href(&["edit", "models", model])) { "Set a price, to count cost" }
            a.button href=(visit.href(&[])) { "Go to the overview" }
        }
    };
    Ok(frame(
        3,
        "Make your first call",
        "The gateways have confirmed the key, so it works from now on.",
        content,
    ))
}
