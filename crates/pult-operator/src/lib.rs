//! The Kubernetes operator and its custom resources.

pub mod frame;

use frame::Controller;

/// One for each kind of custom resource.
pub fn controllers() -> Vec<Box<dyn Controller>> {
    Vec::new()
}
