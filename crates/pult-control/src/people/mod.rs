//! What people do for themselves, and how they leave.

mod issuance;
mod me;
mod offboarding;
mod own_keys;
mod session;

pub use issuance::IssuancePolicy;
pub use offboarding::Offboarding;
pub use session::PendingSignIn;

use crate::http::Endpoint;

pub fn endpoints() -> Vec<Endpoint> {
    me::endpoints()
        .into_iter()
        .chain(own_keys::endpoints())
        .chain([crate::activity::own_endpoint()])
        .collect()
}
