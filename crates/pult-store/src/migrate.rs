//! Bringing the schema up to date. A released migration is never edited.

use pult_api::time::Time;

use crate::{Error, Result, Store, signed};

pub(crate) const SQLITE: &[&str] = &[include_str!("../migrations/sqlite/0001_core.sql")];

/// The write transaction is the lock: others wait for it, and then find nothing left to do.
pub(crate) async fn run(store: &Store, migrations: &[&'static str]) -> Result<()> {
    let mut tx = store.write().await?;
    sqlx::query(
        "CREATE TABLE IF NOT EXISTS migrations (number BIGINT PRIMARY KEY, applied_at BIGINT NOT NULL)",
    )
    .execute(tx.sql())
    .await?;
    let found: i64 =
        sqlx::query_scalar("SELECT COALESCE(MAX(number), 0) FROM migrations").fetch_one(tx.sql()).await?;
    let known = signed(migrations.len());
    if found > known {
        return Err(Error::TooNew { found, known });
    }
    for (number, &statements) in (1..).zip(migrations).filter(|&(number, _)| number > found) {
        sqlx::raw_sql(statements)
            .execute(tx.sql())
            .await
            .map_err(|cause| Error::Migration { number, cause })?;
        sqlx::query("INSERT INTO migrations (number, applied_at) VALUES ($1, $2)")
            .bind(number)
            .bind(Time::now().millis())
            .execute(tx.sql())
            .await?;
    }
    if found == 0 {
        tx.start_epoch().await?;
    }
    tx.commit().await
}
