//! The folder of tasks, which all of an agent's processes share, and its bounds.
//!
//! One task's file is small and never synced, so those calls block. A pass over the folder takes a thread.

use std::collections::{BTreeMap, BinaryHeap};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use a2a::Task;
use pult_api::secret::Sha256;
use pult_disk::names;
use tokio::sync::Notify;

use super::journal::{self, Reader, Writer};

const MAX_BYTES: u64 = 64 << 20;
/// What a smaller task counts as, which bounds their number too.
const MIN_TASK_BYTES: u64 = 16 << 10;
const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 3600);
const SWEEP_AFTER_BYTES: u64 = MAX_BYTES / 8;
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);

/// Whom the registry says a request is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Caller(pub Sha256);

impl Caller {
    pub fn new(id: &[u8]) -> Self {
        Self(Sha256::of(id))
    }

    pub fn conversation(self, context_id: &str) -> Sha256 {
        Sha256::of([&self.0.0, context_id.as_bytes()].concat())
    }

    /// Starts the names of the caller's files, so that no id can name another's.
    fn prefix(self) -> String {
        format!("{:.32}.", self.0)
    }
}

pub(super) struct Store {
    folder: PathBuf,
    written: AtomicU64,
    grown: Notify,
}

impl Store {
    pub fn new(data_folder: &Path) -> Self {
        Self { folder: data_folder.join("tasks"), written: AtomicU64::new(0), grown: Notify::new() }
    }

    pub fn create(&self, caller: Caller, opening: &Task) -> io::Result<Writer> {
        let path = self.path(caller, &opening.id);
        match Writer::create(&path, opening) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                pult_disk::create_folder(&self.folder)?;
                Writer::create(&path, opening)
            }
            created => created,
        }
    }

    pub fn open(&self, caller: Caller, id: &str) -> io::Result<Option<Reader>> {
        let is_uuid = id.len() == 36 && id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        if is_uuid { Reader::open(&self.path(caller, id)) } else { Ok(None) }
    }

    pub fn ids(&self, caller: Caller) -> io::Result<Vec<String>> {
        let prefix = caller.prefix();
        Ok(names(&self.folder)?
            .iter()
            .filter_map(|name| name.strip_prefix(&prefix))
            .map(Into::into)
            .collect())
    }

    pub fn count_ended(&self, bytes: u64) {
        if self.written.fetch_add(bytes.max(MIN_TASK_BYTES), Ordering::Relaxed) >= SWEEP_AFTER_BYTES {
            self.written.store(0, Ordering::Relaxed);
            self.grown.notify_one();
        }
    }

    /// Never ends.
    pub async fn keep_bounded(&self) {
        loop {
            if self.folder.exists() {
                let folder = self.folder.clone();
                let swept = tokio::task::spawn_blocking(move || sweep(&folder, MAX_BYTES)).await;
                if let Ok(Err(error)) = swept {
                    tracing::warn!("cannot remove old tasks: {error}");
                }
            }
            let _ = tokio::time::timeout(SWEEP_INTERVAL, self.grown.notified()).await;
        }
    }

    fn path(&self, caller: Caller, id: &str) -> PathBuf {
        self.folder.join(caller.prefix() + id)
    }
}

/// Removes expired tasks, and then the oldest of whichever caller holds most, until the rest fit.
fn sweep(folder: &Path, max_bytes: u64) -> io::Result<()> {
    // Another process may sweep too, so a file may be gone at any point.
    let remove = |name: &str| {
        let path = folder.join(name);
        let is_running = File::open(&path).and_then(|file| journal::is_running(&file)).unwrap_or(false);
        if is_running { Ok(()) } else { pult_disk::remove_file(&path) }
    };
    let names = names(folder)?;
    let mut by_caller = BTreeMap::<&str, Vec<(SystemTime, &str, u64)>>::new();
    for name in &names {
        let (Some((caller, _)), Ok(file)) = (name.split_once('.'), fs::metadata(folder.join(name))) else {
            continue;
        };
        let written = file.modified()?;
        if written.elapsed().is_ok_and(|age| age > MAX_AGE) {
            remove(name)?;
        } else {
            by_caller.entry(caller).or_default().push((written, name, file.len().max(MIN_TASK_BYTES)));
        }
    }
    let mut holders = BinaryHeap::new();
    for mut tasks in by_caller.into_values() {
        tasks.sort_unstable_by(|a, b| b.cmp(a));
        holders.push((tasks.iter().map(|task| task.2).sum::<u64>(), tasks));
    }
    let mut total: u64 = holders.iter().map(|(held, _)| held).sum();
    while total > max_bytes
        && let Some((held, mut tasks)) = holders.pop()
        && let Some((_, name, bytes)) = tasks.pop()
    {
        remove(name)?;
        total -= bytes;
        holders.push((held - bytes, tasks));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::tests::opening;

    #[test]
    fn who_holds_most_gives_way_first_but_never_with_a_running_task() {
        let folder = tempfile::tempdir().unwrap();
        let (store, quiet, busy) = (Store::new(folder.path()), Caller::new(b"quiet"), Caller::new(b"busy"));
        let add = |caller| {
            let task = opening();
            (store.create(caller, &task).unwrap(), task.id)
        };
        let sorted =
            |caller| Vec::from_iter(std::collections::BTreeSet::from_iter(store.ids(caller).unwrap()));
        let (expired, early) = (add(quiet).1, [add(quiet).1, add(quiet).1]);
        let long_ago = SystemTime::now() - MAX_AGE - Duration::from_secs(1);
        File::open(store.path(quiet, &expired)).unwrap().set_modified(long_ago).unwrap();
        let (_writer, running) = add(busy);
        let flood: Vec<_> = (0..20).map(|_| add(busy).1).collect();

        sweep(&store.folder, 5 * MIN_TASK_BYTES).unwrap();
        assert_eq!(sorted(quiet), early);
        assert_eq!(sorted(busy), [&[running], &flood[17..]].concat());
    }
}
