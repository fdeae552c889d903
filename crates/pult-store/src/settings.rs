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
