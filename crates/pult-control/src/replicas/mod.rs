//! Replicas: what they have confirmed, and the calls by which they follow the snapshot.

mod confirm;
mod health;
mod pods;
mod replica;
mod roster;
mod sync;

pub use confirm::{
    Demand, ReplicaConfirmation, confirm, confirm_entry, confirmations, is_withdrawn, last_change,
    unconfirmed,
};
pub use health::{ReplicaHealth, ReplicaState};
pub use pods::{forget_ended, sight_new};
pub use replica::INTERNAL_REPLICA_PREFIX;
pub use replica::Replica;
pub use roster::Roster;
pub use sync::CLOCK_MARGIN;
