//! Operations: their list, their timeline, and the line that follows a command.

mod banner;
mod pages;
mod settle;
mod timeline;

use axum::routing::{get, post};
pub use banner::banner;
pub use pages::cancel_button;
pub use settle::settle;
pub use timeline::timeline;

use crate::{ROOT, Routes};

pub fn routes() -> Routes {
    Routes::new()
        .route(&format!("{ROOT}/operations"), get(pages::list))
        .route(&format!("{ROOT}/operations/{{id}}"), get(pages::show))
        .route(&format!("{ROOT}/operations/{{id}}/cancel"), post(pages::cancel))
}
