//! Sending blobs to a node over its link: only those that an open unit of its machine names.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use futures_util::TryStreamExt as _;
use pult_api::fleet::unit::Order;
use pult_api::fleet::wire::{Fetch, MOST_TRANSFERS, ToNode};
use pult_node::frames::Frame;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;

use crate::blobs::Digest;
use crate::error::{Error, Result};
use crate::fleet::units::{self, Status};
use crate::plane::Plane;
use crate::storage::StorageError;

const PART_BYTES: usize = 256 << 10;

/// They end when it is dropped.
pub struct Transfers {
    line: Arc<Line>,
    running: HashMap<u32, AbortHandle>,
}

struct Line {
    plane: Arc<Plane>,
    machine: String,
    link: String,
    /// Bounded, so that a blob is read no faster than the link takes it.
    parts: mpsc::Sender<Frame<ToNode>>,
}

impl Transfers {
    pub fn new(plane: &Arc<Plane>, machine: &str, link: &str) -> (Self, mpsc::Receiver<Frame<ToNode>>) {
        let (parts, outgoing) = mpsc::channel(2);
        let line = Line { plane: Arc::clone(plane), machine: machine.into(), link: link.into(), parts };
        (Self { line: Arc::new(line), running: HashMap::new() }, outgoing)
    }

    pub fn begin(&mut self, fetch: Fetch) -> io::Result<()> {
        self.running.retain(|_, task| !task.is_finished());
        let (line, transfer) = (Arc::clone(&self.line), fetch.transfer);
        if self.running.len() >= MOST_TRANSFERS || self.running.contains_key(&transfer) {
            return Err(io::Error::other("it asks for too many blobs at once"));
        }
        let task = tokio::spawn(async move {
            let error = line.send(fetch).await.err().map(|error| error.into_problem().detail);
            let _ = line.parts.send(Frame::Message(ToNode::Fetched { transfer, error })).await;
        });
        self.running.insert(transfer, task.abort_handle());
        Ok(())
    }

    pub fn end(&mut self, transfer: u32) {
        if let Some(task) = self.running.remove(&transfer) {
            task.abort();
        }
    }
}

impl Drop for Transfers {
    fn drop(&mut self) {
        self.running.values().for_each(AbortHandle::abort);
    }
}

impl Line {
    async fn send(&self, fetch: Fetch) -> Result<()> {
        let digest = self.permitted(&fetch).await?;
        let digest = digest.ok_or_else(|| Error::forbidden("no open order of this machine names it"))?;
        let unavailable = |error: StorageError| {
            tracing::error!("the blob store failed: {error}");
            Error::new(503, "blob_store_unavailable", "the blob store failed; the server's log has the cause")
        };
        let found = self.plane.settings.blobs.storage.read(&digest.file_name()).await.map_err(unavailable)?;
        let mut chunks = found
            .ok_or_else(|| Error::new(503, "blob_missing", "it is not in the blob store; upload it again"))?;
        let mut known = usize::try_from(fetch.offset).unwrap_or(usize::MAX);
        while let Some(mut chunk) = chunks.try_next().await.map_err(unavailable)? {
            known -= chunk.split_to(known.min(chunk.len())).len();
            while !chunk.is_empty() {
                let bytes = chunk.split_to(PART_BYTES.min(chunk.len()));
                if self.parts.send(Frame::Part { transfer: fetch.transfer, bytes }).await.is_err() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    async fn permitted(&self, fetch: &Fetch) -> Result<Option<Digest>> {
        let mut reader = self.plane.store.read().await?;
        // A link that was turned away, or whose token has ended, is not on record.
        if reader.link(&self.machine).await?.is_none_or(|link| link.id != self.link) {
            return Ok(None);
        }
        let unit = reader.unit(&fetch.unit.replace('\0', "")).await?;
        let Some(unit) = unit.filter(|unit| unit.machine == self.machine && unit.status != Status::Ended)
        else {
            return Ok(None);
        };
        let order = units::order(&self.plane, &mut reader, &unit).await?;
        let order = order.and_then(|order| serde_json::from_str::<Order>(order.get()).ok());
        let is_named = order.is_some_and(|order| order.blobs().contains(&fetch.digest.as_str()));
        Ok(fetch.digest.parse().ok().filter(|_| is_named))
    }
}
