//! The recent changes of resources, which watches follow.

use pult_api::time::Time;
use serde::{Deserialize, Serialize};

use crate::{Address, Filter, Reader, Record, Result, Transaction, Wake, signed};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordChange {
    pub before: Option<Record>,
    pub after: Option<Record>,
}

impl Reader {
    /// The numbers of the oldest change that is still kept and of the newest, or zeros.
    pub async fn change_range(&mut self) -> Result<(i64, i64)> {
        let query = "SELECT COALESCE((SELECT MIN(sequence) FROM changes), 0), COALESCE((SELECT MAX(sequence) FROM changes), 0)";
        Ok(sqlx::query_as(query).fetch_one(self.sql()).await?)
    }

    /// A resource as it was before its latest change, while that is kept: for one that is gone.
    pub async fn last_seen(&mut self, address: &Address) -> Result<Option<Record>> {
        let query =
            sqlx::query_scalar("SELECT document FROM changes WHERE path = $1 ORDER BY sequence DESC LIMIT 1");
        let document: Option<String> = query.bind(address.path()).fetch_optional(self.sql()).await?;
        Ok(document
            .as_deref()
            .map(pult_api::json::read::<RecordChange>)
            .transpose()?
            .and_then(|change| change.before))
    }

    /// Numbered changes in the filter's collection and namespace, oldest first.
    pub async fn changes(
        &mut self,
        filter: &Filter,
        after: i64,
        limit: usize,
    ) -> Result<Vec<(i64, RecordChange)>> {
        let (low, high) = filter.bounds();
        let rows: Vec<(i64, String)> = sqlx::query_as(
            "SELECT sequence, document FROM changes WHERE sequence > $1 AND path > $2 AND path < $3 ORDER BY sequence LIMIT $4",
        )
        .bind(after)
        .bind(low)
        .bind(high)
        .bind(signed(limit))
        .fetch_all(self.sql())
        .await?;
        rows.into_iter()
            .map(|(sequence, document)| Ok((sequence, pult_api::json::read(&document)?)))
            .collect()
    }
}

impl Transaction {
    pub(crate) async fn log_change(
        &mut self,
        before: Option<Record>,
        after: Option<&Record>,
        address: &Address,
    ) -> Result<i64> {
        let change = RecordChange { before, after: after.cloned() };
        self.wake(Wake::Collection(address.collection.clone()));
        // A counter of PostgreSQL's would leave gaps, which a watch takes for changes that are gone.
        Ok(sqlx::query_scalar(
            "INSERT INTO changes (sequence, at, path, document)
             VALUES (COALESCE((SELECT MAX(sequence) FROM changes), 0) + 1, $1, $2, $3) RETURNING sequence",
        )
        .bind(Time::now().millis())
        .bind(address.path())
        .bind(serde_json::to_string(&change)?)
        .fetch_one(self.sql())
        .await?)
    }

    /// Drops up to `limit` of the oldest changes, and says whether there were any. The newest stays: that one
    /// says where the sequence stands.
    pub async fn forget_changes_before(&mut self, time: Time, limit: usize) -> Result<bool> {
        let (oldest, newest) = self.change_range().await?;
        let query = sqlx::query(
            "DELETE FROM changes WHERE sequence < COALESCE(
                 (SELECT sequence FROM changes WHERE sequence < $2 AND at >= $1 ORDER BY sequence LIMIT 1), $2)",
        );
        let query = query.bind(time.millis()).bind(newest.min(oldest + signed(limit)));
        Ok(query.execute(self.sql()).await?.rows_affected() > 0)
    }
}
