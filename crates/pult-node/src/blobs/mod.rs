//! Blobs on a node: fetched over the link, verified, and kept for later units.
//!
//! A unit has its own hard link to each blob, so the cache may drop any of them at any time.

mod cache;

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use pult_api::automation::artifact::{Digest, Hasher};
use pult_api::fleet::wire::{Fetch, FromNode, MOST_TRANSFERS};
use tokio::io::AsyncWriteExt as _;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::spawn_blocking;

use self::cache::Cache;
use crate::Work;

const LONGEST_PAUSE: Duration = Duration::from_secs(120);

pub enum Arrival {
    Part(Bytes),
    /// With the reason, if the control plane refused or failed.
    End(Option<String>),
}

#[derive(Debug)]
pub struct Blobs {
    cache: Arc<Cache>,
    /// The way to the control plane, of the latest link.
    line: watch::Sender<Option<mpsc::Sender<FromNode>>>,
    transfers: Mutex<HashMap<u32, mpsc::Sender<Arrival>>>,
    next_transfer: AtomicU32,
    /// By digest, so that units which want one blob fetch it once.
    turns: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
    slots: Semaphore,
}

impl Default for Blobs {
    fn default() -> Self {
        Self {
            cache: Arc::default(),
            line: watch::Sender::new(None),
            transfers: Mutex::default(),
            next_transfer: AtomicU32::new(0),
            turns: Mutex::default(),
            slots: Semaphore::new(MOST_TRANSFERS / 8),
        }
    }
}

/// Whatever the digest holds, the name stays within its folder.
pub fn file_name(digest: &str) -> String {
    digest.replace(|it: char| !it.is_ascii_alphanumeric(), "-")
}

fn digest_of(mut hash: Hasher) -> String {
    Digest(hash.take()).to_string()
}

struct Download {
    file: tokio::fs::File,
    hash: Hasher,
    length: u64,
}

impl Blobs {
    pub fn attach(&self, line: mpsc::Sender<FromNode>) {
        self.line.send_replace(Some(line));
    }

    /// Tells whether anyone waits for it. A slow disk slows the link.
    pub async fn receive(&self, transfer: u32, arrival: Arrival) -> bool {
        let Some(waiter) = self.transfers.lock().get(&transfer).cloned() else { return false };
        waiter.send(arrival).await.is_ok()
    }

    pub async fn fetch(&self, work: &Work, digest: &str) -> io::Result<()> {
        let _turn = self.turn(digest).lock_owned().await;
        let (folder, own) = (work.data.join("blobs"), work.blob(digest));
        let (cache, place, wanted) =
            (Arc::clone(&self.cache), (folder.clone(), own.clone()), digest.to_owned());
        if spawn_blocking(move || cache.lend(&place.0, &wanted, &place.1)).await? {
            return Ok(());
        }
        let _slot = self.slots.acquire().await;
        if let Err(error) = self.download(&work.id, digest, &own).await {
            let _ = fs::remove_file(&own);
            return Err(error);
        }
        let (cache, digest) = (Arc::clone(&self.cache), digest.to_owned());
        if let Err(error) = spawn_blocking(move || cache.keep(&folder, &digest, &own)).await? {
            tracing::warn!("cannot keep a blob for later: {error}");
        }
        Ok(())
    }

    fn turn(&self, digest: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(digest).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(digest.into(), Arc::downgrade(&turn));
        turn
    }

    async fn download(&self, unit: &str, digest: &str, path: &Path) -> io::Result<()> {
        let file = tokio::fs::File::create_new(path).await?;
        let mut download = Download { file, hash: Hasher::default(), length: 0 };
        let mut lines = self.line.subscribe();
        loop {
            let open = lines.wait_for(|line| line.as_ref().is_some_and(|line| !line.is_closed())).await;
            let Some(line) = open.map_err(io::Error::other)?.clone() else { continue };
            let transfer = self.next_transfer.fetch_add(1, Ordering::Relaxed);
            let fetch = Fetch { transfer, unit: unit.into(), digest: digest.into(), offset: download.length };
            if self.transfer(&line, fetch, &mut download).await? {
                break;
            }
        }
        download.file.flush().await?;
        if digest_of(download.hash) != digest {
            return Err(io::Error::other("what arrived has another digest; upload the blob again"));
        }
        download.file.set_permissions(Permissions::from_mode(0o555)).await
    }

    /// Tells whether the blob is whole. If not, the link has ended.
    async fn transfer(
        &self,
        line: &mpsc::Sender<FromNode>,
        fetch: Fetch,
        into: &mut Download,
    ) -> io::Result<bool> {
        let (waiter, mut arrivals) = mpsc::channel(8);
        self.transfers.lock().retain(|_, waiter| !waiter.is_closed());
        self.transfers.lock().insert(fetch.transfer, waiter);
        // If it fails, the line is closed.
        let _ = line.send(FromNode::Fetch(fetch)).await;
        loop {
            let arrival = tokio::select! {
                biased;
                Some(arrival) = arrivals.recv() => arrival,
                () = line.closed() => return Ok(false),
                () = tokio::time::sleep(LONGEST_PAUSE) => return Err(io::Error::other("the control plane sends nothing")),
            };
            match arrival {
                Arrival::Part(bytes) => {
                    into.hash.add(&bytes);
                    into.length += bytes.len() as u64;
                    into.file.write_all(&bytes).await?;
                }
                Arrival::End(None) => return Ok(true),
                Arrival::End(Some(reason)) => return Err(io::Error::other(reason)),
            }
        }
    }
}

#[cfg(test)]
mod tests;
