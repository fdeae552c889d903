//! Opening the database, and its transactions.

use std::ops::{Deref, DerefMut};
use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::any::AnyPoolOptions;
use sqlx::{Any, AnyConnection, AnyPool};
use tokio::sync::broadcast;

use crate::{Result, Subscription, Wake, migrate};

const READERS: u32 = 4;
const REPORTERS: u32 = 2;

#[derive(Clone)]
pub struct Store {
    readers: AnyPool,
    reporters: AnyPool,
    /// One connection, so that writers queue here in order and not in SQLite's busy loop.
    writer: AnyPool,
    wakes: broadcast::Sender<Wake>,
}

/// Whether the database has had this version's migrations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schema {
    Empty,
    Behind,
    Current,
}

/// A consistent view. It holds a connection, so drop it before waiting for anything.
pub struct Reader(sqlx::Transaction<'static, Any>);

/// The one write transaction. Dropping it rolls it back.
pub struct Transaction {
    reader: Reader,
    pending: Vec<Wake>,
    wakes: broadcast::Sender<Wake>,
}

impl Store {
    /// Opens or creates the SQLite database, and migrates it.
    pub async fn open_sqlite(file: &Path) -> Result<Self> {
        let store = Self::connect_sqlite(file).await?;
        store.migrate().await?;
        Ok(store)
    }

    /// Opens or creates the SQLite database, and leaves its schema as it is.
    pub async fn connect_sqlite(file: &Path) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let name = percent_encode(file.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
        let url = format!("sqlite:{name}?mode=rwc");
        Ok(Self {
            writer: pool(1).connect(&url).await?,
            readers: pool(READERS).connect_lazy(&url)?,
            reporters: pool(REPORTERS).connect_lazy(&url)?,
            wakes: broadcast::Sender::new(1024),
        })
    }

    pub async fn migrate(&self) -> Result<()> {
        migrate::run(self, migrate::SQLITE).await
    }

    pub async fn schema(&self) -> Result<Schema> {
        let mut reader = self.read().await?;
        let tables: i64 = sqlx::query_scalar("SELECT COUNT(*) FROM sqlite_schema WHERE name = 'migrations'")
            .fetch_one(reader.sql())
            .await?;
        if tables == 0 {
            return Ok(Schema::Empty);
        }
        let found: i64 = sqlx::query_scalar("SELECT COALESCE(MAX(number), 0) FROM migrations")
            .fetch_one(reader.sql())
            .await?;
        Ok(if found < crate::signed(migrate::SQLITE.len()) { Schema::Behind } else { Schema::Current })
    }

    /// Empties the write-ahead log, which holds earlier versions of pages. False if others kept it busy.
    pub async fn forget_old_pages(&self) -> Result<bool> {
        let mut connection = self.writer.acquire().await?;
        // Every other writer waits for as long as this does.
        sqlx::raw_sql("PRAGMA busy_timeout = 250").execute(&mut *connection).await?;
        let busy =
            sqlx::query_scalar::<_, i64>("PRAGMA wal_checkpoint(TRUNCATE)").fetch_one(&mut *connection).await;
        sqlx::raw_sql("PRAGMA busy_timeout = 30000").execute(&mut *connection).await?;
        Ok(busy? == 0)
    }

    pub async fn read(&self) -> Result<Reader> {
        Ok(Reader(self.readers.begin().await?))
    }

    /// For reading that may take long. It waits for others of its kind, and never holds up a sign-in or a replica.
    pub async fn read_at_length(&self) -> Result<Reader> {
        Ok(Reader(self.reporters.begin().await?))
    }

    pub async fn write(&self) -> Result<Transaction> {
        let reader = Reader(self.writer.begin_with("BEGIN IMMEDIATE").await?);
        Ok(Transaction { reader, pending: Vec::new(), wakes: self.wakes.clone() })
    }

    pub fn subscribe(&self) -> Subscription {
        Subscription(self.wakes.subscribe())
    }

    pub async fn close(&self) {
        self.readers.close().await;
        self.reporters.close().await;
        self.writer.close().await;
    }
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

impl Reader {
    pub(crate) fn sql(&mut self) -> &mut AnyConnection {
        &mut self.0
    }
}

impl Transaction {
    /// Makes this connection overwrite what it deletes, where SQLite would only mark it as free.
    pub(crate) async fn shred_deletions(&mut self, is_on: bool) -> Result<()> {
        let pragma = if is_on { "PRAGMA secure_delete = ON" } else { "PRAGMA secure_delete = OFF" };
        Ok(sqlx::raw_sql(pragma).execute(self.sql()).await.map(drop)?)
    }

    pub(crate) fn wake(&mut self, wake: Wake) {
        if !self.pending.contains(&wake) {
            self.pending.push(wake);
        }
    }

    /// Returns once the changes are on disk.
    pub async fn commit(self) -> Result<()> {
        // In a task of its own, so that a caller who gives up cannot leave a commit unannounced.
        let committing = tokio::spawn(async move {
            self.reader.0.commit().await?;
            for wake in self.pending {
                let _ = self.wakes.send(wake);
            }
            Ok(())
        });
        committing.await.map_err(|_| sqlx::Error::WorkerCrashed)?
    }
}

impl Deref for Transaction {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.reader
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut Reader {
        &mut self.reader
    }
}
