//! What travels between pult's processes and its clients. Nothing here does I/O.

pub mod activity;
pub mod agent;
pub mod audit;
pub mod auth;
pub mod automation;
pub mod budget;
pub mod bulk;
pub mod csv;
pub mod fleet;
pub mod json;
pub mod kind;
pub mod money;
pub mod operation;
pub mod plan;
pub mod problem;
pub mod recovery;
pub mod replica;
pub mod resource;
pub mod restore;
pub mod secret;
pub mod selector;
pub mod sign_in;
pub mod snapshot;
pub mod time;
pub mod usage;

/// Where the management API is mounted.
pub const API_ROOT: &str = "/control-plane/api/v1";

/// Where the agent registry is mounted.
pub const REGISTRY_ROOT: &str = "/agent-registry";
