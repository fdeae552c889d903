//! Styles and scripts. They are in the binary, under an address that changes with their content.

use std::sync::LazyLock;

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse as _, Response};
use axum::routing::get;
use pult_api::secret::Sha256;

use crate::{ROOT, Routes};

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../assets/", $name)))),*] };
}

/// One sheet, since each page needs most of it.
const STYLES: &[(&str, &str)] = &files![
    "theme.css",
    "layout.css",
    "parts.css",
    "resources.css",
    "keys.css",
    "agents.css",
    "insights.css"
];
const FILES: &[(&str, &str)] = &files![
    "icon.svg",
    "console.js",
    "live.js",
    "resources.js",
    "playground.js",
    "chat-key.js",
    "chat-streams.js",
    "agents.js",
    "insights.js"
];

static SHEET: LazyLock<String> = LazyLock::new(|| STYLES.iter().map(|(_, text)| *text).collect());
static VERSION: LazyLock<String> = LazyLock::new(|| {
    format!("{:.12}", Sha256::of(STYLES.iter().chain(FILES).map(|(_, text)| *text).collect::<String>()))
});

pub fn url(name: &str) -> String {
    format!("{ROOT}/assets/{}/{name}", *VERSION)
}

pub fn routes() -> Routes {
    Routes::new().route(&format!("{ROOT}/assets/{{version}}/{{name}}"), get(serve))
}

async fn serve(Path((version, name)): Path<(String, String)>) -> Response {
    let (media_type, text) = match FILES.iter().find(|(known, _)| *known == name) {
        Some((_, text)) if name.ends_with(".js") => ("text/javascript; charset=utf-8", *text),
        Some((_, text)) => ("image/svg+xml", *text),
        None if name == "console.css" => ("text/css; charset=utf-8", SHEET.as_str()),
        None => return StatusCode::NOT_FOUND.into_response(),
    };
    let caching = if version == *VERSION { "max-age=31536000, immutable" } else { "no-store" };
    ([(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, caching)], text).into_response()
}
