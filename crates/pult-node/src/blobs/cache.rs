//! The blobs that a node keeps. Those used longest ago go first.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read as _};
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;
use std::time::SystemTime;

use parking_lot::Mutex;
use pult_api::automation::artifact::Hasher;

use super::{digest_of, file_name};

const MOST_BYTES: u64 = if cfg!(test) { 20 } else { 4 << 30 };
const MOST_FILES: usize = 256;

/// Length, mode and time of writing.
type Stamp = (u64, u32, SystemTime);

#[derive(Debug, Default)]
pub struct Cache {
    /// By file name. A file is read again only if it has changed, or after a restart, which may have cut it short.
    verified: Mutex<HashMap<String, Stamp>>,
}

fn stamp(file: &Path) -> io::Result<Stamp> {
    let file = file.metadata()?;
    Ok((file.len(), file.mode(), file.modified()?))
}

fn hash(file: &Path) -> io::Result<String> {
    let (mut file, mut hash, mut buffer) = (File::open(file)?, Hasher::default(), vec![0; 256 << 10]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(digest_of(hash)),
            length => hash.add(&buffer[..length]),
        }
    }
}

impl Cache {
    /// Tells whether `own` now is the blob. If not, it does not exist.
    pub fn lend(&self, folder: &Path, digest: &str, own: &Path) -> bool {
        let name = file_name(digest);
        let _ = fs::remove_file(own);
        let Ok(now) = fs::hard_link(folder.join(&name), own).and_then(|()| stamp(own)) else { return false };
        let is_known = self.verified.lock().get(&name) == Some(&now);
        if is_known || now.1 & 0o777 == 0o555 && hash(own).is_ok_and(|found| found == digest) {
            self.verified.lock().insert(name, now);
            return true;
        }
        tracing::warn!("the kept copy of {digest} has changed, and is fetched again");
        let _ = (fs::remove_file(own), fs::remove_file(folder.join(name)));
        false
    }

    /// `own` has just been verified.
    pub fn keep(&self, folder: &Path, digest: &str, own: &Path) -> io::Result<()> {
        let name = file_name(digest);
        pult_disk::create_folder(folder)?;
        fs::hard_link(own, folder.join(&name))?;
        self.verified.lock().insert(name.clone(), stamp(own)?);
        // Each new link moves a file's change time, so that is its last use.
        let mut others: Vec<_> = fs::read_dir(folder)?
            .flatten()
            .filter(|entry| entry.file_name() != *name)
            .filter_map(|entry| {
                entry.metadata().ok().map(|it| (it.ctime(), it.ctime_nsec(), it.len(), entry.file_name()))
            })
            .collect();
        others.sort_unstable();
        let mut bytes = own.metadata()?.len();
        for (newer, (_, _, length, name)) in others.into_iter().rev().enumerate() {
            bytes += length;
            if bytes > MOST_BYTES || newer + 1 >= MOST_FILES {
                self.verified.lock().remove(&*name.to_string_lossy());
                fs::remove_file(folder.join(name))?;
            }
        }
        Ok(())
    }
}
