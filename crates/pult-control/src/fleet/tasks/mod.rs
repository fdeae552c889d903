//! A task is the operation of a configure or of a job.

mod locks;
mod prune;
mod terminate;

pub use locks::{guard, guard_record, hold, holders, release};
pub use prune::keep;
pub use terminate::{endpoints, stop_work, terminate};
