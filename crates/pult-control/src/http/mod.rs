//! The management API. One table of endpoints drives routing, authorization and OpenAPI.

mod action;
mod body;
mod command;
mod confirmed;
mod dependents;
mod dispatch;
mod docs;
mod endpoint;
mod explain;
mod history;
mod openapi;
mod paging;
mod plans;
mod previewing;
mod refusal;
mod request;
mod resources;
mod schemas;
mod watch;

pub use action::Action;
pub use body::{canonical, parse as parse_body, read as read_body};
pub use command::Command;
pub use confirmed::Confirmation;
pub use dispatch::router;
pub use endpoint::Endpoint;
pub use paging::Paging;
pub use plans::rehearse;
pub use previewing::Previewing;
pub use request::Request;
pub use resources::{list_matching, replacement, show};

static ENDPOINTS: std::sync::LazyLock<Vec<Endpoint>> = std::sync::LazyLock::new(endpoints);

fn endpoints() -> Vec<Endpoint> {
    let mut endpoints: Vec<_> =
        crate::kinds::ALL.iter().flat_map(|&kind| resources::endpoints(kind)).collect();
    endpoints.extend([resources::kinds_endpoint(), plans::endpoint(), explain::endpoint()]);
    endpoints.extend(crate::people::endpoints());
    endpoints.extend(history::endpoints());
    endpoints.extend(crate::blobs::endpoints());
    endpoints.push(crate::backup::download_endpoint());
    endpoints.extend(crate::audit::endpoints());
    endpoints.extend(crate::agents::recovery_endpoints());
    endpoints.extend(crate::usage::endpoints());
    endpoints.push(crate::activity::endpoint());
    endpoints.extend(crate::after_restore::endpoints());
    endpoints.extend(crate::fleet::endpoints());
    endpoints.push(crate::health::endpoint());
    endpoints
}
