//! The node's record of its units, on disk. It is why a unit runs at most once.
//!
//! `units/NAME.note` has a line for the order, and later one for the ending. `units/NAME/` is the unit's own.
//! An empty `done/NAME` stays behind, for a control plane that is restored and sends the order again.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};

use pult_api::secret::{Sha256, random_id};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

const REMEMBERED: usize = 10_000;

pub struct Ledger {
    pub name: String,
    units: PathBuf,
    done: PathBuf,
    _lock: File,
}

#[derive(Serialize, Deserialize)]
pub struct Taken {
    pub id: String,
    pub order: Box<RawValue>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ending {
    pub outcome: Box<RawValue>,
    /// The output's length at the end. What a process left behind writes later is not part of it.
    pub output_bytes: u64,
}

impl Ledger {
    pub fn open(data: &Path) -> io::Result<Self> {
        let (units, done) = (data.join("units"), data.join("done"));
        pult_disk::create_folder(&units)?;
        pult_disk::create_folder(&done)?;
        let lock = File::create(data.join("node.lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another node is using it"),
            TryLockError::Error(error) => error,
        })?;
        // Among the notes, so that they cannot be lost without it.
        let file = units.join("ledger");
        if !file.try_exists()? {
            pult_disk::replace(&file, random_id("ledger").as_bytes())?;
            pult_disk::sync_parent(&units)?;
        }
        let ledger = Self { name: fs::read_to_string(file)?.trim().into(), units, done, _lock: lock };
        ledger.thin_out()?;
        Ok(ledger)
    }

    /// The units that an earlier daemon left. What it was in the middle of writing or removing goes.
    pub fn recover(&self) -> io::Result<Vec<(Taken, Option<Ending>)>> {
        let mut found = Vec::new();
        for entry in fs::read_dir(&self.units)? {
            let path = entry?.path();
            match path.extension().and_then(|extension| extension.to_str()) {
                Some("note") => found.extend(self.read(&path)?),
                Some("new") => fs::remove_file(&path)?,
                None if path.is_dir() && !path.with_extension("note").exists() => remove_folder(&path),
                _ => {}
            }
        }
        Ok(found)
    }

    fn read(&self, note: &Path) -> io::Result<Option<(Taken, Option<Ending>)>> {
        let bytes = fs::read(note)?;
        let mut lines = bytes.split(|&byte| byte == b'\n');
        let Some(taken) = lines.next().and_then(|line| serde_json::from_slice(line).ok()) else {
            tracing::warn!("{} is damaged, so its unit counts as lost", note.display());
            remove_folder(&note.with_extension(""));
            return self.retire(note).map(|()| None);
        };
        Ok(Some((taken, lines.find_map(|line| serde_json::from_slice(line).ok()))))
    }

    pub fn folder(&self, id: &str) -> PathBuf {
        self.units.join(file_name(id))
    }

    pub fn was_done(&self, id: &str) -> bool {
        self.done.join(file_name(id)).exists()
    }

    /// Nothing of the unit may happen before this has returned.
    pub fn take(&self, taken: &Taken) -> io::Result<()> {
        fs::create_dir_all(self.folder(&taken.id))?;
        pult_disk::replace(&self.note(&taken.id), &serde_json::to_vec(taken)?)
    }

    /// The caller syncs the note that it gives, unless the outcome is safe on disk already.
    pub fn end(&self, id: &str, ending: &Ending) -> io::Result<File> {
        let mut note = File::options().append(true).open(self.note(id))?;
        // The break comes first, so that it also closes a line which a crash has cut short.
        note.write_all(&[b"\n", &*serde_json::to_vec(ending)?].concat())?;
        Ok(note)
    }

    pub fn forget(&self, id: &str) -> io::Result<()> {
        self.retire(&self.note(id))
    }

    /// Removes a forgotten unit's files, which can take long.
    pub fn clear(&self, id: &str) -> io::Result<()> {
        remove_folder(&self.folder(id));
        if fastrand::u8(..) == 0 { self.thin_out() } else { Ok(()) }
    }

    fn retire(&self, note: &Path) -> io::Result<()> {
        let trace = self.done.join(note.file_stem().unwrap_or_default());
        if note.try_exists()? {
            fs::rename(note, &trace)?;
            File::create(trace)?;
        }
        Ok(())
    }

    fn thin_out(&self) -> io::Result<()> {
        let traces = fs::read_dir(&self.done)?.flatten();
        let mut traces: Vec<_> = traces
            .filter_map(|trace| Some((trace.metadata().ok()?.modified().ok()?, trace.file_name())))
            .collect();
        traces.sort_unstable();
        traces.iter().rev().skip(REMEMBERED).try_for_each(|(_, name)| fs::remove_file(self.done.join(name)))
    }

    fn note(&self, id: &str) -> PathBuf {
        self.folder(id).with_extension("note")
    }
}

/// An id may hold anything.
fn file_name(id: &str) -> String {
    hex::encode(&Sha256::of(id).0[..12])
}

/// A job can leave files that the node may not remove, which is no reason to stop.
fn remove_folder(folder: &Path) {
    if let Err(error) = pult_disk::if_present(fs::remove_dir_all(folder)) {
        tracing::warn!("cannot remove {}: {error}", folder.display());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn raw(json: &str) -> Box<RawValue> {
        RawValue::from_string(json.into()).unwrap()
    }

    fn with_a_unit() -> (tempfile::TempDir, Ledger) {
        let data = tempfile::tempdir().unwrap();
        let ledger = Ledger::open(data.path()).unwrap();
        ledger.take(&Taken { id: "../a".into(), order: raw("1") }).unwrap();
        (data, ledger)
    }

    #[test]
    fn an_ending_cut_at_any_byte_is_none_and_can_be_written_again() {
        let (_data, ledger) = with_a_unit();
        let (note, ending) = (ledger.note("../a"), Ending { outcome: raw("2"), output_bytes: 30 });
        let start = fs::read(&note).unwrap().len();
        ledger.end("../a", &ending).unwrap();
        let whole = fs::read(&note).unwrap();
        for length in start..whole.len() {
            fs::write(&note, &whole[..length]).unwrap();
            assert!(matches!(&*ledger.recover().unwrap(), [(taken, None)] if taken.id == "../a"));
            ledger.end("../a", &ending).unwrap();
            assert_eq!(ledger.recover().unwrap()[0].1.as_ref().unwrap().output_bytes, 30);
        }
    }

    #[test]
    fn a_forgotten_or_damaged_unit_leaves_only_its_name() {
        for is_damaged in [false, true] {
            let (_data, ledger) = with_a_unit();
            assert!(!ledger.was_done("../a"));
            if is_damaged { fs::write(ledger.note("../a"), "{") } else { ledger.forget("../a") }.unwrap();
            assert!(ledger.recover().unwrap().is_empty());
            assert_eq!(fs::read(ledger.done.join(file_name("../a"))).unwrap(), b"");
            assert!(ledger.was_done("../a") && !ledger.folder("../a").exists());
        }
    }
}
