//! Which blobs there are. Their bytes lie in the blob store, and are durable before they are listed here.

use pult_api::time::Time;

use crate::{Reader, Result, Transaction, signed};

impl Reader {
    /// None unless it was uploaded to this namespace.
    pub async fn blob_size(&mut self, namespace: &str, digest: &str) -> Result<Option<u64>> {
        let query = sqlx::query_scalar("SELECT size FROM blobs WHERE digest = $1 AND namespace = $2");
        let size: Option<i64> = query.bind(digest).bind(namespace).fetch_optional(self.sql()).await?;
        Ok(size.map(i64::unsigned_abs))
    }

    /// The digests of all namespaces, in order.
    pub async fn blobs_after(&mut self, digest: &str, limit: usize) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT DISTINCT digest FROM blobs WHERE digest > $1 ORDER BY digest LIMIT $2",
        );
        Ok(query.bind(digest).bind(signed(limit)).fetch_all(self.sql()).await?)
    }
}

impl Transaction {
    pub async fn list_blob(&mut self, namespace: &str, digest: &str, size: u64) -> Result<()> {
        sqlx::query(
            "INSERT INTO blobs (digest, namespace, size, at) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        )
        .bind(digest)
        .bind(namespace)
        .bind(signed(size))
        .bind(Time::now().millis())
        .execute(self.sql())
        .await?;
        Ok(())
    }
}
