//! Opening the database, and its transactions.

use std::ops::{Deref, DerefMut};
use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::any::AnyPoolOptions;
use sqlx::{Any, AnyConnection, AnyPool};
use tokio::sync::broadcast;

use crate::{Result, Subscription, Wake, migrate};

const READERS: u32 = 4;

#[derive(Clone)]
pub struct Store {
    readers: AnyPool,
    /// One connection, so that writers queue here in order and not in SQLite's busy loop.
    writer: AnyPool,
    wakes: broadcast::Sender<Wake>,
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
        sqlx::any::install_default_drivers();
        let name = percent_encode(file.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
        let url = format!("sqlite:{name}?mode=rwc");
        let store = Self {
            writer: pool(1).connect(&url).await?,
            readers: pool(READERS).connect_lazy(&url)?,
            wakes: broadcast::Sender::new(1024),
        };
        migrate::run(&store, migrate::SQLITE).await?;
        Ok(store)
    }

    pub async fn read(&self) -> Result<Reader> {
        Ok(Reader(self.readers.begin().await?))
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
