//! What is particular to SQLite.

use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::any::AnyPoolOptions;

use crate::lane::{Lane, Lanes};
use crate::{Result, Store, Transaction};

pub(crate) const HAS_MIGRATIONS: &str = "SELECT COUNT(*) FROM sqlite_schema WHERE name = 'migrations'";

pub(crate) async fn connect(file: &Path) -> Result<Lanes> {
    let name = percent_encode(file.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    let url = format!("sqlite:{name}?mode=rwc");
    // One connection, so that writers queue for it in order and not in SQLite's busy loop.
    let writer = Lane::new(pool(1).connect(&url).await?, "BEGIN IMMEDIATE");
    Ok(Lanes {
        readers: Lane::new(pool(4).connect_lazy(&url)?, "BEGIN"),
        long_readers: Lane::new(pool(2).connect_lazy(&url)?, "BEGIN"),
        long_writer: writer.clone(),
        writer,
    })
}

fn pool(connections: u32) -> AnyPoolOptions {
    AnyPoolOptions::new()
        .max_connections(connections)
        .test_before_acquire(false)
        .idle_timeout(None)
        .max_lifetime(None)
        .after_connect(|connection, _| {
            let pragmas = "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL";
            Box::pin(async move { sqlx::raw_sql(pragmas).execute(connection).await.map(drop) })
        })
}

impl Store {
    /// Empties SQLite's write-ahead log, which holds earlier versions of pages. False if others kept it busy.
    pub async fn forget_old_pages(&self) -> Result<bool> {
        if self.is_shared() {
            return Ok(true);
        }
        let mut connection = self.lanes.writer.pool.acquire().await?;
        // Every other writer waits for as long as this does.
        sqlx::raw_sql("PRAGMA busy_timeout = 250").execute(&mut *connection).await?;
        let busy =
            sqlx::query_scalar::<_, i64>("PRAGMA wal_checkpoint(TRUNCATE)").fetch_one(&mut *connection).await;
        sqlx::raw_sql("PRAGMA busy_timeout = 30000").execute(&mut *connection).await?;
        Ok(busy? == 0)
    }
}

impl Transaction {
    /// Makes this connection overwrite what it deletes, where SQLite would only mark it as free.
    pub(crate) async fn shred_deletions(&mut self, is_on: bool) -> Result<()> {
        if self.is_postgres() {
            return Ok(());
        }
        let pragma = if is_on { "PRAGMA secure_delete = ON" } else { "PRAGMA secure_delete = OFF" };
        Ok(sqlx::raw_sql(pragma).execute(self.sql()).await.map(drop)?)
    }
}
