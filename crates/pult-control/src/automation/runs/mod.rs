//! Pipelines, their stands, and their runs.
//!
//! The leader of a run is a client. It asks for one step at a time, and each step is stored in the
//! transaction that acts on it, so a leader that starts again learns from the history what was done.

mod activity;
mod ending;
mod guard;
mod history;
mod keeper;
mod lease;
mod logs;
mod pipeline;
mod readiness;
mod run;
mod steps;
mod tries;
mod work;

pub use ending::end;
pub use guard::guard;
pub use keeper::keep;
pub use lease::{appoint, caller};
pub use logs::say;
pub use pipeline::{Pipeline, Stand};
use pult_api::automation::run::MOST_VALUE_BYTES;
pub use run::{Run, open_runs, steps_taken};
use serde_json::Value;

use crate::error::Findings;

fn validate_value(value: &Value, field: &str, findings: &mut Findings) {
    let fits = value.to_string().len() <= MOST_VALUE_BYTES;
    findings.require(fits, field, "must be at most 256 KiB as JSON; make an artifact of anything larger");
}

/// The start of a text, in at most this many bytes.
fn start_of(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// An error as a record or a step keeps it.
fn brief(error: &str) -> String {
    start_of(error, 4 << 10).replace('\0', "\u{fffd}")
}
