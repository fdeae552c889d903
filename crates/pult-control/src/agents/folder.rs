//! A workload's folder, as its supervisor reads it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::PathBuf;

use pult_api::secret::Sha256;
use pult_flow::workload::{FLOW_FILE, LOCK_FILE, RUNNING_FILE, Running, SPEC_FILE, WorkloadSpec};
use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;

use super::logs::Log;

pub struct Folder(pub PathBuf);

impl Folder {
    fn read<T: DeserializeOwned>(&self, file: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.0.join(file)).ok()?).ok()
    }

    pub fn is_alive(&self) -> io::Result<bool> {
        let lock = match File::open(self.0.join(LOCK_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            other => other?,
        };
        match lock.try_lock_shared() {
            // Closing is not enough while a child that is being spawned shares the descriptor.
            Ok(()) => lock.unlock().map(|()| false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// The process, if one is alive and has announced itself.
    pub fn running(&self) -> io::Result<Option<Running>> {
        Ok(if self.is_alive()? { self.read(RUNNING_FILE) } else { None })
    }

    /// While the lock is held, the id in it is the workload's and no later process's.
    pub fn pid(&self) -> io::Result<Option<Pid>> {
        let pid = self.read(LOCK_FILE).and_then(Pid::from_raw);
        Ok(if self.is_alive()? { pid } else { None })
    }

    /// Does not wait for the workload's turn, which a slow start may hold.
    pub fn kill(&self) {
        if let Ok(Some(pid)) = self.pid() {
            let _ = kill_process(pid, Signal::KILL);
        }
    }

    pub fn spec(&self) -> Option<WorkloadSpec> {
        self.read(SPEC_FILE)
    }

    pub fn flow_digest(&self) -> Option<Sha256> {
        fs::read(self.0.join(FLOW_FILE)).ok().map(Sha256::of)
    }

    pub fn log(&self) -> Log {
        Log::in_folder(&self.0)
    }
}
