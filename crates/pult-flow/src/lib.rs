//! Langflow flows: reading, validating, running, and serving one over A2A.
//!
//! A flow is data. [`Flow::from_json`] does no I/O and compiles the document into steps that this
//! crate implements itself; the Python in a node is only ever hashed. A [`Flow`] that exists is
//! valid, so running one can fail only on its model, a limit or the clock.

mod attachment;
mod call;
mod catalog;
mod components;
mod document;
mod fields;
mod finding;
mod flow;
mod gateway;
mod graph;
mod memory;
mod outline;
mod outside;
mod payload;
mod python;
mod run;
mod screen;
mod scrub;
mod services;
mod template;
mod tool;
pub mod workload;

#[cfg(test)]
mod testing;

pub use finding::{Finding, FindingKind};
pub use flow::{Engine, Flow, ModelUse, VariableUse};
pub use outline::{Outline, OutlineEdge, OutlineNode};
pub use outside::{Opening, Reach, check_host_pattern, destination, openings, reach};
pub use services::Secrets;

/// A small flow that answers with the default model.
pub const EXAMPLE: &str = include_str!("../../../examples/flows/assistant.json");
