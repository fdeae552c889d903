//! The few values that an installation keeps about itself.

use crate::{Reader, Result, Transaction};

impl Reader {
    pub async fn setting(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(sqlx::query_scalar("SELECT value FROM settings WHERE name = $1")
            .bind(name)
            .fetch_optional(self.sql())
            .await?)
    }
}

impl Transaction {
    /// Writes the table afresh without `removed`, so that no copy of an old value stays in its pages.
    pub async fn shred_settings(&mut self, removed: &[&str]) -> Result<()> {
        let rows: Vec<(String, Vec<u8>)> =
            sqlx::query_as("SELECT name, value FROM settings").fetch_all(self.sql()).await?;
        self.shred_deletions(true).await?;
        sqlx::query("DELETE FROM settings").execute(self.sql()).await?;
        self.shred_deletions(false).await?;
        for (name, value) in rows.iter().filter(|(name, _)| !removed.contains(&name.as_str())) {
            self.put_setting(name, value).await?;
        }
        Ok(())
    }

    pub async fn put_setting(&mut self, name: &str, value: &[u8]) -> Result<()> {
        sqlx::query(
            "INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2",
        )
        .bind(name)
        .bind(value)
        .execute(self.sql())
        .await?;
        Ok(())
    }
}
