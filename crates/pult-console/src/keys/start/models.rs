//! The second step: which of the provider's models pult offers.

use axum::response::{IntoResponse as _, Redirect, Response};
use maud::{Markup, html};
use pult_api::resource::{Page as List, Phase, Resource};
use pult_client::Link;
use serde::Deserialize;
use serde_json::json;

use super::{frame, provider, settle};
use crate::keys::{catalog, text};
use crate::page::{Page, Result, Trouble};
use crate::submission::{Fields, Submission};
use crate::ui::{self, Field, Tone};
use crate::visit::Visit;

const MOST_SHOWN: usize = 200;
const MOST_CHOSEN: usize = 50;
/// A longer list gets a search.
const SHORT_LIST: usize = 12;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Discovered {
    id: String,
    model_ids: Vec<String>,
}

fn search(visit: &Visit, id: &str, total: usize, matches: usize) -> Markup {
    html! {
        form.filters role="search" action=(Link::given(crate::ROOT).join("start")) {
            input type="hidden" name="provider" value=(id);
            input type="hidden" name="namespace" value=(visit.namespace);
            (Field { name: "q", label: &format!("Search {total} models"), ..Field::default() }
                .input("search", visit.query.raw("q")))
            button.button { "Search" }
        }
        @if matches > MOST_SHOWN { p.muted { "These are the first " (MOST_SHOWN) " of " (matches) "." } }
        @if matches == 0 { p.muted { "No model has that in its name." } }
    }
}

pub async fn choose(visit: &Visit, id: &str, typed: &Fields, trouble: Option<&Trouble>) -> Result<Page> {
    let link = Link::to("providers").join(id);
    let provider: Resource = visit.api.get(&link).await?;
    if provider.phase == Phase::Creating {
        let waiting = ui::notice(Tone::Busy, html! { "The gateways have not confirmed this provider yet…" });
        return Ok(frame(
            0,
            &format!("Connect {id}"),
            "",
            html! { #unconfirmed data-live="1000" { (waiting) } },
        ));
    }
    let (found, failure) = match visit.api.get::<List<Discovered>>(&link.join("models")).await {
        Ok(page) => (page.items, None),
        Err(failure) => (Vec::new(), Some(failure)),
    };
    let (adapter, wanted) = (text(&provider, "adapter"), visit.query.raw("q").trim().to_lowercase());
    let matches: Vec<_> = found.iter().filter(|model| model.id.to_lowercase().contains(&wanted)).collect();
    let mut chosen: Vec<_> = typed.all("upstream").collect();
    let mut is_external = typed.get("external").is_some();
    if trouble.is_none() {
        let usual = matches.iter().filter(|model| matches.len() == 1 || !model.model_ids.is_empty());
        chosen = usual.map(|model| model.id.as_str()).take(MOST_CHOSEN).collect();
        is_external = adapter != "echo" && text(&provider, "endpoint").starts_with("https:");
    }
    let options = matches.iter().take(MOST_SHOWN).map(|model| {
        (
            model.id.clone(),
            format!("{}{}", model.id, if model.model_ids.is_empty() { "" } else { " (added)" }),
        )
    });
    let field = |name, label, hint| Field { name, label, hint, trouble, ..Field::default() };
    let hint = match adapter {
        "azure-openai" => "Azure lists base models, but calls go to a deployment: type its name here.",
        _ => "Exactly as the provider knows it.",
    };
    let change = visit.href(&["start", "connection"]).with("provider", id);
    let action = visit.href(&["start", "models"]).with("provider", id).with("q", visit.query.get("q"));
    let content = html! {
        @if visit.query.get("kept").is_some() {
            (ui::notice(Tone::Plain, html! {
                "This provider was connected already, and keeps its stored API key. " a href=(change) { "Replace it" }
            }))
        }
        @if let Some(failure) = &failure {
            (ui::refusal(Some(failure)))
            (provider::correction(visit, &provider, None, None))
        }
        .card {
            @if failure.is_some() { h2 { "Or go on without the list" } }
            @if failure.is_none() && found.is_empty() { p { "The provider answers, but lists no models." } }
            @if found.len() > SHORT_LIST { (search(visit, id, found.len(), matches.len())) }
            (ui::form(visit, &action, html! { .stack {
                (ui::refusal(trouble))
                @if !matches.is_empty() { (field("upstream", "Models that it lists", "").checkboxes(options, &chosen)) }
                (field("typed", if matches.is_empty() { "Model name" } else { "Another model name" }, hint)
                    .input("text", typed.raw("typed")))
                label.row {
                    input type="checkbox" name="external" checked[is_external];
                    "Prompts to these models leave the company"
                }
                .actions {
                    button.button.primary[failure.is_none()] { "Add the models" }
                    @if failure.is_none() && adapter != "echo" { a.button href=(change) { "Change the connection" } }
                }
            } }))
        }
    };
    Ok(frame(1, &format!("Choose models of {id}"), "Callers will ask for them by the same names.", content))
}

/// An id and a `gatewayName` that none of `taken` has, as close to the provider's name as can be.
fn free_names(provider: &str, upstream: &str, taken: &[(String, String)]) -> (String, String) {
    let plain = upstream.replace(char::is_whitespace, "-");
    let names = |attempt: usize| {
        let (name, suffix) = match attempt {
            0 => (plain.clone(), String::new()),
            1 => (format!("{provider}/{plain}"), String::new()),
            _ => (format!("{provider}/{plain}"), format!("-{attempt}")),
        };
        let lower = name.to_ascii_lowercase();
        let words = lower.split(|c: char| !c.is_ascii_alphanumeric() && c != '.');
        let slug = words.filter(|word| !word.trim_matches('.').is_empty()).collect::<Vec<_>>().join("-");
        (
            format!("{:.54}{suffix}", if slug.is_empty() { "model" } else { &slug }),
            format!("{name:.247}{suffix}"),
        )
    };
    let is_free =
        |(id, name): &(String, String)| taken.iter().all(|other| other.0 != *id && other.1 != *name);
    (0..).map(names).find(is_free).unwrap_or_default()
}

/// The ids of the chosen models, each of which is confirmed.
async fn create_missing(submission: &Submission, provider: &str) -> Result<Vec<String>> {
    let form = &submission.form;
    let mut chosen: Vec<_> = form.all("upstream").collect();
    chosen.extend(form.get("typed").filter(|typed| !chosen.contains(typed)));
    if !(1..=MOST_CHOSEN).contains(&chosen.len()) {
        return Err(Trouble::invalid(
            "typed",
            format!("choose or type at least one model, and at most {MOST_CHOSEN} at a time"),
        ));
    }
    let mut known = catalog::all(submission, "models").await?;
    known.extend(catalog::all(submission, "routes").await?);
    let mut taken: Vec<_> =
        known.iter().map(|offer| (offer.id.clone(), text(offer, "gatewayName").into())).collect();
    let (mut ids, mut started) = (Vec::new(), Vec::new());
    for upstream in chosen {
        let is_it = |model: &&Resource| {
            text(model, "providerId") == provider && text(model, "upstreamModel") == upstream
        };
        match known.iter().find(is_it) {
            Some(model) if model.phase == Phase::Ready && text(model, "desiredState") == "enabled" => {
                ids.push(model.id.clone());
            }
            Some(model) => {
                let detail = format!("the model {} exists, but is disabled or not confirmed yet", model.id);
                return Err(Trouble::new(409, "unconfirmed", detail));
            }
            None => {
                let (id, name) = free_names(provider, upstream, &taken);
                let profile = if form.get("external").is_some() { "external" } else { "internal" };
                let body = json!({
                    "id": id, "gatewayName": name, "providerId": provider,
                    "upstreamModel": upstream, "profile": profile,
                });
                started.push(submission.post(&Link::to("models"), &body).await?);
                ids.push(id.clone());
                taken.push((id, name));
            }
        }
    }
    for accepted in &started {
        settle(submission, accepted).await?;
    }
    Ok(ids)
}

pub async fn add(submission: Submission) -> Result<Response> {
    let provider = submission.query.raw("provider");
    match create_missing(&submission, provider).await {
        Ok(ids) => {
            let step = submission.href(&["start", "key"]).with("provider", provider);
            let next = ids.iter().fold(step, |link, id| link.with("model", &**id));
            Ok(Redirect::to(&next.to_string()).into_response())
        }
        Err(trouble) => {
            Ok(choose(&submission, provider, &submission.form, Some(&trouble)).await?.into_response())
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn any_name_gets_valid_names_that_are_free(upstream in "\\PC{1,256}|[. /]{1,4}") {
            let mut taken = Vec::new();
            for _ in 0..4 {
                let (id, name) = free_names("p", &upstream, &taken);
                prop_assert!(pult_api::selector::is_id(&id));
                prop_assert!(name.chars().count() <= 256 && !name.contains(char::is_whitespace));
                prop_assert!(taken.iter().all(|(other_id, other_name)| *other_id != id && *other_name != name));
                taken.push((id, name));
            }
        }
    }
}
