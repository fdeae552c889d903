//! The workload's side of the folder that it shares with its supervisor.
//!
//! The calls block: they are few and small, and handing them off would cost each workload a thread.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write as _};
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pult_api::secret::Sha256;
use tokio::time::{Instant, sleep};

use super::{FLOW_FILE, LOCK_FILE, RUNNING_FILE, Running, SPEC_FILE, WorkloadError, WorkloadSpec};
use crate::Flow;

/// The supervisor takes the lock for a moment to learn whether anybody holds it.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);
const LOCK_RETRY: Duration = Duration::from_millis(5);
const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// A folder that no other workload runs in, for as long as this value lives.
pub(super) struct Folder {
    path: PathBuf,
    lock: File,
}

pub(super) fn failed<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl Fn(E) -> WorkloadError {
    move |cause| WorkloadError::File { action, path: path.into(), cause: cause.into() }
}

impl Folder {
    pub async fn claim(path: &Path) -> Result<Self, WorkloadError> {
        let lock_path = path.join(LOCK_FILE);
        let lock =
            File::options().create(true).append(true).open(&lock_path).map_err(failed("open", &lock_path))?;
        let deadline = Instant::now() + LOCK_PATIENCE;
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => sleep(LOCK_RETRY).await,
                Err(TryLockError::WouldBlock) => return Err(WorkloadError::AlreadyRunning(path.into())),
                Err(TryLockError::Error(cause)) => return Err(failed("lock", &lock_path)(cause)),
            }
        }
        // So that a process that never gets to announce itself can still be ended.
        let pid = std::process::id().to_string();
        lock.set_len(0)
            .and_then(|()| (&lock).write_all(pid.as_bytes()))
            .map_err(failed("write", &lock_path))?;
        // Now that the lock is held again, what an earlier process announced would pass for true.
        let running = path.join(RUNNING_FILE);
        pult_disk::remove_file(&running).map_err(failed("remove", &running))?;
        Ok(Self { path: path.into(), lock })
    }

    pub fn load(&self) -> Result<(WorkloadSpec, Flow), WorkloadError> {
        let path = self.path.join(SPEC_FILE);
        let bytes = fs::read(&path).map_err(failed("read", &path))?;
        let spec: WorkloadSpec = serde_json::from_slice(&bytes).map_err(failed("parse", &path))?;

        let path = self.path.join(FLOW_FILE);
        let bytes = fs::read(&path).map_err(failed("read", &path))?;
        if Sha256::of(&bytes) != spec.flow_digest {
            return Err(WorkloadError::FlowChanged(path));
        }
        let document = serde_json::from_slice(&bytes).map_err(failed("parse", &path))?;
        Ok((spec, Flow::from_json(&document).map_err(WorkloadError::FlowRefused)?))
    }

    /// The file appears whole. It is not synced, since it means nothing after a reboot.
    pub fn announce(&self, running: &Running) -> Result<(), WorkloadError> {
        let path = self.path.join(RUNNING_FILE);
        let draft = path.with_extension("draft");
        let bytes = serde_json::to_vec(running).map_err(failed("write", &path))?;
        fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, &path)).map_err(failed("write", &path))
    }

    /// Ends when the spec is gone, or the folder was made anew for another process.
    pub async fn abandoned(&self) {
        // Any other error says nothing, and must not stop a workload that serves.
        while self.is_ours().unwrap_or_else(|error| error.kind() != io::ErrorKind::NotFound) {
            sleep(WATCH_INTERVAL).await;
        }
    }

    fn is_ours(&self) -> io::Result<bool> {
        let same_lock = fs::metadata(self.path.join(LOCK_FILE))?.ino() == self.lock.metadata()?.ino();
        Ok(same_lock && self.path.join(SPEC_FILE).try_exists()?)
    }
}
