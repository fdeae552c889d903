//! Usage: taking it in, adding it up, holding it against budgets, and reporting it.

pub mod budgets;
mod fold;
mod holder;
pub mod parameters;
mod routes;

pub use fold::{fold, keep_folding};
pub use holder::holder_of;
pub use routes::endpoints;
