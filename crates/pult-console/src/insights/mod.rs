//! The overview, usage, activity and the audit log.

use crate::Routes;

pub fn routes() -> Routes {
    Routes::new().route(
        "/",
        axum::routing::get(async || crate::page::Page::new("Overview", maud::html! { h1 { "Overview" } })),
    )
}
