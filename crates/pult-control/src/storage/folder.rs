//! Files in a folder. Everything here blocks.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use rustix::fs::Access;
use tempfile::{NamedTempFile, TempPath};

const DRAFT: &str = ".pult-draft-";
/// Other processes may share the folder, and none leaves a draft untouched for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// It has the mode 0600.
pub fn draft(folder: &Path, is_named: bool) -> io::Result<(File, Option<TempPath>)> {
    if !folder.is_dir() {
        pult_disk::create_folder(folder)?;
        pult_disk::sync_parent(folder)?;
    }
    if !is_named {
        return Ok((tempfile::tempfile_in(folder)?, None));
    }
    let (file, path) = NamedTempFile::with_prefix_in(DRAFT, folder)?.into_parts();
    Ok((file, Some(path)))
}

pub fn publish(file: &File, draft: Option<TempPath>, target: &Path) -> io::Result<()> {
    file.sync_all()?;
    draft.ok_or(io::ErrorKind::CrossesDevices)?.persist(target)?;
    pult_disk::sync_parent(target)
}

pub fn sweep(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let idle = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().to_string_lossy().starts_with(DRAFT) && idle() > Some(ABANDONED_AFTER) {
            pult_disk::remove_file(&entry.path())?;
        }
    }
    Ok(())
}

/// A folder that is missing will do, if it can be made.
pub fn probe(folder: &Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(&folder);
    if !nearest.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    Ok(rustix::fs::access(nearest, Access::WRITE_OK | Access::EXEC_OK)?)
}
