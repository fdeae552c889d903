//! pult's SQL. It knows the shape that all resources share, and nothing about any kind.
//!
//! Write transactions run one at a time, so every sequence here follows commit order.

mod activity;
mod address;
mod audit;
pub mod blobs;
mod changes;
mod connection;
mod database;
mod deletions;
mod dump;
mod epochs;
mod error;
pub mod events;
mod facts;
pub mod history;
mod idempotency;
mod lane;
mod links;
mod load;
#[cfg(test)]
mod load_tests;
mod locks;
mod migrate;
mod old_operations;
mod operations;
mod peers;
mod postgres;
mod relationship_outbox;
mod relocate;
mod resources;
mod search;
mod settings;
mod snapshot;
mod sqlite;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod units;
mod usage;
mod wake;

pub use activity::ChunkHead;
pub use address::Address;
pub use audit::{AuditFilter, AuditRow};
pub use changes::RecordChange;
pub use connection::{Reader, Store, Transaction};
pub use database::{Database, PostgresUrl};
pub use deletions::Deletion;
pub use dump::{Batches, Cell, Column, Holds, Row, Table};
pub use epochs::Restored;
pub use error::{Error, Result};
pub use idempotency::Remembered;
pub use links::Link;
pub use load::Load;
pub use locks::Lock;
pub use migrate::{KNOWN_SCHEMA, Schema};
pub use operations::{Lease, NewOperation, OperationFilter, OperationRow};
pub use postgres::PostgresFacts;
pub use relocate::Move;
pub use resources::{Filter, Index, Record};
pub use search::Found;
pub use snapshot::SnapshotRow;
pub use units::{UnitRow, UnitStatus};
pub use usage::{Span, UsageQuery, UsageSlot};
pub use wake::{Subscription, Wake};

/// SQL has no unsigned integers. Nothing that pult counts comes near the limit.
fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
