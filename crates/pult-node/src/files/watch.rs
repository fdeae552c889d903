//! Noticing that a confirmed file has been changed by something else.

use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use pult_api::fleet::files::{Confirmed, DriftKind, DriftReport, Drifted};

use super::TURN;
use super::disk::{self, Seen};
use super::manifest::Manifest;

/// An inode, and the second of its last change, which no program can set.
type Stamp = Option<(u64, i64)>;

#[derive(Default)]
pub struct Watch {
    /// The manifest and its files, as they were when they were last read.
    stamps: Vec<(PathBuf, Stamp)>,
    said: Option<DriftReport>,
}

impl Watch {
    /// Gives a report if there is news. While nothing changes, it reads no file.
    pub fn look(&mut self, data: &Path, root: Option<&Path>) -> Option<DriftReport> {
        let _turn = TURN.try_lock().ok()?;
        if !self.stamps.is_empty() && self.stamps.iter().all(|(path, then)| stamp(path) == *then) {
            return None;
        }
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().cast_signed();
        let manifest = Manifest::load(data)?;
        let root = root.unwrap_or(Path::new("/"));
        let places: Vec<_> =
            manifest.files.iter().map(|it| root.join(it.path.trim_start_matches('/'))).collect();
        let watched = places.iter().cloned().chain([Manifest::place(data)]);
        self.stamps = watched.map(|path| (path.clone(), stamp(&path))).collect();
        // A file that has only just changed may change again and keep its stamp.
        if self.stamps.iter().filter_map(|(_, stamp)| *stamp).any(|(_, changed)| changed >= now - 1) {
            self.stamps.clear();
        }
        let files =
            manifest.files.iter().zip(&places).filter_map(|(file, place)| drift(file, place)).collect();
        let report = Some(DriftReport { unit: manifest.unit, files });
        if self.said == report {
            return None;
        }
        self.said.clone_from(&report);
        report
    }
}

fn stamp(path: &Path) -> Stamp {
    path.symlink_metadata().ok().map(|metadata| (metadata.ino(), metadata.ctime()))
}

fn drift(file: &Confirmed, place: &Path) -> Option<Drifted> {
    let change = match disk::see(place) {
        Err(_) => DriftKind::Unreadable,
        Ok(Seen::Absent) => DriftKind::Removed,
        Ok(seen) if seen.sha256().as_ref() != Some(&file.sha256) => DriftKind::Edited,
        Ok(Seen::File { mode, .. }) if mode != file.mode => DriftKind::ModeChanged,
        Ok(_) => return None,
    };
    Some(Drifted { path: file.path.clone(), change })
}
