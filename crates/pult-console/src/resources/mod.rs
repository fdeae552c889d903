//! The pages that every kind gets, made from the resource model.

mod bulk;
mod delete;
mod detail;
mod extras;
mod form;
mod list;
mod shape;
mod show;
mod summary;

use axum::routing::{get, post};
use pult_api::kind::KindInfo;
use pult_client::Link;

pub use self::summary::summary;
use crate::visit::Visit;
use crate::{ROOT, Routes, ui};

pub fn routes() -> Routes {
    let routes = [
        ("{collection}", get(list::page)),
        ("{collection}/{id}", get(detail::page)),
        ("new/{collection}", get(form::blank).post(form::create)),
        ("edit/{collection}/{id}", get(form::filled).post(form::change)),
        ("delete/{collection}/{id}", get(delete::page).post(delete::send)),
        ("bulk/{collection}", get(bulk::choice).post(bulk::make_preview)),
        ("bulk/{collection}/{id}", get(bulk::preview).post(bulk::execute)),
        ("providers/{id}/credential", post(extras::set_credential)),
        ("tokens/{id}/revoke", post(extras::revoke_token)),
    ];
    routes.into_iter().fold(Routes::new(), |all, (path, route)| all.route(&format!("{ROOT}/{path}"), route))
}

/// One of a kind, within a sentence.
fn noun(kind: &KindInfo) -> String {
    ui::words(&kind.kind).to_lowercase()
}

/// What a page calls one resource.
fn title(kind: &KindInfo, id: &str) -> String {
    if kind.singleton { ui::words(&kind.collection) } else { id.into() }
}

fn api_link(visit: &Visit, kind: &KindInfo, id: &str) -> Link {
    let all = visit.link(&kind.collection);
    if kind.singleton { all } else { all.join(id) }
}

fn href(visit: &Visit, kind: &KindInfo, id: &str) -> Link {
    let all = visit.href(&[&kind.collection]);
    if kind.singleton { all } else { all.join(id) }
}
