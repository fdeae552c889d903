//! Reading and writing single files. A symbolic link in a file's own place is never followed.

use std::fs::{self, OpenOptions};
use std::io::{self, Read as _};
use std::os::unix::fs::{MetadataExt as _, OpenOptionsExt as _};
use std::path::Path;

use pult_api::fleet::files::LARGEST_FILE;
use pult_api::secret::Sha256;
use rustix::fs::OFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub enum Seen {
    Absent,
    Link,
    /// It has no content if it is larger than any rendered file.
    File {
        content: Option<Vec<u8>>,
        mode: u32,
    },
}

impl Seen {
    pub fn is(&self, text: &str, wanted: u32) -> bool {
        matches!(self, Self::File { content: Some(bytes), mode } if bytes == text.as_bytes() && *mode == wanted)
    }

    pub fn sha256(&self) -> Option<String> {
        let Self::File { content: Some(bytes), .. } = self else { return None };
        Some(Sha256::of(bytes).to_string())
    }
}

pub fn see(path: &Path) -> io::Result<Seen> {
    let Some(metadata) = unless_absent(fs::symlink_metadata(path))? else { return Ok(Seen::Absent) };
    if metadata.is_symlink() {
        return Ok(Seen::Link);
    }
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
    let file = OpenOptions::new().read(true).custom_flags(flags).open(path)?;
    let mut bytes = Vec::new();
    file.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes)?;
    Ok(Seen::File { content: (bytes.len() <= LARGEST_FILE).then_some(bytes), mode: metadata.mode() & 0o7777 })
}

pub fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Stores a note of the node's own, whole and durably.
pub fn note(path: &Path, value: &impl Serialize) -> io::Result<()> {
    pult_disk::replace(path, &serde_json::to_vec(value)?)
}

pub fn recall<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// The daemon has one thread, which must not wait for a disk.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
