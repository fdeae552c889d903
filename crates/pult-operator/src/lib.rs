//! The Kubernetes operator and its custom resources.

mod backup;
pub mod frame;
mod jobs;
mod mesh_ingress;
mod observe;
mod platform;
mod resources;
mod restore;

use frame::Controller;
pub use resources::SpecOf;

/// One for each kind of custom resource.
pub fn controllers(spec_of: SpecOf) -> Vec<Box<dyn Controller>> {
    let own: [Box<dyn Controller>; 4] = [
        Box::new(platform::Platforms),
        Box::new(backup::Backups),
        Box::new(restore::Restores),
        Box::new(mesh_ingress::MeshIngress),
    ];
    own.into_iter().chain(resources::controllers(spec_of)).collect()
}
