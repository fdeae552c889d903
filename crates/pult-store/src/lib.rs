//! pult's SQL. It knows the shape that all resources share, and nothing about any kind.
//!
//! Write transactions run one at a time, so every sequence here follows commit order.

mod activity;
mod address;
mod audit;
mod changes;
mod connection;
mod idempotency;
mod migrate;
mod old_operations;
mod operations;
mod resources;
mod search;
mod settings;
mod snapshot;
#[cfg(test)]
mod tests;
mod usage;
mod wake;

pub use activity::ChunkHead;
pub use address::Address;
pub use audit::{AuditFilter, AuditRow};
pub use changes::RecordChange;
pub use connection::{Reader, Schema, Store, Transaction};
pub use idempotency::Remembered;
pub use operations::{NewOperation, OperationFilter, OperationRow};
pub use resources::{Filter, Index, Record};
pub use search::Found;
pub use snapshot::SnapshotRow;
pub use usage::{Span, UsageQuery, UsageSlot};
pub use wake::{Subscription, Wake};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database failed: {0}")]
    Database(#[from] sqlx::Error),
    #[error("the database holds a record that this version cannot read: {0}")]
    Unreadable(#[from] serde_json::Error),
    #[error(
        "the data was written by a newer pult (schema {found}, this one knows {known}); run that version"
    )]
    TooNew { found: i64, known: i64 },
    #[error("makes more than {0} groups; name fewer, add a filter, or shorten the range")]
    TooManyGroups(usize),
    #[error("migration {number} failed, and the database is unchanged: {cause}")]
    Migration { number: i64, cause: sqlx::Error },
}

pub type Result<T> = std::result::Result<T, Error>;

/// SQL has no unsigned integers. Nothing that pult counts comes near the limit.
fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
