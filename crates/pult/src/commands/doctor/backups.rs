//! The blob store, the destination of backups, and the last backup.

use std::path::Path;

use pult_control::backup::{self, BackupSettings};
use pult_store::{Database, Schema, Store};

use super::Finding;
use crate::roles::ServeArgs;
use crate::ui;

const FIX_PLACE: &str = "for a folder, check its path and owner; for S3, the bucket and the AWS_ variables";

pub async fn check(args: &ServeArgs) -> Vec<Finding> {
    let Ok((folder, files)) = args.locate() else { return Vec::new() };
    let store = connect(&files.database).await;
    let mut findings = Vec::new();
    if files.database.is_shared() && args.storage.place.blobs.is_none() {
        findings.push(Finding::warning(
            "blobs are in this process's data folder, where other processes cannot read them",
            "with more than one process, give all the same --blobs: S3, or a folder that they share",
        ));
    }
    let blobs = check_blobs(args, &folder, store.as_ref()).await;
    findings
        .push(blobs.unwrap_or_else(|error| Finding::failed(format!("the blob store: {error:#}"), FIX_PLACE)));
    match check_backups(args, &folder, store.as_ref()).await {
        Ok(found) => findings.extend(found),
        Err(error) => {
            findings.push(Finding::failed(format!("the destination of backups: {error:#}"), FIX_PLACE))
        }
    }
    if let Some(store) = store {
        store.close().await;
    }
    findings
}

/// What is wrong with the database is another part's to say.
async fn connect(database: &Database) -> Option<Store> {
    if database.file().is_some_and(|file| !file.exists()) {
        return None;
    }
    let store = Store::connect(database).await.ok()?;
    (store.schema().await.ok()? == Schema::Current).then_some(store)
}

async fn check_blobs(args: &ServeArgs, folder: &Path, store: Option<&Store>) -> anyhow::Result<Finding> {
    let blobs = args.storage.place.open(folder)?;
    blobs.probe().await?;
    if let Some(store) = store
        && let Some(digest) = backup::missing_blobs(&blobs, store).await?.first()
    {
        return Ok(Finding::failed(
            format!("the blob store lacks {digest}, which the database lists"),
            "give every process the same --blobs; upload a lost blob again",
        ));
    }
    Ok(Finding::ok("the blob store can be reached"))
}

async fn check_backups(
    args: &ServeArgs,
    folder: &Path,
    store: Option<&Store>,
) -> anyhow::Result<Vec<Finding>> {
    let BackupSettings { destination: Some(destination), overdue_after, .. } =
        args.storage.backups(folder)?
    else {
        return Ok(Vec::new());
    };
    destination.probe().await?;
    let mut findings = vec![Finding::ok("the destination of backups can be reached")];
    let Some(store) = store else { return Ok(findings) };
    findings.push(match backup::newest_in(&destination, store).await? {
        Some(at) => Finding::ok(format!("the newest backup there was begun {}", ui::ago(at))),
        None => {
            Finding::warning("it holds no backup of this installation", "run `pult backup`, without a file")
        }
    });
    let troubles = backup::troubles(&mut store.read().await?, overdue_after).await?;
    findings.extend(troubles.into_iter().map(|trouble| {
        let fix = match trouble.state {
            "incomplete" => "give every process the same --blobs; upload a lost blob again",
            _ => "see that a worker runs with --backup-to, and try `pult backup`, without a file",
        };
        Finding::failed(trouble.reason, fix)
    }));
    Ok(findings)
}
