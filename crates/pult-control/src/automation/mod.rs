//! Pipelines and their runs, what they own, the content hub, and event rules.

pub mod events;
pub mod hub;
pub mod managed;
pub mod ownership;
pub mod remote;
pub mod runs;

use std::sync::Arc;

use futures_util::FutureExt as _;
use futures_util::future::join_all;

use crate::plane::Plane;

/// What the leader does for automation.
pub async fn keep(plane: &Arc<Plane>) {
    join_all([
        ownership::keep(plane).boxed(),
        runs::keep(plane).boxed(),
        managed::keep(plane).boxed(),
        remote::keep(plane).boxed(),
        hub::keep(plane).boxed(),
        events::keep(plane).boxed(),
        events::kafka::keep(plane).boxed(),
    ])
    .await;
}
