//! A task is the operation of a configure or of a job.

mod locks;
mod prune;
mod terminate;

pub use locks::{guard, guard_record, hold, holders, release};
pub use prune::keep;
pub use terminate::{endpoints, stop_work, terminate};

/// By an operation's type.
pub fn is_task(type_name: &str) -> bool {
    type_name == "job.create" || type_name.ends_with(".configure")
}
