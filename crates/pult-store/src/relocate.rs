//! Moving an installation to another database.

use std::hash::{BuildHasher as _, RandomState};

use pult_api::time::Time;

use crate::migrate::MOVED;
use crate::{Error, Reader, Result, Row, Store, Table, Transaction};

/// All has arrived and was compared. Neither database has changed yet, and the old one is locked.
pub struct Move {
    source: Transaction,
    target: Transaction,
    pub rows: u64,
    /// Tables that are not pult's.
    pub left_behind: Vec<String>,
}

/// The same for the same rows in any order.
#[derive(Default, PartialEq)]
struct Tally {
    rows: u64,
    hashes: u64,
}

impl Tally {
    fn add(&mut self, hasher: &RandomState, batch: &[Row]) {
        self.rows += batch.len() as u64;
        self.hashes = batch.iter().fold(self.hashes, |sum, row| sum.wrapping_add(hasher.hash_one(row)));
    }

    async fn of(reader: &mut Reader, table: &Table, hasher: &RandomState) -> Result<Self> {
        let (mut tally, mut batches) = (Self::default(), reader.rows_of(table));
        while let Some(batch) = batches.next_batch().await? {
            tally.add(hasher, &batch);
        }
        Ok(tally)
    }
}

impl Store {
    /// Copies everything to an empty database, and reads it back from there.
    pub async fn start_move(&self, target: &Self) -> Result<Move> {
        if target.read().await?.holds_installation().await? {
            return Err(Error::Occupied);
        }
        // Not every old schema has a form on PostgreSQL.
        self.migrate().await?;
        let mut source = self.write_at_length().await?;
        if source.is_postgres() {
            // It has nothing to do while the copy is indexed and compared.
            sqlx::raw_sql("SET LOCAL idle_in_transaction_session_timeout = 0").execute(source.sql()).await?;
        }
        let mut load = target.start_load(source.schema_number().await?).await?;
        let (hasher, mut sent, mut left_behind) = (RandomState::new(), Vec::new(), Vec::new());
        for table in source.tables().await? {
            if !load.start_table(&table).await? {
                left_behind.push(table.name);
                continue;
            }
            let (mut tally, mut batches) = (Tally::default(), source.rows_of(&table));
            while let Some(batch) = batches.next_batch().await? {
                tally.add(&hasher, &batch);
                load.insert(batch).await?;
            }
            sent.push((table, tally));
        }
        let mut target = load.finish().await?;
        for (table, tally) in &sent {
            if Tally::of(&mut target, table, &hasher).await? != *tally {
                return Err(Error::Altered(table.name.clone()));
            }
        }
        // Part of it is kept in `migrations`, which is not copied.
        if let Some(restored) = target.restored().await? {
            target.put_restored(&restored).await?;
        }
        target.release_all_leases().await?;
        Ok(Move { source, target, rows: sent.iter().map(|(_, tally)| tally.rows).sum(), left_behind })
    }

    /// Lets servers use a database again that was moved away from. False if it was not.
    pub async fn forget_move(&self) -> Result<bool> {
        match self.schema_number().await {
            Err(Error::Moved) => {}
            other => return other.map(|_| false),
        }
        let mut tx = self.write().await?;
        sqlx::query("DELETE FROM migrations WHERE number = $1").bind(MOVED).execute(tx.sql()).await?;
        tx.commit().await.map(|()| true)
    }
}

impl Move {
    /// The old database is closed first, so that no crash leaves two that a server would run on.
    pub async fn commit(mut self) -> Result<()> {
        sqlx::query("INSERT INTO migrations (number, readable_from, applied_at) VALUES ($1, $1, $2)")
            .bind(MOVED)
            .bind(Time::now().millis())
            .execute(self.source.sql())
            .await?;
        self.source.commit().await?;
        self.target.commit().await
    }
}
