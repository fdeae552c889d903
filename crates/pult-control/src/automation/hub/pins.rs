//! What keeps the collector away from an upload or a backup in flight. A pin is a lease, so a crash only delays collection.

use std::convert::Infallible;
use std::time::Duration;

use pult_api::secret::random_id;
use pult_api::time::Time;
use pult_store::Transaction;
use pult_store::blobs::EVERY_BLOB;
use tokio::time::{Instant, sleep};

use crate::error::{Error, Result};
use crate::plane::Plane;

/// Time enough to pass the largest blob on to S3.
const UPLOAD_TERM: Duration = Duration::from_secs(6 * 3600);
const BACKUP_TERM: Duration = Duration::from_secs(600);
const REMOVAL_PATIENCE: Duration = Duration::from_secs(10);

pub struct Pin(String);

fn being_collected() -> Error {
    Error::new(503, "blob_being_collected", "an earlier copy of this blob is being removed; send it again")
}

impl Pin {
    /// Comes before the file is put in its place, which also lets the collector find it if it is never listed.
    pub async fn for_upload(plane: &Plane, digest: &str) -> Result<Self> {
        let (pin, start) = (Self(random_id("upload")), Instant::now());
        while start.elapsed() < REMOVAL_PATIENCE {
            let mut tx = plane.store.write().await?;
            if !tx.is_blob_doomed(digest).await? {
                tx.pin_blob(&pin.0, digest, Time::now() + UPLOAD_TERM).await?;
                tx.note_loose_blob(digest).await?;
                tx.commit().await?;
                return Ok(pin);
            }
            drop(tx);
            sleep(Duration::from_millis(100)).await;
        }
        Err(being_collected())
    }

    /// Ends an upload's pin, in the transaction that lists the blob. It fails unless the pin has held.
    pub async fn redeem(&self, tx: &mut Transaction) -> Result<()> {
        if tx.unpin_blob(&self.0).await? { Ok(()) } else { Err(being_collected()) }
    }

    /// An error has been logged where it arose, and the pin then ends with its term.
    pub async fn give_up(self, plane: &Plane) {
        let _ = async {
            let mut tx = plane.store.write().await?;
            tx.unpin_blob(&self.0).await?;
            Ok::<_, Error>(tx.commit().await?)
        }
        .await;
    }

    async fn cover_every_blob(&self, plane: &Plane) -> Result<()> {
        let mut tx = plane.store.write().await?;
        tx.pin_blob(&self.0, EVERY_BLOB, Time::now() + BACKUP_TERM).await?;
        Ok(tx.commit().await?)
    }

    async fn keep_covering(&self, plane: &Plane) -> Infallible {
        loop {
            sleep(BACKUP_TERM / 10).await;
            let _ = self.cover_every_blob(plane).await;
        }
    }
}

/// No blob leaves the list while `work` runs. A store that takes no writes collects nothing, and is still backed up.
pub async fn keeping_every_blob<T>(plane: &Plane, work: impl Future<Output = T>) -> T {
    let pin = Pin(random_id("backup"));
    let _ = pin.cover_every_blob(plane).await;
    let done = tokio::select! {
        done = work => done,
        never = pin.keep_covering(plane) => match never {},
    };
    pin.give_up(plane).await;
    done
}
