//! What an artifact's page has beyond its fields: the download, and the other versions of its name.

use axum::body::Body;
use axum::extract::Path;
use axum::http::Request;
use axum::response::Response;
use axum::routing::get;
use maud::{Markup, html};
use pult_api::automation::artifact::{Artifact, NAME_LABEL};
use pult_api::resource::Resource;

use crate::page::{Result, Trouble};
use crate::visit::Visit;
use crate::{ROOT, Routes, ui};

const MOST_VERSIONS: usize = 50;

pub fn routes() -> Routes {
    Routes::new().route(&format!("{ROOT}/artifacts/{{id}}/download"), get(download))
}

/// The API's answer is an attachment of no known type, so a browser never renders a report as a page of the console.
async fn download(visit: Visit, Path(id): Path<String>) -> Result<Response> {
    let link = visit.link("artifacts").join(&id).join("content");
    visit.api.send(Request::get(link.to_string()), Body::empty()).await
}

pub async fn cards(visit: &Visit, resource: &Resource) -> Result<Markup> {
    let artifact = Artifact::try_from(resource).map_err(Trouble::internal)?;
    let label = format!("{NAME_LABEL}={}", artifact.spec.name);
    let mut versions: Vec<Artifact> = visit.api.all(&visit.link("artifacts").with("labels", &*label)).await?;
    versions.sort_by_key(|version| std::cmp::Reverse(version.state.sequence));
    let namespace = resource.namespace.as_deref().unwrap_or_default();
    let content = html! {
        .stack {
            (ui::copyable("Command", &format!("pult artifact pull {artifact} --namespace {namespace}")))
            .actions {
                a.button.primary href=(visit.href(&["artifacts", &artifact.id, "download"])) download {
                    "Download " (artifact.spec.file_name)
                }
            }
        }
    };
    let rows = html! {
        @for (index, version) in versions.iter().take(MOST_VERSIONS).enumerate() {
            tr {
                td {
                    a href=(visit.href(&["artifacts", &version.id])) { (version.spec.version) }
                    @if index == 0 { " " (ui::badge("latest")) }
                }
                td.number { (ui::count(version.state.size)) }
                td { (ui::time(version.created_at)) }
                td { (version.state.pushed_by) }
            }
        }
    };
    let table = html! {
        (ui::table("Versions", ["Version", "#Bytes", "Pushed", "By"], rows))
        @if versions.len() > MOST_VERSIONS {
            p { a href=(visit.href(&["artifacts"]).with("labels", &*label)) { "All " (versions.len()) " versions" } }
        }
    };
    Ok(html! { (ui::card("Content", content)) (ui::card("Versions", table)) })
}
