//! Restores, and the snapshot as it used to be.

use pult_api::replica::SnapshotNumber;
use pult_api::restore::Miss;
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
    /// Withdrawals that had to be refused, each with its entry and the sequence of that one's last change.
    #[serde(default)]
    pub missed: Vec<(Miss, EntryId, u64)>,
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
        self.shut_out_versions_before_restores(restored.confirmed.is_none()).await?;
        self.put_setting(RESTORED, &serde_json::to_vec(restored)?).await
    }

    /// Looks at the next `limit` past entries that were replaced after the sequence `after`, and forgets those
    /// replaced before the time that no restore's fork needs. Returns where to go on, if there may be more.
    pub async fn forget_past_before(
        &mut self,
        before: Time,
        after: i64,
        limit: usize,
    ) -> Result<Option<i64>> {
        let query = "SELECT replaced, replaced_at, name FROM snapshot_past WHERE replaced > $1 ORDER BY replaced LIMIT $2";
        let rows: Vec<(i64, i64, String)> =
            sqlx::query_as(query).bind(after).bind(signed(limit)).fetch_all(self.sql()).await?;
        let (forks, mut reached) = (self.restored().await?.unwrap_or_default().ancestors, None);
        // Strictly oldest first, so that no grant is left behind without the withdrawal that ended it.
        for (replaced, _, name) in rows.into_iter().take_while(|row| row.1 < before.millis()) {
            let (id, mut is_needed): (EntryId, _) = (serde_json::from_str(&name)?, false);
            for fork in forks.iter().filter(|fork| signed(fork.sequence) < replaced) {
                // A report can withdraw only what has lasted since its fork.
                let versions = self.entry_since(&id, fork.sequence).await?;
                is_needed |= !versions.is_empty() && versions.iter().all(Option::is_some);
            }
            if !is_needed {
                let query = sqlx::query("DELETE FROM snapshot_past WHERE replaced = $1");
                query.bind(replaced).execute(self.sql()).await?;
            }
            reached = Some(replaced);
        }
        Ok(reached)
    }

    /// Keeps an entry that the change numbered `replaced` is about to overwrite. Its secret is not kept.
    pub(crate) async fn keep_past(&mut self, name: &str, replaced: i64) -> Result<()> {
        let query = "INSERT INTO snapshot_past (sequence, name, replaced, replaced_at, entry)
                     SELECT sequence, name, $2, $3, entry FROM snapshot WHERE name = $1";
        let query = sqlx::query(query).bind(name).bind(replaced).bind(Time::now().millis());
        Ok(query.execute(self.sql()).await.map(drop)?)
    }
}

/// Few enough bits for any JSON reader to hold exactly.
fn random_epoch() -> i64 {
    signed(u64::from_le_bytes(random_bytes()) >> 16)
}

#[cfg(test)]
mod tests {
    use pult_api::snapshot::Table;
    use serde_json::json;

    use super::*;
    use crate::migrate::{self, MIGRATIONS};
    use crate::testing::TestDatabase;
    use crate::{Error, SnapshotRow};

    #[tokio::test]
    async fn the_previous_release_is_shut_out_until_the_list_is_confirmed() {
        let database = TestDatabase::new().await;
        let store = database.open().await;
        let mut tx = store.write().await.unwrap();
        tx.start_epoch_after_restore().await.unwrap();
        tx.commit().await.unwrap();
        assert!(matches!(migrate::run(&store, &MIGRATIONS[..4]).await, Err(Error::TooNew { .. })));

        let other = TestDatabase::new().await;
        let moved = other.open().await;
        store.start_move(&moved).await.unwrap().commit().await.unwrap();
        assert!(matches!(migrate::run(&moved, &MIGRATIONS[..4]).await, Err(Error::TooNew { .. })));

        let mut tx = moved.write().await.unwrap();
        let confirmed = Some((Time::now(), String::new()));
        tx.put_restored(&Restored { confirmed, ..Restored::default() }).await.unwrap();
        tx.commit().await.unwrap();
        migrate::run(&moved, &MIGRATIONS[..4]).await.unwrap();
    }

    async fn set(tx: &mut Transaction, changes: &[(&str, Option<&str>)]) {
        for &(id, host) in changes {
            let entry = host.map(|host| {
                let timeouts = pult_api::snapshot::Timeouts::default();
                let provider = json!({"adapter": "openai", "endpoint": host, "timeouts": timeouts});
                Entry::Provider(serde_json::from_value(provider).unwrap())
            });
            let id = EntryId { table: Table::Provider, id: id.into() };
            tx.publish(&SnapshotRow { id, entry, secret: None }).await.unwrap();
        }
    }

    async fn left_after_pruning(tx: &mut Transaction, before: Time) -> Vec<i64> {
        let mut after = 0;
        while let Some(reached) = tx.forget_past_before(before, after, 2).await.unwrap() {
            after = reached;
        }
        let query = sqlx::query_scalar("SELECT sequence FROM snapshot_past ORDER BY 1");
        query.fetch_all(tx.sql()).await.unwrap()
    }

    #[tokio::test]
    async fn the_old_past_is_forgotten_but_for_what_has_lasted_since_a_fork() {
        let database = TestDatabase::new().await;
        let store = database.open().await;
        let mut tx = store.write().await.unwrap();
        set(&mut tx, &[("lasts", Some("1")), ("lasts", Some("2")), ("goes", Some("3"))]).await;
        tx.start_epoch_after_restore().await.unwrap();
        set(&mut tx, &[("lasts", Some("4")), ("lasts", Some("5")), ("goes", None), ("goes", Some("7"))])
            .await;
        set(&mut tx, &[("young", Some("8")), ("young", Some("9"))]).await;

        assert_eq!(left_after_pruning(&mut tx, Time::default()).await, [1, 2, 3, 4, 6, 8]);
        assert_eq!(left_after_pruning(&mut tx, Time::NEVER).await, [2, 4]);
        set(&mut tx, &[("lasts", None)]).await;
        assert_eq!(left_after_pruning(&mut tx, Time::NEVER).await, [0; 0]);
    }
}
