//! Usage on disk: numbered segment files of batches. Everything here blocks.
//!
//! A segment is removed once all of it is delivered, and no finer position is stored: after a crash
//! its batches go out again, and the control plane knows them by their numbers.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};

use pult_api::secret::random_id;
use pult_api::snapshot::ReplicaRole;
use pult_api::usage::UsageBatch;
use pult_disk::sync_parent;

use super::ledger::Taken;
use crate::folder::{create_file, create_folder};
use crate::{record, role_name};

/// The format's version. Files of another are left alone.
const EXTENSION: &str = "v1";
const QUEUE_BYTES: u64 = 512 << 20;
const SEGMENT_BYTES: u64 = 1 << 20;
/// Keeps a batch within the control plane's limit on a body.
const BATCH_ROWS: usize = 1000;
const BATCH_CHUNKS: usize = 32;
/// What waits in memory while the disk fails: some minutes of a busy replica.
const UNWRITTEN_BATCHES: usize = 1000;
const UNWRITTEN_REQUESTS: u64 = 500_000;

/// The undelivered batches of one segment.
pub struct Parcel {
    pub segment: u64,
    /// As JSON, which goes out as it was stored.
    pub batches: VecDeque<Vec<u8>>,
}

pub struct Queue {
    folder: PathBuf,
    /// New in each process, which therefore need not know the last one's numbers.
    id: String,
    last_batch: u64,
    last_segment: u64,
    /// The length of each segment.
    segments: BTreeMap<u64, u64>,
    /// The last segment, while it takes more batches.
    open: Option<File>,
    /// Numbered already, since a write that failed may have reached the disk.
    unwritten: VecDeque<UsageBatch>,
    capacity: u64,
    losing: bool,
    losing_activity: bool,
    bytes_gauge: metrics::Gauge,
    lost_counter: metrics::Counter,
    lost_activity_counter: metrics::Counter,
}

impl Queue {
    pub fn open(data: &Path, role: ReplicaRole) -> io::Result<Self> {
        let folder = data.join("usage");
        create_folder(&folder)?;
        let mut segments = BTreeMap::new();
        for file in fs::read_dir(&folder)? {
            let file = file?;
            if let Some((number, EXTENSION)) = file.file_name().to_string_lossy().split_once('.')
                && let Ok(number) = number.parse()
            {
                segments.insert(number, file.metadata()?.len());
            }
        }
        let queue = Self {
            folder,
            id: random_id("queue"),
            last_batch: 0,
            last_segment: segments.keys().next_back().copied().unwrap_or(0),
            segments,
            open: None,
            unwritten: VecDeque::new(),
            capacity: QUEUE_BYTES,
            losing: false,
            losing_activity: false,
            bytes_gauge: metrics::gauge!("pult_usage_queue_bytes", "role" => role_name(role)),
            lost_counter: metrics::counter!("pult_usage_dropped_requests_total", "role" => role_name(role)),
            lost_activity_counter: metrics::counter!("pult_activity_dropped_requests_total", "role" => role_name(role)),
        };
        queue.bytes_gauge.set(queue.bytes() as f64);
        Ok(queue)
    }

    /// Stores it durably. What a failing disk refuses waits for the next push, and what has no room is
    /// counted as lost. Single requests get only half of the room, so they are lost long before sums are.
    pub fn push(&mut self, Taken { rows, activity, dropped_notes }: Taken) {
        self.lose_activity(dropped_notes, "more requests ended than memory holds between two writes");
        let (mut rows, mut activity) = (rows.into_iter().peekable(), activity.into_iter().peekable());
        while rows.peek().is_some() || activity.peek().is_some() {
            self.last_batch += 1;
            let mut batch = UsageBatch {
                queue: self.id.clone(),
                number: self.last_batch,
                rows: rows.by_ref().take(BATCH_ROWS).collect(),
                activity: activity.by_ref().take(BATCH_CHUNKS).collect(),
            };
            let waiting: u64 = self.unwritten.iter().map(single_requests).sum();
            if self.bytes() >= self.capacity / 2 || waiting >= UNWRITTEN_REQUESTS {
                self.lose_activity(single_requests(&batch), "the queue has room only for sums");
                batch.activity = Vec::new();
            } else if dropped_notes == 0 {
                self.losing_activity = false;
            }
            if !batch.rows.is_empty() || !batch.activity.is_empty() {
                self.unwritten.push_back(batch);
            }
        }
        while let Some(batch) = self.unwritten.pop_front() {
            match self.append(&batch) {
                Ok(()) => self.losing = false,
                Err(error)
                    if error.kind() == io::ErrorKind::FileTooLarge
                        || self.unwritten.len() >= UNWRITTEN_BATCHES =>
                {
                    self.lose(&batch, &error.to_string());
                }
                Err(_) => {
                    self.unwritten.push_front(batch);
                    break;
                }
            }
        }
        self.bytes_gauge.set(self.bytes() as f64);
    }

    pub fn has_unwritten(&self) -> bool {
        !self.unwritten.is_empty()
    }

    pub fn lose(&mut self, batch: &UsageBatch, reason: &str) {
        self.lose_activity(single_requests(batch), reason);
        self.lost_counter.increment(batch.rows.iter().map(|row| row.counts.requests).sum());
        if !batch.rows.is_empty() && !std::mem::replace(&mut self.losing, true) {
            tracing::error!("usage is being dropped: {reason}; pult_usage_dropped_requests_total counts it");
        }
    }

    fn lose_activity(&mut self, requests: u64, reason: &str) {
        self.lost_activity_counter.increment(requests);
        if requests > 0 && !std::mem::replace(&mut self.losing_activity, true) {
            tracing::warn!(
                "activity is being dropped: {reason}; pult_activity_dropped_requests_total counts it"
            );
        }
    }

    /// Removes the segment that was `delivered`, and reads the oldest one left. After an error, such as
    /// a lack of descriptors, that one is still there.
    pub fn next_after(&mut self, delivered: Option<u64>) -> io::Result<Option<Parcel>> {
        if let Some(segment) = delivered
            && self.segments.remove(&segment).is_some()
        {
            // If it stays, it is only delivered once more after a restart.
            let _ = fs::remove_file(self.path(segment));
            self.bytes_gauge.set(self.bytes() as f64);
        }
        let Some(&segment) = self.segments.keys().next() else { return Ok(None) };
        if segment == self.last_segment {
            self.open = None;
        }
        let (mut batches, read) = (VecDeque::new(), fs::read(self.path(segment)));
        let read = match read {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            read => read,
        };
        if let Err(error) = read.and_then(|bytes| decode_segment(&bytes, &mut batches)) {
            tracing::error!("the usage in the rest of {} is lost: {error}", self.path(segment).display());
        }
        Ok(Some(Parcel { segment, batches }))
    }

    fn append(&mut self, batch: &UsageBatch) -> io::Result<()> {
        let record = record::encode(batch)?;
        if self.bytes() + record.len() as u64 > self.capacity {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "the queue on disk is full"));
        }
        // After an error the file stays closed, so that nothing is ever written behind a torn record.
        let mut file = match self.open.take() {
            Some(file) => file,
            None => {
                self.last_segment += 1;
                let path = self.path(self.last_segment);
                let file = create_file(&path)?;
                sync_parent(&path)?;
                file
            }
        };
        let length = self.segments.entry(self.last_segment).or_default();
        *length += record.len() as u64;
        file.write_all(&record)?;
        file.sync_data()?;
        self.open = (*length < SEGMENT_BYTES).then_some(file);
        Ok(())
    }

    fn bytes(&self) -> u64 {
        self.segments.values().sum()
    }

    fn path(&self, segment: u64) -> PathBuf {
        self.folder.join(format!("{segment:012}.{EXTENSION}"))
    }
}

fn single_requests(batch: &UsageBatch) -> u64 {
    batch.activity.iter().map(|chunk| u64::from(chunk.requests)).sum()
}

fn decode_segment(mut rest: &[u8], batches: &mut VecDeque<Vec<u8>>) -> io::Result<()> {
    while !rest.is_empty() {
        batches.push_back(record::read_json(&mut rest)?);
    }
    Ok(())
}
