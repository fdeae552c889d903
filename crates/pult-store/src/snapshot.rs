//! The snapshot that replicas follow.

use pult_api::replica::SnapshotNumber;
use pult_api::restore::Withdrawn;
use pult_api::snapshot::{Entry, EntryId};

use crate::{Reader, Result, Transaction, Wake, signed};

#[derive(Clone, Debug, PartialEq)]
pub struct SnapshotRow {
    pub id: EntryId,
    /// Absent once withdrawn.
    pub entry: Option<Entry>,
    /// Encrypted under the installation's key.
    pub secret: Option<String>,
}

impl Reader {
    pub async fn snapshot_head(&mut self) -> Result<SnapshotNumber> {
        let (epoch, sequence): (i64, i64) =
            sqlx::query_as("SELECT epoch, sequence FROM snapshot_head").fetch_one(self.sql()).await?;
        Ok(SnapshotNumber { epoch: epoch.unsigned_abs(), sequence: sequence.unsigned_abs() })
    }

    pub async fn snapshot_entry(&mut self, id: &EntryId) -> Result<Option<Entry>> {
        let query = sqlx::query_scalar("SELECT entry FROM snapshot WHERE name = $1 AND entry IS NOT NULL");
        let entry: Option<String> = query.bind(serde_json::to_string(id)?).fetch_optional(self.sql()).await?;
        Ok(entry.as_deref().map(serde_json::from_str).transpose()?)
    }

    /// The first snapshot that holds the entry as it is now.
    pub async fn last_change_of(&mut self, id: &EntryId) -> Result<SnapshotNumber> {
        let query =
            "SELECT epoch, COALESCE((SELECT sequence FROM snapshot WHERE name = $1), 0) FROM snapshot_head";
        let (epoch, sequence): (i64, i64) =
            sqlx::query_as(query).bind(serde_json::to_string(id)?).fetch_one(self.sql()).await?;
        Ok(SnapshotNumber { epoch: epoch.unsigned_abs(), sequence: sequence.unsigned_abs() })
    }

    /// Rows that changed after `sequence`, each with its own, oldest first.
    pub async fn snapshot_since(&mut self, sequence: u64, limit: usize) -> Result<Vec<(u64, SnapshotRow)>> {
        let rows: Vec<(i64, String, Option<String>, Option<String>)> =
            sqlx::query_as("SELECT sequence, name, entry, secret FROM snapshot WHERE sequence > $1 ORDER BY sequence LIMIT $2")
                .bind(signed(sequence))
                .bind(signed(limit))
                .fetch_all(self.sql())
                .await?;
        let parse = |(sequence, name, entry, secret): (i64, String, Option<String>, _)| {
            let entry = entry.as_deref().map(serde_json::from_str).transpose()?;
            Ok((sequence.unsigned_abs(), SnapshotRow { id: serde_json::from_str(&name)?, entry, secret }))
        };
        rows.into_iter().map(parse).collect()
    }
}

impl Transaction {
    /// Makes the snapshot hold `row`. The sequence moves only if that changes something, which it tells.
    pub async fn publish(&mut self, row: &SnapshotRow) -> Result<bool> {
        let name = serde_json::to_string(&row.id)?;
        let wanted = (row.entry.as_ref().map(serde_json::to_string).transpose()?, row.secret.clone());
        let stored: Option<(Option<String>, Option<String>)> =
            sqlx::query_as("SELECT entry, secret FROM snapshot WHERE name = $1")
                .bind(&name)
                .fetch_optional(self.sql())
                .await?;
        let keeps_past = stored.is_some() && Withdrawn::concerns(row.id.table);
        if stored.unwrap_or_default() == wanted {
            return Ok(false);
        }
        let sequence: i64 =
            sqlx::query_scalar("UPDATE snapshot_head SET sequence = sequence + 1 RETURNING sequence")
                .fetch_one(self.sql())
                .await?;
        if keeps_past {
            self.keep_past(&name, sequence).await?;
        }
        sqlx::query(
            "INSERT INTO snapshot (name, sequence, entry, secret) VALUES ($1, $2, $3, $4)
             ON CONFLICT (name) DO UPDATE SET sequence = $2, entry = $3, secret = $4",
        )
        .bind(name)
        .bind(sequence)
        .bind(wanted.0)
        .bind(wanted.1)
        .execute(self.sql())
        .await?;
        self.wake(Wake::Snapshot);
        Ok(true)
    }
}
