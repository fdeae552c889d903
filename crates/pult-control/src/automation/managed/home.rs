//! The folder and the user of one start of a run's binary, and clearing all that it leaves.

use std::os::unix::fs::{DirBuilderExt as _, MetadataExt as _, chown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::process::{Pid, Signal, kill_process};

use super::process::failure;
use crate::error::Result;

/// In the environment of all that the binary starts, with its folder.
pub const MARK: &str = "PULT_RUN_HOME";
pub const KILL_TIME: Duration = Duration::from_secs(5);
const SHARED_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// A folder, and the user whom nothing else has meanwhile.
#[derive(Clone)]
pub struct Home {
    pub folder: PathBuf,
    pub user: Option<u32>,
}

impl Home {
    pub fn make(&self, root: &Path) -> io::Result<()> {
        pult_disk::create_folder(root)?;
        fs::DirBuilder::new().mode(0o700).create(&self.folder)?;
        chown(&self.folder, self.user, self.user)
    }

    /// Its user's, or else those with its mark.
    fn processes(&self) -> io::Result<Vec<Pid>> {
        let mark = [MARK.as_bytes(), b"=", self.folder.as_os_str().as_encoded_bytes()].concat();
        let is_ours = |id: &i32| match self.user {
            Some(user) => fs::read(format!("/proc/{id}/status"))
                .is_ok_and(|status| is_live_process_of(user, &String::from_utf8_lossy(&status))),
            None => fs::read(format!("/proc/{id}/environ"))
                .is_ok_and(|environment| environment.split(|byte| *byte == 0).any(|entry| entry == mark)),
        };
        let all = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        Ok(all.filter(is_ours).filter_map(Pid::from_raw).collect())
    }

    /// Kills its processes until none is seen, and removes the folder.
    pub fn clear(&self) -> io::Result<()> {
        let began = Instant::now();
        while let left @ [_, ..] = &*self.processes()? {
            if began.elapsed() > KILL_TIME {
                return Err(io::Error::other("a process does not end"));
            }
            for &id in left {
                let _ = kill_process(id, Signal::KILL);
            }
            thread::sleep(Duration::from_millis(5));
        }
        if let Some(user) = self.user {
            remove_shared_files(user);
        }
        match fs::remove_dir_all(&self.folder) {
            Err(error) if error.kind() != io::ErrorKind::NotFound && self.user.is_some() => Err(error),
            // The name of the server's own is never used again, so what cannot be removed harms no other run.
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::warn!("cannot remove {}: {error}", self.folder.display());
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub async fn clear_aside(&self) -> Result<()> {
        let home = self.clone();
        tokio::task::spawn_blocking(move || home.clear()).await.map_err(failure)?.map_err(failure)
    }
}

fn is_live_process_of(user: u32, status: &str) -> bool {
    let field =
        |name: &str| status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    let has_ended =
        matches!(field("State:"), Some("Z" | "X")) && matches!(field("Threads:"), Some("0" | "1"));
    field("Uid:").and_then(|id| id.parse().ok()) == Some(user) && !has_ended
}

/// The user's next run may be another namespace's.
fn remove_shared_files(user: u32) {
    for entry in SHARED_FOLDERS.into_iter().flat_map(fs::read_dir).flatten().flatten() {
        // It is of a link itself, and not of what the link names.
        if let Some(file) = entry.metadata().ok().filter(|file| file.uid() == user) {
            let _ =
                if file.is_dir() { fs::remove_dir_all(entry.path()) } else { fs::remove_file(entry.path()) };
        }
    }
}
