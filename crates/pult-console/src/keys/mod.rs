//! Keys, the first run and the playground.

mod catalog;
mod detail;
mod mine;
mod playground;
mod revoke;
mod rotate;
mod secret;
mod snippets;
mod start;

use axum::routing::get;
use pult_api::resource::Resource;

pub use self::secret::secret_page;
use crate::{ROOT, Routes};

pub fn routes() -> Routes {
    let of_one = |list: &str| {
        Routes::new()
            .route(&format!("{ROOT}/{list}/{{id}}"), get(detail::show))
            .route(&format!("{ROOT}/{list}/{{id}}/rotate"), get(rotate::ask).post(rotate::submit))
            .route(&format!("{ROOT}/{list}/{{id}}/revoke"), get(revoke::ask).post(revoke::submit))
    };
    Routes::new()
        .route(&format!("{ROOT}/my-keys"), get(mine::list))
        .route(&format!("{ROOT}/new/my-keys"), get(mine::ask).post(mine::issue))
        .merge(of_one("keys"))
        .merge(of_one("my-keys"))
        .merge(start::routes())
        .merge(playground::routes())
}

/// A field that holds text, or nothing.
fn text<'a>(resource: &'a Resource, field: &str) -> &'a str {
    resource.fields.get(field).and_then(|value| value.as_str()).unwrap_or_default()
}

/// A field that holds ids.
fn ids<'a>(resource: &'a Resource, field: &str) -> Vec<&'a str> {
    let items = resource.fields.get(field).and_then(|value| value.as_array());
    items.into_iter().flatten().filter_map(|id| id.as_str()).collect()
}
