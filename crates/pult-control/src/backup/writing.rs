//! Taking a backup of a running installation.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{TryStreamExt as _, stream};
use pult_api::secret::Sha256;
use pult_api::time::Time;
use tokio::sync::{Mutex, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::format::{Encoder, Header, Part};
use super::{BackupError, Result, apart};
use crate::automation::hub::pins;
use crate::blobs::{Digest, Hasher};
use crate::plane::Plane;
use crate::storage::{Chunks, StorageError};
use crate::vault::{self, Vault};

/// A reader that stalls must not hold the database's snapshot for ever.
const LONGEST_STALL: Duration = Duration::from_secs(120);
const BLOBS_A_PAGE: usize = 1000;

struct Output {
    encoder: Encoder,
    sender: mpsc::Sender<Bytes>,
}

/// The bytes of a new backup, which is made as they are read. It ends with an error unless it is whole.
pub fn take(plane: &Arc<Plane>) -> Chunks {
    let (sender, receiver) = mpsc::channel(4);
    let output = Output { encoder: Encoder::default(), sender };
    let writing = AbortOnDropHandle::new(tokio::spawn(apart(write(Arc::clone(plane), output))));
    Box::pin(stream::try_unfold((receiver, writing), |(mut receiver, writing)| async move {
        if let Some(bytes) = receiver.recv().await {
            return Ok(Some((bytes, (receiver, writing))));
        }
        match writing.await {
            Ok(written) => written.map(|()| None).map_err(|error| StorageError(error.to_string())),
            Err(_) => Err(StorageError("the backup was stopped".into())),
        }
    }))
}

pub fn seal(vault: &Vault, checksum: Sha256) -> String {
    vault.digest(&[b"backup\0", &checksum.0[..]].concat())
}

async fn write(plane: Arc<Plane>, mut output: Output) -> Result<()> {
    pins::keeping_every_blob(&plane, Box::pin(write_contents(&plane, &mut output))).await?;
    output.send(Part::Seal(seal(&plane.vault, output.encoder.checksum()))).await
}

async fn write_contents(plane: &Plane, output: &mut Output) -> Result<()> {
    for digest in write_tables(plane, output).await? {
        write_blob(plane, output, digest).await?;
    }
    Ok(())
}

/// Gives the blobs that these tables list.
async fn write_tables(plane: &Plane, output: &mut Output) -> Result<Vec<Digest>> {
    // Otherwise a few stalled downloads would take every connection that reports and the audit log use.
    static TURN: Mutex<()> = Mutex::const_new(());
    let _turn = TURN.lock().await;
    let mut reader = plane.store.read_at_length().await?;
    let header = Header {
        taken_at: Time::now(),
        version: env!("CARGO_PKG_VERSION").into(),
        schema: reader.schema_number().await?,
        data_keys: vault::sealed_data_keys(&mut reader).await?.iter().map(hex::encode).collect(),
    };
    output.send(Part::Header(header)).await?;
    for table in reader.tables().await? {
        if table.is_foreign() {
            tracing::warn!("the table {} is not pult's, so the backup holds only its name", table.name);
        }
        let mut batches = reader.rows_of(&table);
        output.send(Part::Table(table)).await?;
        while let Some(rows) = batches.next_batch().await? {
            output.send(Part::Rows(rows)).await?;
        }
    }
    let mut digests = Vec::<Digest>::new();
    loop {
        let last = digests.last().map(ToString::to_string).unwrap_or_default();
        let page = reader.blobs_after(&last, BLOBS_A_PAGE).await?;
        if page.is_empty() {
            return Ok(digests);
        }
        for digest in page {
            digests.push(digest.parse().map_err(|rule: &str| BackupError::Other(rule.into()))?);
        }
    }
}

/// A lost blob is noted, since it must not put an end to the backups of everything else.
async fn write_blob(plane: &Plane, output: &mut Output, digest: Digest) -> Result<()> {
    let failed = |error| BackupError::Other(format!("the blob store failed: {error}"));
    let mut hasher = Hasher::default();
    if let Some(mut chunks) = plane.settings.blobs.storage.read(&digest.file_name()).await.map_err(failed)? {
        while let Some(chunk) = chunks.try_next().await.map_err(failed)? {
            hasher.add(&chunk);
            output.send(Part::Bytes(chunk)).await?;
        }
    }
    if hasher.take() == digest.0 {
        return output.send(Part::Blob(digest)).await;
    }
    tracing::error!("the blob {digest} is missing or damaged, so the backup lacks it");
    output.send(Part::LostBlob(digest)).await
}

impl Output {
    async fn send(&mut self, part: Part) -> Result<()> {
        let bytes = self.encoder.encode(&part).map_err(|error| BackupError::Other(error.to_string()))?;
        let sent = self.sender.send_timeout(bytes, LONGEST_STALL).await;
        sent.map_err(|_| BackupError::Other("the backup's receiver has stopped reading".into()))
    }
}
