//! The command line, run as users run it.

mod agents;
mod apply;
mod describe;
mod export;
mod get;
mod import;
mod keys;
mod lossy;
mod people;
mod settings;
pub mod shell;
