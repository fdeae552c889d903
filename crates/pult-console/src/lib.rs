//! The web console, rendered on the server.
//!
//! It has no rights of its own. Each page is made of requests to the server's own routes, sent
//! within the process under the visitor's session token (`api`).

mod agents;
mod api;
mod assets;
mod automation;
mod fleet;
mod guard;
mod insights;
mod keys;
mod layout;
mod navigation;
mod operations;
mod page;
mod resources;
mod sign_in;
mod submission;
mod ui;
mod visit;

use std::sync::Arc;

use axum::{Router, middleware};
use pult_control::ControlPlane;
use secrecy::SecretString;

use self::page::Trouble;
use self::sign_in::Links;

/// Every page but the overview is below this.
const ROOT: &str = "/console";

#[derive(Clone)]
pub struct Console(Arc<Shared>);

struct Shared {
    /// The management API and the registry.
    api: Router,
    /// Only for opening sessions.
    control: ControlPlane,
    /// Without a final slash.
    public_url: String,
    links: Links,
}

impl Console {
    pub fn new(api: Router, control: ControlPlane, public_url: &str) -> Self {
        let public_url = public_url.trim_end_matches('/').into();
        Self(Arc::new(Shared { api, control, public_url, links: Links::default() }))
    }

    /// A link that signs its first visitor in with this token.
    pub fn link_for(&self, token: SecretString) -> String {
        format!("{}{}", self.0.public_url, self.0.links.add(token))
    }

    pub fn router(&self) -> Router {
        let pages = Router::new()
            .merge(insights::routes())
            .merge(keys::routes())
            .merge(agents::routes())
            .merge(fleet::routes())
            .merge(automation::routes())
            .merge(operations::routes())
            .merge(resources::routes())
            .merge(sign_in::routes_within())
            .route(&format!("{ROOT}/"), axum::routing::get(async || axum::response::Redirect::to("/")))
            .route(ROOT, axum::routing::get(async || axum::response::Redirect::to("/")))
            .route(
                &format!("{ROOT}/{{a}}/{{b}}/{{c}}/{{*rest}}"),
                axum::routing::any(async || Trouble::no_such_page()),
            )
            .route_layer(middleware::from_fn_with_state(self.clone(), visit::admit));
        pages
            .merge(sign_in::routes())
            .merge(assets::routes())
            .route_layer(middleware::from_fn(guard::protect))
            .with_state(self.clone())
    }
}

type Routes = Router<Console>;
