//! Configuration from the model: rules are rendered for machines, and their nodes put the files in place.

mod halt;
mod preview;
mod render;
mod results;
mod rollout;
mod routes;
mod rule;
mod state;

pub use preview::keep;
pub use rollout::{Options, programs, start};
pub use routes::{endpoints, machine_endpoints};
pub use rule::ConfigRule;
pub use state::{note_drift, note_late_outcome};

/// The first few names, for a message.
fn some_of(names: &[&str]) -> String {
    const NAMED: usize = 5;
    match names.split_at_checked(NAMED) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
