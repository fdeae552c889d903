//! The page of a machine: what keeps it from being ready, its drift, its parts and its facts.

use axum::extract::Path;
use axum::response::Response;
use axum::routing::post;
use maud::{Markup, html};
use pult_api::fleet::facts::ReportedFacts;
use pult_api::resource::Resource;
use pult_client::Link;
use serde_json::{Value, json};

use crate::page::Result;
use crate::submission::{Submission, follow};
use crate::ui::{self, Tone};
use crate::visit::Visit;
use crate::{ROOT, Routes};

pub fn routes() -> Routes {
    Routes::new().route(&format!("{ROOT}/machines/{{id}}/install"), post(install))
}

fn link(id: &str) -> Link {
    Link::to("machines").join(id)
}

async fn install(Path(id): Path<String>, sent: Submission) -> Result<Response> {
    Ok(follow(&sent.post(&link(&id).verb("install"), &json!({})).await?, &sent.href(&["machines", &id])))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// What needs someone's attention, above the usual cards.
pub fn notices(visit: &Visit, machine: &Resource) -> Markup {
    let (state, id) = (&machine.state, &machine.id);
    let (unmet, drift) = (items(&state["unmetNeeds"]), items(&state["config"]["drift"]));
    let has_ssh = machine.fields.get("ssh").is_some_and(Value::is_object);
    let may_install = has_ssh && visit.kind("machines").is_ok_and(|kind| kind.manageable);
    html! {
        #attention.stack data-follows {
            @if state["status"] == "waiting" {
                (ui::notice(Tone::Busy, html! {
                    "It waits for its node. " code { "pult machine token " (id) } " prints a token and the command that starts one."
                }))
            }
            @if state["status"] == "offline" {
                (ui::notice(Tone::Warn, html! { "Its node is not connected. A node that runs reconnects by itself." }))
            }
            @if let Some(error) = state["installation"]["error"].as_str() {
                (ui::notice(Tone::Bad, html! {
                    p { "The last installation over SSH failed." }
                    .lines { @for line in error.lines() { div { code { (line) } } } }
                    @if may_install {
                        (ui::form(visit, &visit.href(&["machines", id, "install"]), html! { button.button.small { "Try again" } }))
                    }
                }))
            }
            @if !unmet.is_empty() {
                (ui::notice(Tone::Warn, html! {
                    "It is sent no work until these needs are met:"
                    .lines { @for need in unmet { div { (ui::value(need)) } } }
                }))
            }
            @if !drift.is_empty() {
                (ui::notice(Tone::Warn, html! {
                    "These files were changed on the machine. " code { "pult configure " (id) } " overwrites them."
                    .lines { @for file in drift {
                        div { code { (ui::value(&file["path"])) } " " (ui::badge(file["change"].as_str().unwrap_or_default())) }
                    } }
                }))
            }
        }
    }
}

pub async fn cards(visit: &Visit, machine: &Resource) -> Result<Markup> {
    let facts = match visit.api.get::<ReportedFacts>(&link(&machine.id).join("facts")).await {
        Ok(ReportedFacts { reported_at, facts }) => {
            let lines = facts.lines().into_iter().map(|(title, text)| (title, html! { (text) }));
            ui::facts(lines.chain([("Reported", ui::time(reported_at))]))
        }
        Err(trouble) if trouble.0.code == "no_facts" => {
            html! { p.muted { "Its node has reported none yet." } }
        }
        Err(trouble) => return Err(trouble),
    };
    let nics =
        parts(visit, machine, ("NICs", "nics"), [("Network", "networkId"), ("Addresses", "addresses")])
            .await?;
    let disks =
        parts(visit, machine, ("Disks", "disks"), [("Device", "device"), ("Mountpoint", "mountpoint")])
            .await?;
    Ok(html! { #facts.stack data-follows { (ui::card("Facts", facts)) .columns { (nics) (disks) } } })
}

async fn parts(
    visit: &Visit,
    machine: &Resource,
    (title, collection): (&str, &str),
    columns: [(&str, &str); 2],
) -> Result<Markup> {
    let parts: Vec<Resource> = visit.api.all(&link(&machine.id).join(collection)).await?;
    let cell = |part: &Resource, field| ui::value(part.fields.get(field).unwrap_or(&Value::Null));
    let rows = html! {
        @for part in &parts {
            tr {
                td { a href=(visit.href(&[collection, &part.id])) { (cell(part, "name")) } }
                @for (_, field) in columns { td { (cell(part, field)) } }
            }
        }
    };
    let content = html! {
        @if parts.is_empty() {
            p.muted { "None is described." }
        } @else {
            (ui::table(title, ["Name", columns[0].0, columns[1].0], rows))
        }
        @if visit.kind(collection)?.creatable {
            .row { a.button.small href=(visit.href(&["new", collection])) aria-label={ "Add to " (title) } { "Add" } }
        }
    };
    Ok(ui::card(title, content))
}
