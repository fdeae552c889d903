//! Services: Helm releases that follow their configs and patches.
//!
//! A command only stores what is wanted. The leader brings each release there (`keeper`, `pass`), and
//! records what it observed. A command's operation waits for that record (`verdict`).

mod catalog;
mod changes;
mod config;
mod diff;
mod hub_chart;
mod inputs;
mod keeper;
mod observe;
mod pass;
mod patch;
mod profile;
mod record;
mod rollout;
mod routes;
mod rules;
mod stale;
mod state;
mod values;
mod verdict;

use std::time::Duration;

pub use config::ServiceConfig;
pub use keeper::keep_services;
pub use patch::ServicePatch;
pub use profile::{ClusterProfile, await_profiles_using, keep_profiles};
pub use rules::guard_secret;
pub use verdict::await_users_of;

#[derive(Default)]
pub struct ServiceSettings {
    /// None without a cluster.
    pub helm: Option<pult_kube::helm::Helm>,
    /// How often a settled service is compared with the cluster.
    pub interval: Duration,
}
