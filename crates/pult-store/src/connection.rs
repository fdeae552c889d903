//! Opening the database, and its transactions.

use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::sync::Arc;

use tokio::sync::{Semaphore, broadcast};

use crate::lane::{Lane, Lanes, Open, Sql, is_stale};
use crate::peers::Peers;
use crate::{Database, Error, Result, Subscription, Wake, postgres, sqlite};

#[derive(Clone)]
pub struct Store {
    pub(crate) lanes: Arc<Lanes>,
    backlog: Arc<Semaphore>,
    wakes: broadcast::Sender<Wake>,
    /// Only on PostgreSQL.
    peers: Option<Arc<Peers>>,
}

/// A consistent view. It holds a connection, so drop it before waiting for anything.
pub struct Reader {
    open: Open,
    is_postgres: bool,
    /// A path and its document. One command asks for its record several times, and all writers wait meanwhile.
    pub(crate) last_record: (String, Option<String>),
}

/// The one write transaction. Dropping it rolls it back.
pub struct Transaction {
    reader: Reader,
    pending: Vec<Wake>,
    store: Store,
}

impl Store {
    /// Opens the database, and migrates it. A SQLite file is made if it is missing.
    pub async fn open(database: &Database) -> Result<Self> {
        let store = Self::connect(database).await?;
        store.migrate().await?;
        Ok(store)
    }

    pub async fn open_sqlite(file: &Path) -> Result<Self> {
        Self::open(&Database::Sqlite(file.into())).await
    }

    /// Opens the database, and leaves its schema as it is.
    pub async fn connect(database: &Database) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let wakes = broadcast::Sender::new(1024);
        let (lanes, peers) = match database {
            Database::Sqlite(file) => (sqlite::connect(file).await?, None),
            Database::Postgres(url) => {
                (postgres::connect(url).await?, Some(Arc::new(Peers::join(url.clone(), wakes.clone()))))
            }
        };
        Ok(Self { lanes: Arc::new(lanes), backlog: Arc::new(Semaphore::new(16)), wakes, peers })
    }

    /// Whether other servers may be using it too.
    pub const fn is_shared(&self) -> bool {
        self.peers.is_some()
    }

    pub async fn read(&self) -> Result<Reader> {
        self.begin(&self.lanes.readers).await
    }

    /// For a read of a single statement, which needs no transaction and so saves a round trip.
    /// A second statement could see a later state than the first. `read` may be called twice.
    pub async fn glance<T, F>(&self, read: impl Fn(Reader) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let open = Box::pin(self.lanes.readers.borrow()).await?;
        match read(self.reader(open)).await {
            Err(Error::Database(error)) if is_stale(&error) => {}
            answer => return answer,
        }
        read(self.read().await?).await
    }

    /// For reading that may take long. It waits for others of its kind, and never holds up a sign-in or a replica.
    pub async fn read_at_length(&self) -> Result<Reader> {
        self.begin(&self.lanes.long_readers).await
    }

    /// Wait for nothing else while it is open: PostgreSQL ends it after 3 s of idling.
    pub async fn write(&self) -> Result<Transaction> {
        self.begin_writing(&self.lanes.writer).await
    }

    /// For work that comes by the thousand. Few of those stand in the writers' queue at once, so leases and
    /// commands do not wait behind them all.
    pub async fn write_after_others(&self) -> Result<Transaction> {
        let _place = self.backlog.acquire().await;
        self.write().await
    }

    /// For a migration or a load, which every other writer waits for.
    pub async fn write_at_length(&self) -> Result<Transaction> {
        self.begin_writing(&self.lanes.long_writer).await
    }

    async fn begin(&self, lane: &Lane) -> Result<Reader> {
        // Boxed, since every caller's future would otherwise hold a copy of the pool's.
        Ok(self.reader(Box::pin(lane.begin()).await?))
    }

    fn reader(&self, open: Open) -> Reader {
        Reader { open, is_postgres: self.is_shared(), last_record: Default::default() }
    }

    async fn begin_writing(&self, lane: &Lane) -> Result<Transaction> {
        Ok(Transaction { reader: self.begin(lane).await?, pending: Vec::new(), store: self.clone() })
    }

    pub fn subscribe(&self) -> Subscription {
        Subscription(self.wakes.subscribe())
    }

    pub async fn close(&self) {
        self.peers.iter().for_each(|peers| peers.leave());
        let Lanes { readers, long_readers, writer, long_writer } = &*self.lanes;
        for lane in [readers, long_readers, writer, long_writer] {
            lane.close().await;
        }
    }
}

impl Reader {
    pub(crate) fn sql(&mut self) -> Sql<'_> {
        self.open.sql()
    }

    pub(crate) const fn is_postgres(&self) -> bool {
        self.is_postgres
    }
}

impl Transaction {
    pub(crate) fn wake(&mut self, wake: Wake) {
        if !self.pending.contains(&wake) {
            self.pending.push(wake);
        }
    }

    /// Returns once the changes are on disk. After an error they may be, or not.
    pub async fn commit(self) -> Result<()> {
        // In a task of its own, so that a caller who gives up cannot leave a commit unannounced.
        let committing = tokio::spawn(async move {
            self.reader.open.commit().await?;
            for wake in self.pending {
                self.store.peers.iter().for_each(|peers| peers.tell(wake.clone()));
                let _ = self.store.wakes.send(wake);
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
