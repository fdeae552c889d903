//! Bringing the schema up to date. A released migration is never edited.

use pult_api::time::Time;

use crate::{Error, Result, Store, signed};

#[derive(Clone, Copy)]
pub(crate) struct Migration {
    pub statements: &'static str,
    /// A version that knows the migrations up to this one can still run on the result.
    pub readable_from: i64,
}

pub(crate) const SQLITE: &[Migration] = &[
    Migration { statements: include_str!("../migrations/sqlite/0001_core.sql"), readable_from: 1 },
    // An earlier version would store keys without their audience, and offboarding would miss them.
    Migration { statements: include_str!("../migrations/sqlite/0002_permissions.sql"), readable_from: 2 },
    // An earlier version would write audit entries outside the chain.
    Migration { statements: include_str!("../migrations/sqlite/0003_audit.sql"), readable_from: 3 },
    Migration { statements: include_str!("../migrations/sqlite/0004_usage.sql"), readable_from: 4 },
];

/// The write transaction is the lock: others wait for it, and then find nothing left to do.
pub(crate) async fn run(store: &Store, migrations: &[Migration]) -> Result<()> {
    let mut tx = store.write().await?;
    sqlx::query(
        "CREATE TABLE IF NOT EXISTS migrations (number BIGINT PRIMARY KEY, readable_from BIGINT NOT NULL, applied_at BIGINT NOT NULL)",
    )
    .execute(tx.sql())
    .await?;
    let (found, readable_from): (i64, i64) =
        sqlx::query_as("SELECT COALESCE(MAX(number), 0), COALESCE(MAX(readable_from), 0) FROM migrations")
            .fetch_one(tx.sql())
            .await?;
    let known = signed(migrations.len());
    if readable_from > known {
        return Err(Error::TooNew { found, known });
    }
    for (number, migration) in (1..).zip(migrations).filter(|&(number, _)| number > found) {
        sqlx::raw_sql(migration.statements)
            .execute(tx.sql())
            .await
            .map_err(|cause| Error::Migration { number, cause })?;
        sqlx::query("INSERT INTO migrations (number, readable_from, applied_at) VALUES ($1, $2, $3)")
            .bind(number)
            .bind(migration.readable_from)
            .bind(Time::now().millis())
            .execute(tx.sql())
            .await?;
    }
    if found == 0 {
        tx.start_epoch().await?;
    }
    tx.commit().await
}
