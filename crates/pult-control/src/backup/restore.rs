//! Loading a backup into an empty database.

use pult_api::audit::AuditEntry;
use pult_api::time::Time;
use pult_store::{Store, Transaction};
use serde_json::json;

use super::format::Part;
use super::reading::Reading;
use super::{Contents, Result};
use crate::auth::SYSTEM;
use crate::storage::{Chunks, Draft, Storage};
use crate::vault::MasterKey;

pub struct Restored {
    /// Until it commits, the database is as it was.
    pub tx: Transaction,
    pub contents: Contents,
    /// Tables that are not pult's.
    pub left_out: Vec<String>,
}

/// It checks the backup once more as it goes. Blobs are named by their bytes, so writing them overwrites nothing.
pub async fn restore(
    chunks: Chunks,
    master_key: &MasterKey,
    store: &Store,
    blobs: &Storage,
) -> Result<Restored> {
    let mut reading = Reading::start(chunks).await?;
    let vault = reading.unlock(master_key)?;
    let mut load = store.start_load(reading.schema()).await?;
    let (mut blob, mut left_out) = (None::<Draft>, Vec::new());
    while let Some(part) = reading.next_part().await? {
        match part {
            Part::Table(table) => {
                let is_ours = load.start_table(&table).await?;
                left_out.extend((!is_ours).then_some(table.name));
            }
            Part::Rows(rows) => load.insert(rows).await?,
            Part::Bytes(bytes) => match &mut blob {
                Some(draft) => draft.write(&bytes).await?,
                None => blob.insert(blobs.draft().await?).write(&bytes).await?,
            },
            Part::Blob(digest) => match blob.take() {
                Some(draft) => blobs.publish(draft, &digest.file_name()).await?,
                None => blobs.publish(blobs.draft().await?, &digest.file_name()).await?,
            },
            Part::LostBlob(_) => blob = None,
            Part::Header(_) | Part::Seal(_) => {}
        }
    }
    let contents = reading.finish(Some(&vault)).await?;
    let mut tx = load.finish().await?;
    tx.start_epoch_after_restore().await?;
    let entry = AuditEntry {
        at: Time::now(),
        actor: SYSTEM.into(),
        action: "backup.restore".into(),
        input: json!({"takenAt": contents.taken_at, "uid": crate::custody::uid()}),
        ..AuditEntry::default()
    };
    crate::audit::append(&mut tx, &vault, &entry).await?;
    Ok(Restored { tx, contents, left_out })
}
