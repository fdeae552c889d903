//! Objects and Helm releases in a Kubernetes cluster.
//!
//! An object is JSON, since charts and profiles bring kinds that no build can know.

#[cfg_attr(not(feature = "kubernetes"), path = "no_cluster.rs")]
mod cluster;
pub mod drift;
mod error;
pub mod helm;
mod object;

use std::path::PathBuf;

pub use cluster::Cluster;
pub use error::Error;
pub use object::{Change, Collection, Id, Resource, Write, condition, condition_in, is_dns_label};

/// The field manager of all that pult applies.
pub const MANAGER: &str = "pult";
/// Names the installation that an object belongs to.
pub const INSTANCE_LABEL: &str = "pult.dev/instance";

/// pult touches only a cluster that its settings name, so nothing is inferred from the environment.
#[derive(Clone, Debug)]
pub enum Access {
    InCluster,
    Kubeconfig { file: PathBuf, context: Option<String> },
}
