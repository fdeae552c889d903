//! The content hub: artifacts name blobs, and a blob that nothing uses is collected.

mod artifact;
mod collector;
pub mod pins;
pub mod uses;

pub use artifact::Artifact;
pub use collector::keep;
