//! Private files, and writes that survive a power cut. Everything here blocks.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write as _};
use std::os::unix::fs::{DirBuilderExt as _, OpenOptionsExt as _};
use std::path::Path;

/// Makes whatever is missing of the path, for its owner alone.
pub fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// A new file that only its owner can read. A symbolic link in its place is removed, and not followed.
pub fn write_new(path: &Path, content: &[u8]) -> io::Result<File> {
    remove_file(path)?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(content)?;
    Ok(file)
}

/// The file appears whole, and is on disk when this returns. It takes one writer at a time, and a
/// failure can leave a draft with the extension `new`.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    write_new(&draft, content)?.sync_all()?;
    fs::rename(draft, path)?;
    sync_parent(path)
}

/// Makes the creation, renaming or removal of `path` durable.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    std::path::absolute(path)?.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

/// For a call on a file that may be missing.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// It may be gone already.
pub fn remove_file(path: &Path) -> io::Result<()> {
    if_present(fs::remove_file(path)).map(drop)
}

/// A missing folder has none.
pub fn names(folder: &Path) -> io::Result<Vec<String>> {
    let entries = if_present(fs::read_dir(folder))?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt as _, symlink};

    use super::*;

    #[test]
    fn a_replaced_file_is_private_and_follows_no_link_in_its_drafts_place() {
        let root = tempfile::tempdir().unwrap();
        let (folder, other) = (root.path().join("a/b"), root.path().join("other"));
        assert!(names(&folder).unwrap().is_empty());
        create_folder(&folder).unwrap();
        let file = folder.join("note.json");
        fs::write(&file, "old").unwrap();
        symlink(&other, folder.join("note.new")).unwrap();

        replace(&file, b"new").unwrap();
        assert_eq!(fs::read(&file).unwrap(), b"new");
        assert_eq!([&folder, &file].map(|path| path.metadata().unwrap().mode() & 0o777), [0o700, 0o600]);
        assert_eq!(names(&folder).unwrap(), ["note.json"]);
        assert!(!other.exists());
    }
}
