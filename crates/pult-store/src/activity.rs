//! Single requests, in chunks.

use pult_api::activity::Chunk;
use pult_api::time::Time;
use sqlx::AssertSqlSafe;

use crate::{Reader, Result, Transaction, signed};

/// Chunks of fewer requests are joined, so that a quiet minute takes one row and not one for each flush.
const SMALL_CHUNK: u32 = 256;

/// A chunk without its entries.
pub struct ChunkHead {
    pub sequence: i64,
    pub namespace: String,
    pub last: Time,
    pub summary: Vec<u8>,
}

impl Reader {
    /// The chunks that may hold arrivals from `earliest` to `latest`, by falling last arrival.
    pub async fn activity_heads(
        &mut self,
        namespace: Option<&str>,
        (earliest, latest): (Time, Time),
        after: Option<&ChunkHead>,
        limit: usize,
    ) -> Result<Vec<ChunkHead>> {
        let end_of_minute = latest.start_of_minute().millis() + 60_000;
        let (last, sequence) = after.map_or((end_of_minute, 0), |head| (head.last.millis(), head.sequence));
        let sql = format!(
            "SELECT sequence, namespace, last_at, summary FROM activity
             WHERE last_at >= $1 AND first_at <= $2 AND last_at <= $3 AND (last_at < $3 OR sequence < $4) {}
             ORDER BY last_at DESC, sequence DESC LIMIT $5",
            if namespace.is_some() { "AND namespace = $6" } else { "" }
        );
        let numbers = [earliest.millis(), latest.millis(), last, sequence, signed(limit)];
        let query = numbers.into_iter().fold(sqlx::query_as(AssertSqlSafe(sql)), |query, it| query.bind(it));
        let rows =
            namespace.into_iter().fold(query, |query, it| query.bind(it)).fetch_all(self.sql()).await?;
        let head = |(sequence, namespace, last, summary)| ChunkHead {
            sequence,
            namespace,
            last: Time::from_millis(last),
            summary,
        };
        Ok(rows.into_iter().map(head).collect())
    }

    pub async fn activity_entries(&mut self, head: &ChunkHead) -> Result<Vec<u8>> {
        let query = sqlx::query_scalar("SELECT entries FROM activity WHERE sequence = $1");
        Ok(query.bind(head.sequence).fetch_one(self.sql()).await?)
    }
}

impl Transaction {
    pub async fn add_activity(&mut self, chunk: Chunk) -> Result<()> {
        let chunk = if chunk.requests < SMALL_CHUNK { self.join_activity(chunk).await? } else { chunk };
        sqlx::query("INSERT INTO activity (namespace, first_at, last_at, requests, summary, entries) VALUES ($1, $2, $3, $4, $5, $6)")
            .bind(chunk.namespace)
            .bind(chunk.first.millis())
            .bind(chunk.last.millis())
            .bind(signed(chunk.requests))
            .bind(chunk.summary)
            .bind(chunk.entries)
            .execute(self.sql())
            .await?;
        Ok(())
    }

    /// Takes a small chunk of the same minute out of the table, and gives both as one.
    async fn join_activity(&mut self, chunk: Chunk) -> Result<Chunk> {
        let query = sqlx::query_as(
            "SELECT sequence, summary, entries FROM activity
             WHERE namespace = $1 AND last_at >= $2 AND last_at < $2 + 60000 AND requests < $3 ORDER BY last_at DESC LIMIT 1",
        );
        let query = query
            .bind(&chunk.namespace)
            .bind(chunk.last.start_of_minute().millis())
            .bind(signed(SMALL_CHUNK));
        let found: Option<(i64, Vec<u8>, Vec<u8>)> = query.fetch_optional(self.sql()).await?;
        let Some((sequence, summary, entries)) = found else { return Ok(chunk) };
        let stored = Chunk { namespace: chunk.namespace.clone(), summary, entries, ..chunk };
        let Ok(joined) = stored.join(&chunk) else { return Ok(chunk) };
        sqlx::query("DELETE FROM activity WHERE sequence = $1").bind(sequence).execute(self.sql()).await?;
        Ok(joined)
    }

    /// Removes up to `limit` chunks, and says whether there were any.
    pub async fn forget_activity_before(&mut self, time: Time, limit: usize) -> Result<bool> {
        let query = sqlx::query(
            "DELETE FROM activity WHERE sequence IN (SELECT sequence FROM activity WHERE last_at < $1 ORDER BY last_at LIMIT $2)",
        );
        Ok(query.bind(time.millis()).bind(signed(limit)).execute(self.sql()).await?.rows_affected() > 0)
    }
}
