//! Stage, check, replace, reload and read back; or else restore.

use std::io;

use pult_api::fleet::files::{Aftermath, Confirmed, Fault, File, FilesOutcome};
use pult_api::secret::Sha256;
use tokio_util::sync::CancellationToken;

use super::command::{Hook, checks_staged, stopped};
use super::disk::{self, blocking};
use super::manifest::{Doubts, Manifest};
use super::swap::{Swap, at};
use crate::Work;
use crate::run::processes;

/// In a unit's folder: how it failed, in case the daemon dies before it has said so.
const FAILURE_NOTE: &str = "files-failure.json";

struct Change<'a> {
    work: &'a Work,
    files: &'a [File],
    /// In the order of the swap's entries.
    changed: Vec<&'a File>,
    swap: Swap,
    reloads_begun: usize,
}

pub async fn apply(files: &[File], work: &Work) -> FilesOutcome {
    let recovered = recover(work).await;
    if work.is_resumed {
        return recovered.unwrap_or_else(|| earlier_outcome(work));
    }
    let mut change = match Change::of(files, work) {
        Ok(change) => change,
        Err(error) => return FilesOutcome::Failed(of_disk(error), Aftermath::Untouched),
    };
    match change.carry_out().await {
        Ok(confirmed) => FilesOutcome::Applied(confirmed),
        Err(fault) => take_back(&change.swap, change.reloads_begun, fault, None, work).await,
    }
}

impl<'a> Change<'a> {
    fn of(files: &'a [File], work: &'a Work) -> io::Result<Self> {
        let (mut changed, Doubts(doubts)) = (Vec::new(), Doubts::load(&work.data));
        let confirmed = Manifest::load(&work.data).map(|manifest| manifest.files).unwrap_or_default();
        for file in files {
            let place = work.path(&file.path);
            let is_there = disk::see(&place).map_err(at("read", &place))?.is(&file.content, file.mode);
            // The right bytes may have come without their check and reload, as by hand.
            let sha256 = Sha256::of(&file.content).to_string();
            let is_news = confirmed.iter().any(|old| old.path == file.path && old.sha256 != sha256);
            if !is_there || is_news || doubts.contains(&place) {
                changed.push(file);
            }
        }
        Ok(Self { work, files, swap: Swap::of(&changed, work), changed, reloads_begun: 0 })
    }

    async fn carry_out(&mut self) -> Result<Vec<Confirmed>, Fault> {
        if !self.changed.is_empty() {
            self.replace_and_reload().await?;
        }
        let confirmed = self.read_back()?;
        let manifest = Manifest { unit: self.work.id.clone(), files: confirmed.clone() };
        let place = Manifest::place(&self.work.data);
        blocking(move || disk::note(&place, &manifest)).await.map_err(of_disk)?;
        let _ = std::fs::remove_file(Doubts::place(&self.work.data));
        let _ = self.swap.clear(false);
        Ok(confirmed)
    }

    async fn replace_and_reload(&mut self) -> Result<(), Fault> {
        let contents: Vec<_> = self.changed.iter().map(|file| (file.content.clone(), file.mode)).collect();
        on_disk(&self.swap, move |swap| swap.stage(&contents)).await.map_err(of_disk)?;
        self.check(true).await?;
        if self.work.stop.is_cancelled() {
            return Err(stopped());
        }
        self.swap = on_disk(&self.swap, Swap::begin).await.map_err(of_disk)?;
        on_disk(&self.swap, |swap| swap.replace()).await.map_err(of_disk)?;
        self.check(false).await?;
        for reload in &self.swap.reloads {
            self.reloads_begun += 1;
            reload.run(self.work, &self.work.stop).await?;
        }
        Ok(())
    }

    async fn check(&self, is_staged: bool) -> Result<(), Fault> {
        for (file, entry) in self.changed.iter().zip(&self.swap.entries) {
            let check = Hook::check(file, if is_staged { &entry.staged } else { &entry.place });
            if let Some(check) = check.filter(|_| checks_staged(file) == is_staged) {
                check.run(self.work, &self.work.stop).await?;
            }
        }
        Ok(())
    }

    fn read_back(&self) -> Result<Vec<Confirmed>, Fault> {
        let confirm = |file: &File| {
            let seen =
                disk::see(&self.work.path(&file.path)).ok().filter(|seen| seen.is(&file.content, file.mode));
            let sha256 = seen.and_then(|seen| seen.sha256()).ok_or_else(|| {
                Fault::new(
                    "not_confirmed",
                    format!("something else changed {} before it was read back", file.path),
                )
            })?;
            let is_changed = self.changed.iter().any(|changed| changed.path == file.path);
            Ok(Confirmed {
                path: file.path.clone(),
                rule: file.rule.clone(),
                sha256,
                mode: file.mode,
                is_changed,
            })
        };
        self.files.iter().map(confirm).collect()
    }
}

/// `doubt` says why even a restore that works proves nothing.
async fn take_back(
    swap: &Swap,
    reloads_begun: usize,
    fault: Fault,
    doubt: Option<String>,
    work: &Work,
) -> FilesOutcome {
    let restored = if swap.has_begun { on_disk(swap, |swap| swap.restore()).await } else { Ok(()) };
    let mut aftermath = match &restored {
        Ok(()) if swap.has_begun => doubt.map_or(Aftermath::Restored, Aftermath::NotRestored),
        Ok(()) => Aftermath::Untouched,
        Err(error) => Aftermath::NotRestored(error.to_string()),
    };
    for reload in swap.reloads.iter().take(if swap.has_begun { reloads_begun } else { 0 }) {
        // A stop is what may have led here, and must not end this too.
        let reloaded = reload.run(work, &CancellationToken::new()).await;
        if let (Err(again), Aftermath::Restored) = (reloaded, &aftermath) {
            aftermath =
                Aftermath::NotRestored(format!("the old files are back, but with them {}", again.message));
        }
    }
    let is_in_doubt = matches!(aftermath, Aftermath::NotRestored(_));
    let outcome = FilesOutcome::Failed(fault, aftermath);
    let (noted, data) = (outcome.clone(), work.data.clone());
    let cleared = on_disk(swap, move |swap| {
        if is_in_doubt {
            let mut doubts = Doubts::load(&data);
            doubts.0.extend(swap.entries.iter().map(|entry| entry.place.clone()));
            disk::note(&Doubts::place(&data), &doubts)?;
        }
        // The unit may have been forgotten since.
        let _ = disk::note(&swap.unit_folder.join(FAILURE_NOTE), &noted);
        swap.clear(restored.is_err())
    });
    if let Err(error) = cleared.await {
        tracing::warn!("cannot clear up after a change of files: {error}");
    }
    outcome
}

/// Ends the change that an earlier daemon died in, and gives the outcome if it was this unit's.
async fn recover(work: &Work) -> Option<FilesOutcome> {
    let swap = Swap::left_in(&work.data)?;
    if Manifest::load(&work.data).is_some_and(|manifest| manifest.unit == swap.unit) {
        let _ = swap.clear(false);
        return None;
    }
    let (reloads, doubt) = match prepare_recovery(&swap).await {
        Ok(()) => (swap.reloads.len(), None),
        Err(error) => (0, Some(format!("the old files are back, but were not reloaded: {error}"))),
    };
    let outcome = take_back(&swap, reloads, interrupted(), doubt, work).await;
    (swap.unit == work.id).then_some(outcome)
}

/// Fails unless it is safe to run the reloads again.
async fn prepare_recovery(swap: &Swap) -> io::Result<()> {
    // A reload that reboots the machine would otherwise do so for ever.
    let is_own_child = std::env::var(processes::MARK).is_ok_and(|unit| unit == swap.unit);
    if swap.is_recovering && !swap.reloads.is_empty() || is_own_child {
        return Err(io::Error::other("a reload seems to restart the node"));
    }
    on_disk(swap, Swap::note_recovery).await?;
    // A reload that still runs could end last, and with the new files.
    processes::end(&swap.unit, None).await
}

fn earlier_outcome(work: &Work) -> FilesOutcome {
    disk::recall(&work.folder.join(FAILURE_NOTE)).unwrap_or_else(|| {
        match Manifest::load(&work.data).filter(|manifest| manifest.unit == work.id) {
            Some(manifest) => FilesOutcome::Applied(manifest.files),
            None => FilesOutcome::Failed(interrupted(), Aftermath::Untouched),
        }
    })
}

async fn on_disk<T: Send + 'static>(
    swap: &Swap,
    work: impl FnOnce(Swap) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let swap = swap.clone();
    blocking(move || work(swap)).await
}

fn of_disk(error: io::Error) -> Fault {
    Fault::new("write_failed", error.to_string())
}

fn interrupted() -> Fault {
    Fault::new("interrupted", "the node was restarted in the middle of the change")
}
