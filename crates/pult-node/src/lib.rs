//! The daemon on a managed machine, and the links by which it reaches the control plane.

mod activity;
mod blobs;
mod daemon;
pub mod facts;
pub mod files;
pub mod frames;
mod ledger;
pub mod link;
mod mask;
pub mod mesh;
mod output;
mod process;
pub mod run;
mod session;
mod simulation;
mod units;
mod work;

/// For the fuzzer.
#[doc(hidden)]
pub mod parsers {
    pub use crate::link::frame::{receive, send};
    pub use crate::mesh::circuit::Signal;
}

pub use daemon::Daemon;
pub use simulation::simulate;
pub use work::Work;
