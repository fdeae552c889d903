//! Machines, the nodes on them, and the work that they are sent.

pub mod arguments;
pub mod config;
pub mod jobs;
pub mod machines;
pub mod mesh;
pub mod model_api;
pub mod nodes;
pub mod tasks;
pub mod units;

use std::sync::Arc;

use futures_util::FutureExt as _;
use futures_util::future::join_all;

use crate::http::Endpoint;
use crate::plane::Plane;

/// The routes that belong to no one kind.
pub fn endpoints() -> Vec<Endpoint> {
    [mesh::endpoints(), config::endpoints(), tasks::endpoints(), model_api::endpoints()]
        .into_iter()
        .flatten()
        .collect()
}

/// What the leader does for the fleet.
pub async fn keep(plane: &Arc<Plane>) {
    join_all([nodes::keep(plane).boxed(), config::keep(plane).boxed(), tasks::keep(plane).boxed()]).await;
}
