//! Agents: publishing a flow, the gates, versions.

mod access;
mod agent;
mod commands;
mod compare;
mod difference;
pub mod drawing;
mod layers;
mod logs;
mod overview;
mod publish;
mod publishing;
mod report;
mod upload;
mod versions;

use axum::routing::{get, post};

use crate::{ROOT, Routes};

pub fn routes() -> Routes {
    let below = |page: &str| format!("{ROOT}/agents/{{id}}{page}");
    Routes::new()
        .route(&format!("{ROOT}/publish"), get(publish::show).post(publish::submit))
        .route(&below(""), get(overview::show))
        .route(&below("/details"), get(overview::details))
        .route(&below("/versions"), get(versions::list))
        .route(&below("/versions/{version}"), get(versions::show))
        .route(&below("/versions/{version}/flow"), get(versions::download))
        .route(&below("/versions/{version}/publish"), get(commands::ask_to_activate).post(commands::activate))
        .route(&below("/compare"), get(compare::show))
        .route(&below("/logs"), get(logs::show))
        .route(&below("/access"), get(access::show))
        .route(&below("/transfer"), post(access::transfer))
        .route(&below("/invokers"), post(access::add_invoker))
        .route(&below("/invokers/remove"), post(access::remove_invoker))
        .route(&below("/unpublish"), get(commands::ask_to_unpublish).post(commands::unpublish))
        .route(&below("/revalidate"), get(commands::ask_to_revalidate).post(commands::revalidate))
}

fn counted(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
