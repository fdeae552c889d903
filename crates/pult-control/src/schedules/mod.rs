//! Commands that run by the clock, and pult's own periodic work.

mod calendar;
mod own;
mod run;
mod schedule;

pub use calendar::{UTC, next};
pub use own::{BULK_PREVIEWS, FORGETTING, Own, PRUNING_AUDIT, RETENTION, TASK_RETENTION, seed_chores};
pub use run::keep_running;
pub use schedule::Schedule;

pub use crate::http::Action;
