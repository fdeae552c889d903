//! The overview, usage, activity and the audit log.

mod activity;
mod audit;
mod chart;
mod filters;
mod key_names;
mod measure;
mod overview;
mod timeline;
mod usage;

use axum::routing::get;

use crate::{ROOT, Routes};

pub fn routes() -> Routes {
    Routes::new()
        .route("/", get(overview::page))
        .route(&format!("{ROOT}/usage"), get(usage::page))
        .route(&format!("{ROOT}/activity"), get(activity::list))
        .route(&format!("{ROOT}/activity/{{id}}"), get(activity::detail))
        .route(&format!("{ROOT}/audit"), get(audit::list))
        .route(&format!("{ROOT}/audit/verify"), get(audit::verify))
}
