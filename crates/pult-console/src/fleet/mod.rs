//! The pages of the fleet that go beyond lists and forms.

pub mod jobs;
pub mod machines;
mod mesh;

pub fn routes() -> crate::Routes {
    machines::routes().merge(jobs::routes()).merge(mesh::routes())
}
