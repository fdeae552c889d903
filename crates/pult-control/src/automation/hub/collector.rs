//! Removing the blobs that nothing refers to. Each step rests in the store, so the next leader goes on from there.
//!
//! A blob first leaves its namespace's list, in a transaction that sees every use. Its file is then loose. A loose file
//! that no namespace lists and no upload has pinned is doomed, which makes new uploads wait until it is gone.

use std::sync::Arc;
use std::time::Duration;

use pult_api::automation::artifact::Digest;
use pult_api::time::Time;
use pult_store::blobs::EVERY_BLOB;
use serde_json::json;
use tokio::time::sleep;

use crate::blobs;
use crate::error::{Error, Result};
use crate::leader;
use crate::model::Writer;
use crate::plane::Plane;

const BATCH: usize = 128;
const SHORTEST_REST: Duration = Duration::from_millis(250);
const LONGEST_REST: Duration = Duration::from_secs(60);

pub async fn keep(plane: &Arc<Plane>) {
    let mut last_file = String::new();
    loop {
        // An error has been logged where it arose, and the next round tries again.
        let _ = end_uses(plane).await;
        let _ = unlist(plane).await;
        let _ = remove_files(plane, &mut last_file).await;
        plane.settings.blobs.storage.sweep().await;
        sleep((plane.settings.blobs.grace / 4).clamp(SHORTEST_REST, LONGEST_REST)).await;
    }
}

async fn end_uses(plane: &Plane) -> Result<()> {
    while !plane.store.read().await?.former_blob_holders(1).await?.is_empty() {
        let mut tx = plane.store.write().await?;
        for holder in tx.former_blob_holders(BATCH).await? {
            tx.end_blob_uses(&holder).await?;
        }
        tx.commit().await?;
    }
    Ok(())
}

async fn unlist(plane: &Arc<Plane>) -> Result<()> {
    let since = Time::now() - plane.settings.blobs.grace;
    while !plane.store.read().await?.blobs_unneeded_since(since, 1).await?.is_empty() {
        let mut writer = Writer::for_system(plane).await?;
        if writer.tx.is_blob_pinned(EVERY_BLOB).await? {
            break;
        }
        for (digest, namespace) in writer.tx.blobs_unneeded_since(since, BATCH).await? {
            writer.tx.unlist_blob(&namespace, &digest).await?;
            writer.append("blob.collect", blobs::audit_entry(&namespace, &digest, json!({}))).await?;
        }
        writer.tx.forget_ended_blob_pins().await?;
        writer.tx.commit().await?;
    }
    Ok(())
}

/// A removal that fails ends the round, and the next one goes on behind it.
async fn remove_files(plane: &Plane, last: &mut String) -> Result<()> {
    while plane.store.read().await?.loose_blob_after(last).await?.is_some() {
        let mut tx = plane.store.write().await?;
        // One at a time, so that a former leader has at most one removal on its way.
        let Some(digest) = tx.loose_blob_after(last).await? else { break };
        if !leader::is_still_leading(plane, &mut tx).await? {
            break;
        }
        last.clone_from(&digest);
        let is_doomed = tx.doom_blob(&digest).await?;
        tx.commit().await?;
        if is_doomed {
            remove_file(plane, &digest).await?;
        }
    }
    last.clear();
    Ok(())
}

async fn remove_file(plane: &Plane, digest: &str) -> Result<()> {
    let name = digest.parse::<Digest>().map_err(Error::internal)?.file_name();
    let removed = plane.settings.blobs.storage.remove(&name).await;
    let mut tx = plane.store.write().await?;
    tx.forget_loose_blob(digest).await?;
    if removed.is_err() {
        // It is no longer doomed, or a blob store that refuses deletions would refuse these bytes for ever.
        tx.note_loose_blob(digest).await?;
    }
    tx.commit().await?;
    removed.map_err(blobs::unavailable)
}
