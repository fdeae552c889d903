//! What a record says about its deletion, and the queries that drive a cascade.

use pult_api::resource::{Phase, wire_name};
use pult_api::time::Time;
use serde::{Deserialize, Serialize};

use crate::resources::records;
use crate::{Address, Reader, Record, Result, signed};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Deletion {
    /// From then on the server deletes it by itself.
    pub at: Option<Time>,
    /// When the server tries again, after a failure.
    pub retry_at: Option<Time>,
    /// Why the last try failed.
    pub error: Option<String>,
    /// What is deleted along with it, and must stay until it has gone.
    pub holds: Vec<Address>,
}

impl Deletion {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl<Spec, State, Private> Record<Spec, State, Private> {
    /// What clients see and filter by. A deletion that was refused leaves `phase` alone, so that the
    /// resource goes on working for those who use it.
    pub fn shown_phase(&self) -> Phase {
        if self.deletion.error.is_some() { Phase::DeleteFailed } else { self.phase }
    }

    pub fn next_deletion(&self) -> Option<Time> {
        self.deletion.retry_at.or(self.deletion.at).filter(|_| self.phase != Phase::Deleting)
    }
}

pub(crate) fn hold_term(target: &Address) -> String {
    format!("holds:{}", target.path())
}

impl Reader {
    /// One of those that must go before `address`: a child, or a record that holds it.
    pub async fn predecessor(&mut self, address: &Address, phase: Option<Phase>) -> Result<Option<Record>> {
        let query = sqlx::query_scalar(
            "SELECT document FROM resources WHERE parent = $1 AND $3 IN ('', phase)
             UNION ALL SELECT r.document FROM terms t JOIN resources r ON r.path = t.path
             WHERE t.term = $2 AND $3 IN ('', r.phase) LIMIT 1",
        );
        let phase = phase.as_ref().map(wire_name).unwrap_or_default();
        let query = query.bind(address.path()).bind(hold_term(address)).bind(phase);
        Ok(records(&query.fetch_all(self.sql()).await?)?.pop())
    }

    pub async fn due_for_deletion(&mut self, now: Time, limit: usize) -> Result<Vec<Record>> {
        let query = sqlx::query_scalar(
            "SELECT document FROM resources WHERE delete_at <= $1 ORDER BY delete_at, path LIMIT $2",
        );
        records(&query.bind(now.millis()).bind(signed(limit)).fetch_all(self.sql()).await?)
    }

    /// Records that are being deleted, and whose operations have all ended.
    pub async fn abandoned_deletions(&mut self, limit: usize) -> Result<Vec<Record>> {
        let query = sqlx::query_scalar(
            "SELECT document FROM resources r WHERE phase = 'deleting'
             AND NOT EXISTS (SELECT 1 FROM operations WHERE resource = r.path AND ended = 0) LIMIT $1",
        );
        records(&query.bind(signed(limit)).fetch_all(self.sql()).await?)
    }
}
