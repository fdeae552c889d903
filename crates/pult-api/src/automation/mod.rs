//! Pipelines, ownership, artifacts and events.

pub mod artifact;
pub mod event;
pub mod plan;
pub mod remote;
pub mod run;
pub mod step_view;
pub mod tree;
