//! The connections for one sort of transaction, and how long each of its statements may take.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt as _};
use sqlx::any::{AnyQueryResult, AnyRow, AnyStatement, AnyTypeInfo};
use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyConnection, AnyPool, Either, Execute, Executor, SqlStr};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Result;

pub(crate) struct Lanes {
    pub readers: Lane,
    pub long_readers: Lane,
    pub writer: Lane,
    pub long_writer: Lane,
}

#[derive(Clone)]
pub(crate) struct Lane {
    pub pool: AnyPool,
    begin: &'static str,
    /// A link that is cut without a word would otherwise hold a transaction for a quarter of an hour.
    patience: Option<Duration>,
    turns: Option<Arc<Semaphore>>,
}

enum Connection {
    InTransaction(sqlx::Transaction<'static, Any>),
    /// Each statement is a transaction of its own.
    Bare(PoolConnection<Any>),
}

/// A connection in use.
pub(crate) struct Open {
    connection: Connection,
    patience: Option<Duration>,
    /// Statements that have not been seen to succeed.
    doubtful: usize,
    _turn: Option<OwnedSemaphorePermit>,
}

impl Lane {
    pub const fn new(pool: AnyPool, begin: &'static str) -> Self {
        Self { pool, begin, patience: None, turns: None }
    }

    /// The pool should be larger than `at_once`: a connection that hangs keeps its place there.
    pub fn over_a_network(self, at_once: usize, patience: Duration) -> Self {
        Self { patience: Some(patience), turns: Some(Arc::new(Semaphore::new(at_once))), ..self }
    }

    pub async fn begin(&self) -> Result<Open> {
        self.in_turn(async {
            // After a restart of the database, each idle connection fails once.
            let mut stale = self.pool.num_idle();
            loop {
                match self.pool.begin_with(self.begin).await {
                    Err(error) if stale > 0 && is_disconnection(&error) => stale -= 1,
                    begun => return begun.map(Connection::InTransaction),
                }
            }
        })
        .await
    }

    /// A connection without a transaction. Only its first statement shows whether it is still alive.
    pub async fn borrow(&self) -> Result<Open> {
        self.in_turn(async { self.pool.acquire().await.map(Connection::Bare) }).await
    }

    async fn in_turn(&self, connection: impl Future<Output = sqlx::Result<Connection>>) -> Result<Open> {
        let opening = async {
            let _turn = match self.turns.clone() {
                Some(turns) => turns.acquire_owned().await.ok(),
                None => None,
            };
            Ok(Open { connection: connection.await?, patience: self.patience, doubtful: 0, _turn })
        };
        Ok(within(self.patience, opening).await?)
    }

    pub async fn close(&self) {
        let closing = async {
            self.pool.close().await;
            Ok(())
        };
        let _ = within(self.patience.map(|_| Duration::from_secs(1)), closing).await;
    }
}

/// Whether another connection may do better. Silence has used up the patience already.
pub(crate) fn is_stale(error: &sqlx::Error) -> bool {
    is_disconnection(error)
        && !matches!(error, sqlx::Error::Io(error) if error.kind() == io::ErrorKind::TimedOut)
}

fn is_disconnection(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(_) => true,
        // The class of "operator intervention", such as a shutdown.
        sqlx::Error::Database(error) => error.code().is_some_and(|code| code.starts_with("57P")),
        _ => false,
    }
}

impl Open {
    pub fn sql(&mut self) -> Sql<'_> {
        let connection: &mut AnyConnection = match &mut self.connection {
            Connection::InTransaction(transaction) => transaction,
            Connection::Bare(connection) => connection,
        };
        Sql { connection, patience: self.patience, doubtful: &mut self.doubtful }
    }

    pub async fn commit(mut self) -> Result<()> {
        // After a failed statement PostgreSQL fails this too, where it would answer COMMIT with a quiet rollback.
        if self.doubtful > 0 {
            sqlx::raw_sql("SELECT 1").execute(self.sql()).await?;
        }
        match self.connection {
            Connection::InTransaction(transaction) => Ok(within(self.patience, transaction.commit()).await?),
            Connection::Bare(_) => Ok(()),
        }
    }
}

pub(crate) async fn within<T>(
    patience: Option<Duration>,
    work: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    let Some(patience) = patience else { return work.await };
    let silence = || io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {patience:?}"));
    tokio::time::timeout(patience, work).await.map_err(|_| silence())?
}

/// Runs one statement, within the lane's patience.
#[derive(Debug)]
pub(crate) struct Sql<'a> {
    connection: &'a mut AnyConnection,
    patience: Option<Duration>,
    doubtful: &'a mut usize,
}

impl<'c> Executor<'c> for Sql<'c> {
    type Database = Any;

    fn fetch_many<'e, 'q: 'e, E>(
        self,
        query: E,
    ) -> BoxStream<'e, sqlx::Result<Either<AnyQueryResult, AnyRow>>>
    where
        'c: 'e,
        E: 'q + Execute<'q, Any>,
    {
        let (rows, patience) = (self.connection.fetch_many(query), self.patience);
        if patience.is_none() {
            return rows;
        }
        *self.doubtful += 1;
        Box::pin(stream::try_unfold((rows, self.doubtful), move |(mut rows, doubtful)| async move {
            let next = within(patience, async { rows.next().await.transpose() }).await?;
            *doubtful -= usize::from(next.is_none());
            Ok(next.map(|next| (next, (rows, doubtful))))
        }))
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<AnyRow>>>
    where
        'c: 'e,
        E: 'q + Execute<'q, Any>,
    {
        *self.doubtful += 1;
        let row = within(self.patience, self.connection.fetch_optional(query));
        Box::pin(async move { row.await.inspect(|_| *self.doubtful -= 1) })
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        parameters: &'e [AnyTypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<AnyStatement>>
    where
        'c: 'e,
    {
        Box::pin(within(self.patience, self.connection.prepare_with(sql, parameters)))
    }
}
