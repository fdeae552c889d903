//! The daemon on a managed machine, and the links by which it reaches the control plane.

mod daemon;
pub mod facts;
pub mod files;
pub mod frames;
mod ledger;
pub mod link;
pub mod mesh;
mod output;
pub mod run;
mod session;
mod simulation;
mod units;
mod work;

pub use daemon::Daemon;
pub use simulation::simulate;
pub use work::Work;
