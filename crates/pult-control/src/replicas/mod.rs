//! Replicas: what they have confirmed, and the calls by which they follow the snapshot.

mod confirm;
mod replica;
mod sync;
mod usage;

pub use confirm::{Demand, confirm, last_change, unconfirmed};
pub use replica::Replica;
