//! Files in a folder. Everything here blocks.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt as _;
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
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        File::open(folder.join(".."))?.sync_all()?;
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
    File::open(target.parent().unwrap_or(target))?.sync_all()
}

pub fn names(folder: &Path) -> io::Result<Vec<String>> {
    match fs::read_dir(folder) {
        Ok(entries) => entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

pub fn remove(file: &Path) -> io::Result<()> {
    match fs::remove_file(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

pub fn sweep(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let idle = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().to_string_lossy().starts_with(DRAFT) && idle() > Some(ABANDONED_AFTER) {
            remove(&entry.path())?;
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
