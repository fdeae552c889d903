//! One parent each: setting it, moving a subtree, and deleting one in an order that works.

mod cascade;
mod keeper;
mod order;
mod parents;
mod steps;
mod transfer;
mod tree;

pub use cascade::delete;
pub use keeper::{clear, keep};
pub use parents::{mark_as_made_by_run, parent_name, parse_parent, side_at, take_parent};
pub use pult_api::automation::tree::RUN_LABEL;
use pult_engine::Program;
pub use transfer::transfer;

use crate::http::Endpoint;
use crate::model::AnyKind;
use crate::plane::Plane;

pub fn endpoints(kind: &'static dyn AnyKind) -> Vec<Endpoint> {
    let about = kind.about();
    if about.is_singleton() { Vec::new() } else { vec![tree::endpoint(about), transfer::endpoint(about)] }
}

pub fn programs() -> Vec<Program<Plane>> {
    vec![steps::program(), transfer::program()]
}
