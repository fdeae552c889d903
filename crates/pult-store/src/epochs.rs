//! Restores, and the snapshot as it used to be.

use pult_api::replica::SnapshotNumber;
use pult_api::secret::random_bytes;
use pult_api::snapshot::{Entry, EntryId, ReplicaRole};
use pult_api::time::Time;
use serde::{Deserialize, Serialize};

use crate::{Reader, Result, Transaction, Wake, signed};

const RESTORED: &str = "restored";

/// What an installation that has been restored keeps about that.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restored {
    /// For each restore, oldest first, the snapshot that its backup held.
    pub ancestors: Vec<SnapshotNumber>,
    /// Of the latest one.
    pub at: Time,
    /// When the list of replicas was confirmed, and by whom.
    pub confirmed: Option<(Time, String)>,
    /// The snapshots of lost histories that replicas have reported on in full.
    pub reported: Vec<(ReplicaRole, SnapshotNumber)>,
}

type Row = (i64, String, Option<String>);

impl Reader {
    pub async fn restored(&mut self) -> Result<Option<Restored>> {
        Ok(self.setting(RESTORED).await?.as_deref().map(serde_json::from_slice).transpose()?)
    }

    /// Some of the entries that the snapshot `at` held: those set after the sequence `after`, up to
    /// the one returned. It is `at` on the last page.
    pub async fn snapshot_as_of(
        &mut self,
        at: u64,
        after: u64,
        limit: usize,
    ) -> Result<(Vec<(EntryId, Entry)>, u64)> {
        let end_of = |rows: &[Row], end| rows.last().filter(|_| rows.len() >= limit).map_or(end, |row| row.0);
        let query = "SELECT sequence, name, entry FROM snapshot
                     WHERE sequence > $1 AND sequence <= $2 ORDER BY sequence LIMIT $3";
        let query = sqlx::query_as(query).bind(signed(after)).bind(signed(at)).bind(signed(limit));
        let unchanged: Vec<Row> = query.fetch_all(self.sql()).await?;
        let end = end_of(&unchanged, signed(at));
        let query = "SELECT sequence, name, entry FROM snapshot_past
                     WHERE sequence > $1 AND sequence <= $2 AND replaced > $4 ORDER BY sequence LIMIT $3";
        let query = sqlx::query_as(query).bind(signed(after)).bind(end).bind(signed(limit)).bind(signed(at));
        let replaced: Vec<Row> = query.fetch_all(self.sql()).await?;
        let end = end_of(&replaced, end);

        let mut entries = Vec::new();
        for (sequence, name, entry) in unchanged.into_iter().chain(replaced) {
            if let Some(entry) = entry.filter(|_| sequence <= end) {
                entries.push((serde_json::from_str(&name)?, serde_json::from_str(&entry)?));
            }
        }
        Ok((entries, end.unsigned_abs()))
    }

    /// All that an entry has been from the snapshot `at` until now. Empty if that snapshot did not know it.
    pub async fn entry_since(&mut self, id: &EntryId, at: u64) -> Result<Vec<Option<Entry>>> {
        let query = "SELECT sequence, entry FROM snapshot_past WHERE name = $1 AND replaced > $2
                     UNION ALL SELECT sequence, entry FROM snapshot WHERE name = $1 ORDER BY sequence";
        let query = sqlx::query_as(query).bind(serde_json::to_string(id)?).bind(signed(at));
        let rows: Vec<(i64, Option<String>)> = query.fetch_all(self.sql()).await?;
        if rows.first().is_none_or(|&(sequence, _)| sequence > signed(at)) {
            return Ok(Vec::new());
        }
        rows.iter().map(|(_, entry)| Ok(entry.as_deref().map(serde_json::from_str).transpose()?)).collect()
    }
}

impl Transaction {
    /// The epoch is random, so that a replica never mistakes another installation's numbers for ours.
    pub(crate) async fn start_epoch(&mut self) -> Result<()> {
        let query = sqlx::query("INSERT INTO snapshot_head (epoch, sequence) VALUES ($1, 0)");
        Ok(query.bind(random_epoch()).execute(self.sql()).await.map(drop)?)
    }

    /// A restore calls it once, in the transaction that loads the data. The sequence goes on.
    pub async fn start_epoch_after_restore(&mut self) -> Result<()> {
        let mut restored = self.restored().await?.unwrap_or_default();
        restored.ancestors.push(self.snapshot_head().await?);
        self.put_restored(&Restored { at: Time::now(), confirmed: None, ..restored }).await?;
        sqlx::query("UPDATE snapshot_head SET epoch = $1").bind(random_epoch()).execute(self.sql()).await?;
        self.wake(Wake::Snapshot);
        self.release_all_leases().await
    }

    pub async fn put_restored(&mut self, restored: &Restored) -> Result<()> {
        self.put_setting(RESTORED, &serde_json::to_vec(restored)?).await
    }

    /// Keeps an entry that the change numbered `replaced` is about to overwrite. Its secret is not kept.
    pub(crate) async fn keep_past(&mut self, name: &str, replaced: i64) -> Result<()> {
        let query = "INSERT INTO snapshot_past (sequence, name, replaced, entry)
                     SELECT sequence, name, $2, entry FROM snapshot WHERE name = $1";
        Ok(sqlx::query(query).bind(name).bind(replaced).execute(self.sql()).await.map(drop)?)
    }
}

/// Few enough bits for any JSON reader to hold exactly.
fn random_epoch() -> i64 {
    signed(u64::from_le_bytes(random_bytes()) >> 16)
}
