//! A backup that the server writes to its own destination.

use std::sync::Arc;

use futures_util::TryStreamExt as _;
use pult_api::resource::Phase;
use pult_api::secret::random_bytes;
use pult_api::time::Time;
use pult_engine::{Program, Step, StepError, StepResult};
use pult_store::{Address, Reader};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::reading::Reading;
use super::retention::FileName;
use super::{BackupError, Contents, apart, writing};
use crate::auth::Right;
use crate::error::{Error, Result};
use crate::http::{Command, Endpoint};
use crate::model::programs::Attempt;
use crate::model::{
    About, Creation, Kind, Nothing, Scope, Started, Typed, all, blank, fetch, find, save, untyped,
};
use crate::plane::Plane;
use crate::storage::{Storage, StorageError};

const NO_DESTINATION: &str = "no_backup_destination";

pub struct Backup;

/// A backup at the server's `--backup-to`. It is `ready` once it has been read back from there.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BackupSpec {}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct BackupState {
    /// Its name at the destination.
    pub file: Option<String>,
    /// What reading it back has found.
    pub contents: Option<Contents>,
}

impl Kind for Backup {
    const ABOUT: About = About {
        creation: Creation::Special,
        changeable: false,
        deletable: false,
        takes_parent: false,
        columns: &[
            ("FILE", "/state/file"),
            ("TAKEN", "/state/contents/takenAt"),
            ("BYTES", "/state/contents/size"),
        ],
        ..About::new("Backup", "backups", "backup", Scope::Installation)
    };

    type Spec = BackupSpec;
    type State = BackupState;
    type Private = Nothing;
    type Derived = Nothing;

    fn endpoints() -> Vec<Endpoint> {
        vec![
            Endpoint::command("POST /backups", Right::ChangeInstallation, |command| Box::pin(create(command)))
                .summary("Write a backup to the server's destination, read it back, and remove those past their retention"),
        ]
    }

    fn programs() -> Vec<Program<Plane>> {
        vec![program()]
    }
}

impl Backup {
    /// Oldest first.
    pub async fn all(reader: &mut Reader) -> Result<Vec<Typed<Self>>> {
        let mut all = all::<Self>(reader).await?;
        all.sort_by_key(|backup| backup.created_at);
        Ok(all)
    }
}

fn program() -> Program<Plane> {
    let steps = vec![
        Step::new("writing", write).undone_by(give_up),
        Step::new("reading_back", read_back),
        Step::new("applying_retention", apply_retention),
    ];
    Program { name: "backup", version: 1, steps }
}

fn destination(plane: &Plane) -> Result<&Storage> {
    plane.settings.backups.destination.as_ref().ok_or_else(|| {
        Error::conflict(
            NO_DESTINATION,
            "this process has nowhere to write backups; start each with --backup-to, or with --backup-schedule off",
        )
    })
}

impl From<BackupError> for StepError {
    fn from(error: BackupError) -> Self {
        Self::retry("backup_failed", error.to_string())
    }
}

impl From<StorageError> for StepError {
    fn from(error: StorageError) -> Self {
        BackupError::from(error).into()
    }
}

async fn create(Command { request, writer }: &mut Command) -> Result<Started> {
    request.body_as::<Nothing>()?;
    destination(&request.plane)?;
    for other in Backup::all(&mut writer.tx).await? {
        if !writer.tx.open_operations(&other.address).await?.is_empty() {
            return Err(Error::conflict(
                "backup_running",
                format!("{} is still being written", other.address),
            ));
        }
    }
    let second = Time::now().to_string().replace(['-', ':'], "").replace('T', "-");
    let id = format!("{second:.15}-{}", hex::encode(random_bytes::<3>()));
    let record = untyped::<Backup>(&blank(Address::new(Backup::ABOUT.collection, "", &id), BackupSpec {}))?;
    writer.start("create", (None, &record), &program(), (), false).await
}

async fn write(attempt: Attempt) -> StepResult {
    let destination = destination(&attempt.app)?;
    let (name, epoch) = {
        let mut reader = attempt.app.store.read().await?;
        let file = fetch::<Backup>(&mut reader, attempt.resource()).await?.state.file;
        (file.as_deref().and_then(FileName::parse), reader.snapshot_head().await?.epoch)
    };
    // A backup holds its own operation. Restored, that must write a new file, and not the one that it came from.
    let name = match name.filter(|name| name.epoch == epoch) {
        Some(name) => name.to_string(),
        None => {
            let name = FileName { at: Time::now(), epoch }.to_string();
            update(&attempt, |backup| backup.state.file = Some(name.clone())).await?;
            name
        }
    };
    if destination.has(&name).await? {
        return Ok(());
    }
    let (mut draft, mut chunks) = (destination.draft().await?, writing::take(&attempt.app));
    while let Some(chunk) = chunks.try_next().await? {
        draft.write(&chunk).await?;
    }
    Ok(destination.publish(draft, &name).await?)
}

async fn read_back(attempt: Attempt) -> StepResult {
    let (destination, name) = (destination(&attempt.app)?, file_of(&attempt).await?);
    let chunks = destination.read(&name).await?;
    let chunks = chunks.ok_or_else(|| {
        StepError::retry(
            "backup_failed",
            format!("{name} is not there; all processes need the same --backup-to"),
        )
    })?;
    let plane = Arc::clone(&attempt.app);
    match apart(async move { Reading::start(chunks).await?.finish(Some(&plane.vault)).await }).await {
        Ok(contents) => {
            update(&attempt, |backup| (backup.phase, backup.state.contents) = (Phase::Ready, Some(contents)))
                .await
        }
        Err(error @ (BackupError::Damaged(_) | BackupError::NoBackup)) => {
            destination.remove(&name).await?;
            Err(StepError::fail("backup_damaged", error.to_string()))
        }
        Err(error) => Err(error.into()),
    }
}

async fn apply_retention(attempt: Attempt) -> StepResult {
    let (destination, keep) = (destination(&attempt.app)?, attempt.app.settings.backups.keep);
    let epoch = attempt.app.store.read().await?.snapshot_head().await?.epoch;
    let verified = FileName::parse(&file_of(&attempt).await?);
    let Some(verified) = verified.filter(|name| name.epoch == epoch) else { return Ok(()) };
    let mut files = destination.names().await?;
    // It may hold the only copy of a blob that all later ones lack.
    let all = Backup::all(&mut attempt.app.store.read().await?).await?;
    let complete = all.iter().filter(|it| it.state.contents.as_ref().is_some_and(|it| it.lost_blobs == 0));
    let complete = complete.filter_map(|it| it.state.file.clone()).rfind(|file| files.contains(file));
    let surplus = keep.surplus(&files, verified).into_iter().map(|name| name.to_string());
    for surplus in surplus.filter(|file| Some(file) != complete.as_ref()) {
        destination.remove(&surplus).await?;
        files.retain(|file| *file != surplus);
    }
    destination.sweep().await;
    let is_there =
        |backup: &Typed<Backup>| backup.state.file.as_ref().is_some_and(|file| files.contains(file));
    forget_others(&attempt, |backup| backup.phase != Phase::Ready || !is_there(backup)).await
}

/// A file that was written stays: it is whole, unless reading it back has shown otherwise.
async fn give_up(attempt: Attempt) -> StepResult {
    let fail = |backup: &mut Typed<Backup>| {
        if backup.phase == Phase::Creating {
            backup.phase = Phase::CreateFailed;
        }
    };
    update(&attempt, fail).await?;
    forget_others(&attempt, |backup| backup.phase == Phase::CreateFailed).await
}

async fn file_of(attempt: &Attempt) -> StepResult<String> {
    let backup = fetch::<Backup>(&mut attempt.app.store.read().await?, attempt.resource()).await?;
    Ok(backup.state.file.unwrap_or_default())
}

async fn update(attempt: &Attempt, change: impl FnOnce(&mut Typed<Backup>) + Send) -> StepResult {
    let mut tx = attempt.write().await?;
    let Some(mut backup) = find::<Backup>(&mut tx, attempt.resource()).await? else { return Ok(()) };
    change(&mut backup);
    save::<Backup>(&mut tx, &backup).await?;
    Ok(tx.commit().await?)
}

async fn forget_others(attempt: &Attempt, is_past: impl Fn(&Typed<Backup>) -> bool + Send) -> StepResult {
    let mut tx = attempt.write().await?;
    for backup in Backup::all(&mut tx).await? {
        if backup.address != *attempt.resource() && is_past(&backup) {
            tx.remove(&backup.address).await?;
        }
    }
    Ok(tx.commit().await?)
}
