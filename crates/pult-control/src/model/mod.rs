//! The one resource model: what a kind states, and everything that follows from it.

pub mod admission;
pub mod commands;
pub mod document;
mod erased;
mod kind;
pub mod programs;
mod records;
pub mod search;
pub mod view;
pub mod write_only;
mod writer;

pub use erased::{AnyKind, Schemas, erase, kind_of};
pub use kind::{
    About, Claim, Creation, Enforced, Kind, Nothing, Reference, Rights, SINGLETON_ID, Scope, Typed,
};
pub use records::{all, blank, entry_id, fetch, find, matching, put, save, typed, untyped};
pub use writer::{Started, Writer};
