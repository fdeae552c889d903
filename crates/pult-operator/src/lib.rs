//! The Kubernetes operator and its custom resources.

mod backup;
pub mod frame;
mod jobs;
mod observe;
mod platform;
mod restore;

use frame::Controller;

/// One for each kind of custom resource.
pub fn controllers() -> Vec<Box<dyn Controller>> {
    vec![Box::new(platform::Platforms), Box::new(backup::Backups), Box::new(restore::Restores)]
}
