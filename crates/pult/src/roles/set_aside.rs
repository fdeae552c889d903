//! Keeping the server's own replicas from forgetting an installation whose database is away.
//!
//! A server that starts without its database makes a new installation, whose snapshot would replace theirs.
//! But on one machine, theirs is the only record of what was revoked after the last backup.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use pult_api::time::Time;

const SET_ASIDE: &str = "set-aside";

/// Sees that `folder/name` belongs to no other history than that of `epochs`, and is the latest one that does.
pub fn choose_folder(folder: &Path, name: &str, epochs: &[u64]) -> anyhow::Result<()> {
    let (current, aside) = (folder.join(name), folder.join(SET_ASIDE));
    let is_ours = |path: &Path| {
        let lineage = pult_replica::lineage_in(path)?;
        Some(lineage.ancestors.iter().chain([&lineage.number]).any(|number| epochs.contains(&number.epoch)))
    };
    let is_current_ours = is_ours(&current);
    if is_current_ours == Some(true) {
        return Ok(());
    }
    let kept = fs::read_dir(&aside).into_iter().flatten().flatten();
    let kept = kept.filter(|entry| entry.file_name().to_string_lossy().starts_with(name));
    let returning: Option<PathBuf> = kept.map(|it| it.path()).filter(|it| is_ours(it) == Some(true)).max();

    let rename = |from: &Path, to: &Path| {
        let moving = || -> io::Result<()> {
            fs::create_dir_all(&aside)?;
            fs::rename(from, to)?;
            [aside.as_path(), folder].into_iter().try_for_each(|parent| File::open(parent)?.sync_all())
        };
        moving().with_context(|| format!("cannot move {} to {}", from.display(), to.display()))
    };
    if is_current_ours == Some(false) || returning.is_some() && current.exists() {
        let place = aside.join(format!("{name}-{}", Time::now().millis()));
        rename(&current, &place)?;
        tracing::warn!(
            "the {name}'s folder is not of this database, and is set aside as {}. If a database was lost, stop this \
             server, move the new one away, and restore a backup into {}: that folder then brings back later revocations",
            place.display(),
            folder.display()
        );
    }
    if let Some(returning) = returning {
        rename(&returning, &current)?;
        tracing::info!("{} is of this database, and is the {name}'s folder again", returning.display());
    }
    Ok(())
}
