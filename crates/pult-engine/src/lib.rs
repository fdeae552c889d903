//! Runs operations as lists of idempotent steps, durably.
//!
//! An operation is a [`Journal`]: a state machine, stored whole after each transition. A command
//! [`enqueue`]s it in its own transaction, and a [`Worker`] runs the [`Program`] that it names.
//! The engine knows nothing about what a step does.

mod attempt;
mod faults;
mod journal;
mod program;
mod queue;
#[cfg(test)]
mod tests;
mod worker;

pub use attempt::{Attempt, StepError, StepResult};
pub use faults::inject_fault;
pub use journal::{Journal, Request};
pub use program::{Program, Step};
pub use queue::{enqueue, load, parse, save, wait_for};
pub use worker::Worker;
