//! Reading a backup, and checking all that can be checked on the way.

use futures_util::TryStreamExt as _;
use pult_api::time::Time;
use pult_store::KNOWN_SCHEMA;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::format::{Decoder, Header, Part, SIGNATURE};
use super::writing::seal;
use super::{BackupError, Result};
use crate::blobs::Hasher;
use crate::storage::Chunks;
use crate::vault::{MasterKey, Vault};

/// What was found in a backup.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "BackupContents")]
pub struct Contents {
    /// It holds every change that was accepted before this.
    pub taken_at: Time,
    /// Of the pult that wrote it.
    pub version: String,
    pub schema: i64,
    /// In bytes.
    pub size: u64,
    pub rows: u64,
    pub blobs: u64,
    /// Those that were missing from the blob store, or damaged there.
    pub lost_blobs: u64,
}

pub struct Reading {
    source: Source,
    header: Header,
    contents: Contents,
    blob: Hasher,
    seal: String,
}

struct Source {
    chunks: Chunks,
    decoder: Decoder,
}

/// Reads it to its end. With the master key it also checks the seal, and that this version can restore it.
pub async fn verify(chunks: Chunks, master_key: Option<&MasterKey>) -> Result<Contents> {
    let reading = Reading::start(chunks).await?;
    let vault = master_key.map(|key| reading.unlock(key)).transpose()?;
    reading.finish(vault.as_ref()).await
}

/// Whether a file that starts so is a backup, whole or not.
pub fn is_backup(start: &[u8]) -> bool {
    start.starts_with(SIGNATURE)
}

impl Source {
    async fn next_part(&mut self) -> Result<Option<Part>> {
        loop {
            if let Some(part) = self.decoder.next_part()? {
                return Ok(Some(part));
            }
            match self.chunks.try_next().await? {
                Some(chunk) => self.decoder.feed(&chunk),
                None => return self.decoder.finish().map(|()| None),
            }
        }
    }
}

impl Reading {
    pub async fn start(chunks: Chunks) -> Result<Self> {
        let mut source =
            Source { chunks: Box::pin(futures_util::StreamExt::fuse(chunks)), decoder: Decoder::default() };
        let Some(Part::Header(header)) = source.next_part().await? else {
            return Err(BackupError::Damaged("it has no header".into()));
        };
        let Header { taken_at, version, schema, .. } = header.clone();
        let contents = Contents { taken_at, version, schema, ..Contents::default() };
        Ok(Self { source, header, contents, blob: Hasher::default(), seal: String::new() })
    }

    pub const fn schema(&self) -> i64 {
        self.header.schema
    }

    /// Fails unless this version can restore the backup, with this key.
    pub fn unlock(&self, master_key: &MasterKey) -> Result<Vault> {
        let Header { version, schema, data_keys, .. } = &self.header;
        if *schema > KNOWN_SCHEMA {
            return Err(BackupError::NewerSchema {
                version: version.clone(),
                found: *schema,
                known: KNOWN_SCHEMA,
            });
        }
        let mut sealed = data_keys.iter().filter_map(|key| hex::decode(key).ok());
        sealed.find_map(|key| Vault::unseal(master_key, key)).ok_or(BackupError::WrongMasterKey)
    }

    pub async fn next_part(&mut self) -> Result<Option<Part>> {
        let part = self.source.next_part().await?;
        match &part {
            Some(Part::Header(_)) => return Err(BackupError::Damaged("it has two headers".into())),
            Some(Part::Rows(rows)) => self.contents.rows += rows.len() as u64,
            Some(Part::Bytes(bytes)) => self.blob.add(bytes),
            Some(Part::Blob(digest)) => {
                if self.blob.take() != digest.0 {
                    return Err(BackupError::Damaged(format!("the blob {digest} has other bytes")));
                }
                self.contents.blobs += 1;
            }
            Some(Part::LostBlob(_)) => {
                self.blob = Hasher::default();
                self.contents.lost_blobs += 1;
            }
            Some(Part::Seal(seal)) => self.seal.clone_from(seal),
            Some(Part::Table(_)) | None => {}
        }
        Ok(part)
    }

    /// Reads whatever is left. Whoever alters a backup can mend its checksums, but not its seal.
    pub async fn finish(mut self, vault: Option<&Vault>) -> Result<Contents> {
        while self.next_part().await?.is_some() {}
        let decoder = &self.source.decoder;
        if vault.is_some_and(|vault| seal(vault, decoder.checksum) != self.seal) {
            return Err(BackupError::Damaged(
                "it was altered, since its seal is not the installation's".into(),
            ));
        }
        Ok(Contents { size: decoder.offset, ..self.contents })
    }
}

#[cfg(test)]
mod tests {
    use pult_store::testing::TestDatabase;
    use pult_store::{Cell, Row};

    use super::super::format::Encoder;
    use super::*;
    use crate::vault;

    #[tokio::test]
    async fn the_key_tells_a_rewritten_backup_and_one_that_is_too_new() {
        let (database, key) = (TestDatabase::new().await, MasterKey::generate());
        let store = database.open().await;
        let vault = Vault::open(&store, &key).await.unwrap();
        let sealed = vault::sealed_data_keys(&mut store.read().await.unwrap()).await.unwrap();
        let file = |schema: i64, row: Row, old_seal: Option<String>| {
            let data_keys = sealed.iter().map(hex::encode).collect();
            let header = Header { taken_at: Time::default(), version: "9.0.0".into(), schema, data_keys };
            let mut encoder = Encoder::default();
            let mut frames =
                vec![encoder.encode(&Part::Header(header)), encoder.encode(&Part::Rows(vec![row]))];
            let seal = old_seal.unwrap_or_else(|| seal(&vault, encoder.checksum()));
            frames.push(encoder.encode(&Part::Seal(seal.clone())));
            let chunks: Chunks =
                Box::pin(futures_util::stream::iter(frames.into_iter().map(|frame| Ok(frame.unwrap()))));
            (chunks, seal)
        };

        let (original, seal) = file(KNOWN_SCHEMA, vec![Cell::Integer(1)], None);
        assert_eq!(verify(original, Some(&key)).await.unwrap().rows, 1);
        let rewritten = || file(KNOWN_SCHEMA, vec![Cell::Integer(2)], Some(seal.clone())).0;
        assert!(verify(rewritten(), None).await.is_ok());
        assert!(
            matches!(verify(rewritten(), Some(&key)).await, Err(BackupError::Damaged(why)) if why.contains("seal"))
        );
        assert!(matches!(
            verify(rewritten(), Some(&MasterKey::generate())).await,
            Err(BackupError::WrongMasterKey)
        ));
        let newer = file(KNOWN_SCHEMA + 1, vec![], None).0;
        assert!(matches!(verify(newer, Some(&key)).await, Err(BackupError::NewerSchema { .. })));
    }
}
