//! Which blobs there are, and what keeps them. Their bytes lie in the blob store, and are durable before they are listed here.

use pult_api::time::Time;
use sqlx::AssertSqlSafe;

use crate::{Address, Reader, Result, Transaction, signed};

/// In a pin, the digest that stands for all.
pub const EVERY_BLOB: &str = "";

const ENDED_USES: &str = "SELECT DISTINCT holder FROM blob_uses u
    WHERE NOT EXISTS (SELECT 1 FROM resources r WHERE r.path = u.holder) LIMIT $1";
const UNNEEDED: &str = "SELECT digest, namespace FROM blobs b WHERE needed_at < $1
    AND NOT EXISTS (SELECT 1 FROM blob_uses u WHERE u.digest = b.digest AND u.namespace = b.namespace) LIMIT $2";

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

    /// The paths of holders that are gone, and still have uses.
    pub async fn former_blob_holders(&mut self, limit: usize) -> Result<Vec<String>> {
        Ok(sqlx::query_scalar(ENDED_USES).bind(signed(limit)).fetch_all(self.sql()).await?)
    }

    /// Digests and namespaces of blobs that nothing has used or uploaded since then.
    pub async fn blobs_unneeded_since(&mut self, since: Time, limit: usize) -> Result<Vec<(String, String)>> {
        Ok(sqlx::query_as(UNNEEDED).bind(since.millis()).bind(signed(limit)).fetch_all(self.sql()).await?)
    }

    pub async fn is_blob_pinned(&mut self, digest: &str) -> Result<bool> {
        let query = sqlx::query("SELECT 1 FROM blob_pins WHERE digest = $1 AND ends_at > $2 LIMIT 1");
        Ok(query.bind(digest).bind(Time::now().millis()).fetch_optional(self.sql()).await?.is_some())
    }

    /// The next file that may have no listing, and that no upload has pinned.
    pub async fn loose_blob_after(&mut self, digest: &str) -> Result<Option<String>> {
        let query = sqlx::query_scalar(
            "SELECT digest FROM loose_blobs l WHERE digest > $2
             AND NOT EXISTS (SELECT 1 FROM blob_pins p WHERE p.digest = l.digest AND p.ends_at > $1)
             ORDER BY digest LIMIT 1",
        );
        Ok(query.bind(Time::now().millis()).bind(digest).fetch_optional(self.sql()).await?)
    }

    /// Whether its file is being removed.
    pub async fn is_blob_doomed(&mut self, digest: &str) -> Result<bool> {
        let query = sqlx::query("SELECT 1 FROM loose_blobs WHERE digest = $1 AND is_doomed = 1");
        Ok(query.bind(digest).fetch_optional(self.sql()).await?.is_some())
    }
}

impl Transaction {
    pub async fn list_blob(&mut self, namespace: &str, digest: &str, size: u64) -> Result<()> {
        sqlx::query(
            "INSERT INTO blobs (digest, namespace, size, at, needed_at) VALUES ($1, $2, $3, $4, $4)
             ON CONFLICT (digest, namespace) DO UPDATE SET needed_at = $4 WHERE blobs.needed_at IS NOT NULL",
        )
        .bind(digest)
        .bind(namespace)
        .bind(signed(size))
        .bind(Time::now().millis())
        .execute(self.sql())
        .await?;
        self.forget_loose_blob(digest).await
    }

    /// Its file becomes loose.
    pub async fn unlist_blob(&mut self, namespace: &str, digest: &str) -> Result<()> {
        let query = sqlx::query("DELETE FROM blobs WHERE digest = $1 AND namespace = $2");
        query.bind(digest).bind(namespace).execute(self.sql()).await?;
        self.note_loose_blob(digest).await
    }

    pub async fn use_blob(&mut self, holder: &Address, namespace: &str, digest: &str) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO blob_uses (holder, digest, namespace) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        );
        query.bind(holder.path()).bind(digest).bind(namespace).execute(self.sql()).await?;
        Ok(())
    }

    pub async fn release_blobs(&mut self, holder: &Address) -> Result<()> {
        self.end_blob_uses(&holder.path()).await
    }

    /// `holder` is a path. What it used counts as needed until now.
    pub async fn end_blob_uses(&mut self, holder: &str) -> Result<()> {
        let query = sqlx::query(
            "UPDATE blobs SET needed_at = $2 WHERE needed_at IS NOT NULL
             AND (digest, namespace) IN (SELECT digest, namespace FROM blob_uses WHERE holder = $1)",
        );
        query.bind(holder).bind(Time::now().millis()).execute(self.sql()).await?;
        sqlx::query("DELETE FROM blob_uses WHERE holder = $1").bind(holder).execute(self.sql()).await?;
        Ok(())
    }

    /// Makes the pin, or prolongs it.
    pub async fn pin_blob(&mut self, id: &str, digest: &str, until: Time) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO blob_pins (id, digest, ends_at) VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET ends_at = $3",
        );
        query.bind(id).bind(digest).bind(until.millis()).execute(self.sql()).await?;
        Ok(())
    }

    /// False if the pin was gone already, and so has not held.
    pub async fn unpin_blob(&mut self, id: &str) -> Result<bool> {
        let query = sqlx::query("DELETE FROM blob_pins WHERE id = $1").bind(id);
        Ok(query.execute(self.sql()).await?.rows_affected() > 0)
    }

    pub async fn note_loose_blob(&mut self, digest: &str) -> Result<()> {
        let query =
            sqlx::query("INSERT INTO loose_blobs (digest, is_doomed) VALUES ($1, 0) ON CONFLICT DO NOTHING");
        query.bind(digest).execute(self.sql()).await?;
        Ok(())
    }

    /// Marks a loose file for removal, unless some namespace lists it. The pins that it had are gone afterwards.
    pub async fn doom_blob(&mut self, digest: &str) -> Result<bool> {
        let listed = "EXISTS (SELECT 1 FROM blobs WHERE digest = $1)";
        for statement in [
            format!("DELETE FROM loose_blobs WHERE digest = $1 AND {listed}"),
            "UPDATE loose_blobs SET is_doomed = 1 WHERE digest = $1".into(),
            "DELETE FROM blob_pins WHERE digest = $1".into(),
        ] {
            sqlx::query(AssertSqlSafe(statement)).bind(digest).execute(self.sql()).await?;
        }
        self.is_blob_doomed(digest).await
    }

    pub async fn forget_loose_blob(&mut self, digest: &str) -> Result<()> {
        sqlx::query("DELETE FROM loose_blobs WHERE digest = $1").bind(digest).execute(self.sql()).await?;
        Ok(())
    }

    pub async fn forget_ended_blob_pins(&mut self) -> Result<()> {
        let query = sqlx::query("DELETE FROM blob_pins WHERE ends_at <= $1");
        query.bind(Time::now().millis()).execute(self.sql()).await?;
        Ok(())
    }
}
