//! Updates of relationships that an outside authorizer has yet to confirm, in commit order.
//!
//! An operation whose id is the topic of one is neither listed nor offered to a worker.

use pult_api::time::Time;

use crate::{Reader, Result, Transaction, Wake, signed};

impl Reader {
    /// The oldest ones, each with its number.
    pub async fn relationship_updates(&mut self, limit: usize) -> Result<Vec<(i64, String)>> {
        let query =
            sqlx::query_as("SELECT sequence, document FROM relationship_outbox ORDER BY sequence LIMIT $1");
        Ok(query.bind(signed(limit)).fetch_all(self.sql()).await?)
    }

    pub async fn has_relationship_updates(&mut self, topic: &str) -> Result<bool> {
        let query =
            sqlx::query_scalar::<_, i64>("SELECT sequence FROM relationship_outbox WHERE topic = $1 LIMIT 1");
        Ok(query.bind(topic).fetch_optional(self.sql()).await?.is_some())
    }

    /// How many wait, and since when.
    pub async fn relationship_backlog(&mut self) -> Result<(u64, Time)> {
        let query = sqlx::query_as("SELECT COUNT(*), COALESCE(MIN(at), $1) FROM relationship_outbox");
        let (count, oldest): (i64, i64) = query.bind(Time::now().millis()).fetch_one(self.sql()).await?;
        Ok((count.unsigned_abs(), Time::from_millis(oldest)))
    }

    /// The id and the requester of each operation that has not ended.
    pub async fn open_requesters(&mut self) -> Result<Vec<(String, String)>> {
        Ok(sqlx::query_as("SELECT id, requester FROM operations WHERE ended = 0")
            .fetch_all(self.sql())
            .await?)
    }
}

impl Transaction {
    /// Numbers start at 1, and again once the outbox has been emptied.
    pub async fn queue_relationship_update(&mut self, topic: &str, document: &str) -> Result<()> {
        sqlx::query(
            "INSERT INTO relationship_outbox (sequence, at, topic, document)
             VALUES ((SELECT COALESCE(MAX(sequence), 0) + 1 FROM relationship_outbox), $1, $2, $3)",
        )
        .bind(Time::now().millis())
        .bind(topic)
        .bind(document)
        .execute(self.sql())
        .await?;
        self.wake(Wake::Relationships);
        Ok(())
    }

    pub async fn forget_relationship_updates(&mut self, up_to: i64) -> Result<()> {
        sqlx::query("DELETE FROM relationship_outbox WHERE sequence <= $1")
            .bind(up_to)
            .execute(self.sql())
            .await?;
        self.wake(Wake::Relationships);
        self.wake(Wake::Queue);
        Ok(())
    }
}
