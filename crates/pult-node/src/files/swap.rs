//! A change of several files that can be taken back, also by the daemon that starts after a crash.
//!
//! New files are staged beside their places. An old file is kept as a hard link, so it comes back
//! with its owner, mode and attributes.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt as _, MetadataExt as _, PermissionsExt as _, fchown};
use std::path::{Path, PathBuf};

use pult_api::fleet::files::File;
use pult_api::secret::Sha256;
use pult_disk::{sync_parent, write_new};
use serde::{Deserialize, Serialize};

use super::command::Hook;
use super::disk::{self, unless_absent};
use crate::Work;

#[derive(Clone, Serialize, Deserialize)]
pub struct Swap {
    pub unit: String,
    /// Where that unit looks for its outcome after a crash.
    pub unit_folder: PathBuf,
    note: PathBuf,
    /// One for each file that differs.
    pub entries: Vec<Entry>,
    /// Those that had to be made, outermost first.
    folders: Vec<PathBuf>,
    /// Each once, in the order of their rules.
    pub reloads: Vec<Hook>,
    /// From here on, files may have been replaced.
    pub has_begun: bool,
    /// A daemon has begun to take it back after a crash.
    pub is_recovering: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub place: PathBuf,
    pub staged: PathBuf,
    kept: PathBuf,
    old_inode: Option<u64>,
}

impl Swap {
    pub fn of(changed: &[&File], work: &Work) -> Self {
        let (mut entries, mut folders, mut reloads) = (Vec::new(), Vec::new(), Vec::<Hook>::new());
        for file in changed {
            let place = work.path(&file.path);
            let missing = place.ancestors().skip(1).take_while(|folder| folder.symlink_metadata().is_err());
            folders.extend(missing.map(PathBuf::from));
            let reload = Hook::reload(file, &place);
            reloads
                .extend(reload.filter(|reload| reloads.iter().all(|other| other.command != reload.command)));
            // Hidden, and without the file's ending, so that no `conf.d/*.conf` takes them in.
            let stem = Sha256::of(format!("{} {}", work.id, file.path));
            let beside = |ending| place.with_file_name(format!(".pult-{stem:.16}.{ending}"));
            entries.push(Entry { staged: beside("new"), kept: beside("old"), old_inode: None, place });
        }
        folders.sort();
        folders.dedup();
        let (unit, unit_folder, note) = (work.id.clone(), work.folder.clone(), Self::note_in(&work.data));
        Self { unit, unit_folder, note, entries, folders, reloads, has_begun: false, is_recovering: false }
    }

    fn note_in(data: &Path) -> PathBuf {
        data.join("files-in-change.json")
    }

    pub fn left_in(data: &Path) -> Option<Self> {
        disk::recall(&Self::note_in(data))
    }

    /// Takes a content and a mode for each entry.
    pub fn stage(&self, contents: &[(String, u32)]) -> io::Result<()> {
        // Not synced: to lose this note would only leave staged files behind.
        write_new(&self.note, &serde_json::to_vec(self)?)?;
        for folder in &self.folders {
            DirBuilder::new().mode(0o755).create(folder).map_err(at("make", folder))?;
            // Whatever the daemon's umask, services must be able to reach their files.
            fs::set_permissions(folder, Permissions::from_mode(0o755)).map_err(at("make", folder))?;
            sync_parent(folder)?;
        }
        let mut pairs = self.entries.iter().zip(contents);
        pairs.try_for_each(|(entry, (content, mode))| {
            entry.stage(content, *mode).map_err(at("write", &entry.place))
        })
    }

    /// Keeps the old files, and notes that they are about to be replaced.
    pub fn begin(mut self) -> io::Result<Self> {
        for entry in &mut self.entries {
            let Some(old) = unless_absent(entry.place.symlink_metadata())? else { continue };
            fs::hard_link(&entry.place, &entry.kept).map_err(at("keep a hard link to", &entry.place))?;
            sync_parent(&entry.kept)?;
            entry.old_inode = Some(old.ino());
        }
        self.has_begun = true;
        disk::note(&self.note, &self).map(|()| self)
    }

    pub fn note_recovery(mut self) -> io::Result<()> {
        self.is_recovering = true;
        disk::note(&self.note, &self)
    }

    pub fn replace(&self) -> io::Result<()> {
        for entry in &self.entries {
            fs::rename(&entry.staged, &entry.place).map_err(at("replace", &entry.place))?;
        }
        self.entries.iter().try_for_each(|entry| sync_parent(&entry.place))
    }

    /// Puts back all that it can, and may be repeated.
    pub fn restore(&self) -> io::Result<()> {
        let results: Vec<_> =
            self.entries.iter().map(|it| it.restore().map_err(at("restore", &it.place))).collect();
        results.into_iter().collect()
    }

    /// Removes what was staged, and the new folders that are empty. Old files that could not be put back stay.
    pub fn clear(&self, keeps_old_files: bool) -> io::Result<()> {
        for entry in &self.entries {
            let _ = fs::remove_file(&entry.staged);
            if !keeps_old_files {
                let _ = fs::remove_file(&entry.kept);
            }
        }
        for folder in self.folders.iter().rev() {
            let _ = fs::remove_dir(folder);
        }
        unless_absent(fs::remove_file(&self.note)).map(drop)
    }
}

impl Entry {
    fn stage(&self, content: &str, mode: u32) -> io::Result<()> {
        let file = write_new(&self.staged, content.as_bytes())?;
        if let Some(old) = unless_absent(self.place.symlink_metadata())?.filter(fs::Metadata::is_file) {
            fchown(&file, Some(old.uid()), Some(old.gid()))?;
        }
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()
    }

    fn restore(&self) -> io::Result<()> {
        match self.old_inode {
            Some(_) => unless_absent(fs::rename(&self.kept, &self.place)),
            None => unless_absent(fs::remove_file(&self.place)),
        }?;
        if unless_absent(self.place.symlink_metadata())?.map(|now| now.ino()) != self.old_inode {
            return Err(io::Error::other("the old file is gone"));
        }
        unless_absent(sync_parent(&self.place)).map(drop)
    }
}

pub fn at(verb: &'static str, path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("cannot {verb} {}: {error}", path.display()))
}
