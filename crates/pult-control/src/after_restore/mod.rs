//! What follows a restore. The backup lacks the latest withdrawals, and does not know the replicas
//! as they are. So replicas report before they take the new epoch, and an admin confirms their list.

mod list;
mod reception;
mod report;
#[cfg(test)]
mod tests;
mod withdraw;

pub use list::{UNCONFIRMED, misses, status, unconfirmed_since};
pub use reception::{Return, receive};

use crate::http::Endpoint;

pub fn endpoints() -> Vec<Endpoint> {
    list::endpoints().into_iter().chain(report::endpoints()).collect()
}
