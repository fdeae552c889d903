//! A folder that is being filled, to be packed.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context as _, Result};
use walkdir::WalkDir;

pub struct Tree(pub PathBuf);

impl Tree {
    /// Where `path` goes. Its folder exists.
    pub fn place(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let place = self.0.join(path);
        fs::create_dir_all(place.parent().unwrap_or(&self.0))?;
        Ok(place)
    }

    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
        let place = self.place(path)?;
        fs::write(&place, contents).with_context(|| format!("cannot write {}", place.display()))
    }

    /// Copies a file, or a folder with all that is in it.
    pub fn copy(&self, from: &Path, to: &str) -> Result<()> {
        if !from.is_dir() {
            let copied = fs::copy(from, self.place(to)?);
            return copied.map(drop).with_context(|| format!("cannot copy {}", from.display()));
        }
        for file in files(from)? {
            self.write(Path::new(to).join(&file), fs::read(from.join(&file))?)?;
        }
        Ok(())
    }

    /// Sets each mode and time, so that neither the umask nor the clock shows in what is packed.
    pub fn settle(&self, time: u64) -> Result<()> {
        for entry in WalkDir::new(&self.0) {
            let entry = entry?;
            let path = entry.path().strip_prefix(&self.0)?;
            let mode = if entry.file_type().is_dir() { 0o755 } else { mode(path) };
            fs::set_permissions(entry.path(), Permissions::from_mode(mode))?;
            File::open(entry.path())?.set_modified(UNIX_EPOCH + Duration::from_secs(time))?;
        }
        Ok(())
    }
}

fn mode(file: &Path) -> u32 {
    let programs = ["bin/pult", "DEBIAN/postinst", "DEBIAN/postrm", "DEBIAN/prerm"];
    match file.extension() {
        _ if programs.iter().any(|program| file.ends_with(program)) => 0o755,
        Some(extension) if extension == "env" => 0o600,
        _ => 0o644,
    }
}

/// In order, relative to the folder, and without what an editor or a build has left there.
pub fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_stray = |name: &str| name.starts_with('.') || name.ends_with('~') || name == "target";
    let entries = WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for entry in entries.filter_entry(|entry| !is_stray(&entry.file_name().to_string_lossy())) {
        let entry = entry?;
        if entry.file_type().is_file() {
            files.push(entry.path().strip_prefix(folder)?.into());
        }
    }
    Ok(files)
}
