//! Runs operations as lists of idempotent steps, durably.
//!
//! An operation is a [`Journal`]: a state machine, stored whole after each transition. A command
//! [`enqueue`]s it in its own transaction, and a [`Worker`] runs the [`Program`] that it names.
//! With [`TemporalSettings`], Temporal decides which worker runs each step, and when.
//! The engine knows nothing about what a step does.

mod attempt;
mod faults;
mod journal;
mod program;
mod queue;
#[cfg(feature = "temporal")]
mod temporal;
mod temporal_settings;
#[cfg(test)]
mod tests;
mod worker;

pub use attempt::{Attempt, StepError, StepResult};
pub use faults::inject_fault;
pub use journal::{Journal, Request};
pub use program::{Program, Step};
pub use queue::{enqueue, load, parse, save, wait_for};
#[cfg(feature = "temporal")]
pub use temporal::{TemporalProbe, TemporalTrouble, task_queue};
pub use temporal_settings::{TemporalIdentity, TemporalSettings};
pub use worker::Worker;
