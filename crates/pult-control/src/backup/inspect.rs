//! How backups and blobs stand, for `/health` and `pult doctor`.

use std::time::Duration;

use pult_api::resource::{DEFAULT_NAMESPACE, Phase};
use pult_api::secret::{Sha256, random_bytes};
use pult_api::time::Time;
use pult_store::{Address, OperationFilter, Reader, Store};

use super::retention::FileName;
use super::{Backup, Result};
use crate::access::Namespace;
use crate::blobs::Digest;
use crate::model::Kind as _;
use crate::storage::Storage;

const BLOBS_SAMPLED: usize = 8;

pub struct Trouble {
    /// Of the last good backup, or with an empty id if there is none.
    pub address: Address,
    /// `overdue`, `incomplete` or `failed`.
    pub state: &'static str,
    pub reason: String,
    pub at: Time,
}

/// What is wrong with the backups that the server writes.
pub async fn troubles(reader: &mut Reader, overdue_after: Duration) -> Result<Vec<Trouble>> {
    let (backups, mut troubles) = (Backup::all(reader).await?, Vec::new());
    for backup in backups.iter().rev().take(2) {
        let filter = OperationFilter { resource: Some(backup.address.clone()), ..OperationFilter::default() };
        let Some(row) = reader.operations(&filter, i64::MAX, 1).await?.pop() else { break };
        let journal = pult_engine::parse(&row)?;
        if journal.state.has_ended() {
            troubles.extend(journal.error.map(|error| Trouble {
                address: backup.address.clone(),
                state: "failed",
                reason: format!("the last backup failed: {}", error.message),
                at: journal.updated_at,
            }));
            break;
        }
    }
    let good = backups.iter().rev().filter(|backup| backup.phase == Phase::Ready);
    let last =
        good.filter_map(|backup| Some((backup.address.clone(), backup.state.contents.clone()?))).next();
    let Some((address, contents)) = last else {
        let first_start = reader.get(&Namespace::address(DEFAULT_NAMESPACE)).await?;
        let due = first_start.map_or(Time::NEVER, |namespace| namespace.created_at) + overdue_after;
        let address = Address::new(Backup::ABOUT.collection, "", "");
        let reason = "no backup has been written yet".into();
        troubles.extend((due < Time::now()).then_some(Trouble {
            address,
            state: "overdue",
            reason,
            at: due,
        }));
        return Ok(troubles);
    };
    let due = contents.taken_at + overdue_after;
    if due < Time::now() {
        let reason = format!("the last good backup was taken at {}", contents.taken_at);
        troubles.push(Trouble { address: address.clone(), state: "overdue", reason, at: due });
    }
    if contents.lost_blobs > 0 {
        let reason =
            format!("the last backup lacks {} of the blobs, which the log names", contents.lost_blobs);
        troubles.push(Trouble { address, state: "incomplete", reason, at: contents.taken_at });
    }
    Ok(troubles)
}

/// When the newest backup of this installation at the destination was begun.
pub async fn newest_in(destination: &Storage, store: &Store) -> Result<Option<Time>> {
    let epoch = store.read().await?.snapshot_head().await?.epoch;
    let files = destination.names().await?;
    let own = files.iter().filter_map(|file| FileName::parse(file)).filter(|name| name.epoch == epoch);
    Ok(own.map(|name| name.at).max())
}

/// Looks for a few of the listed blobs, and gives those that the blob store lacks.
pub async fn missing_blobs(blobs: &Storage, store: &Store) -> Result<Vec<String>> {
    let mut sample = Vec::new();
    for start in [Digest(Sha256(random_bytes())).to_string(), String::new()] {
        sample.extend(store.read().await?.blobs_after(&start, BLOBS_SAMPLED).await?);
    }
    sample.sort();
    sample.dedup();
    let mut missing = Vec::new();
    for digest in sample.iter().filter_map(|text| text.parse::<Digest>().ok()).collect::<Vec<_>>() {
        if !blobs.has(&digest.file_name()).await? {
            missing.push(digest.to_string());
        }
    }
    Ok(missing)
}
