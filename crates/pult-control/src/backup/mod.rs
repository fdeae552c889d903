//! Backups: writing one, checking one, and restoring from one.

mod download;
mod format;
mod inspect;
mod kind;
mod reading;
mod restore;
mod retention;
mod schedule;
mod writing;

use std::time::Duration;

pub(crate) use download::endpoint as download_endpoint;
pub use inspect::{Trouble, missing_blobs, newest_in, troubles};
pub(crate) use kind::Backup;
pub use reading::{Contents, is_backup, verify};
pub use restore::{Restored, restore};
pub use retention::Keep;
pub use schedule::Timetable;
pub(crate) use schedule::{is_scheduled, seed};
use tokio_util::sync::CancellationToken;

use crate::storage::{Storage, StorageError};

#[derive(Default)]
pub struct BackupSettings {
    pub destination: Option<Storage>,
    pub timetable: Timetable,
    pub keep: Keep,
    /// How old the last backup may get before it needs attention.
    pub overdue_after: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("it is not a backup of pult")]
    NoBackup,
    #[error("the backup is damaged: {0}")]
    Damaged(String),
    #[error("the backup has the format of a newer pult; use that version")]
    NewerFormat,
    #[error(
        "the backup was written by pult {version} with schema {found}, and this one knows {known}; use that version"
    )]
    NewerSchema { version: String, found: i64, known: i64 },
    #[error("the master key is not the one that the installation had when this backup was taken")]
    WrongMasterKey,
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Store(#[from] pult_store::Error),
    #[error("{0}")]
    Other(String),
}

type Result<T, E = BackupError> = std::result::Result<T, E>;

impl From<crate::error::Error> for BackupError {
    fn from(error: crate::error::Error) -> Self {
        Self::Other(error.0.detail)
    }
}

impl From<BackupError> for crate::error::Error {
    fn from(error: BackupError) -> Self {
        match error {
            BackupError::Store(error) => error.into(),
            error => Self::internal(error),
        }
    }
}

/// Runs `work` on a thread of its own, so that its compressing holds up no request. Dropping this stops it.
async fn apart<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let (stop, runtime) = (CancellationToken::new(), tokio::runtime::Handle::current());
    let _stop_when_dropped = stop.clone().drop_guard();
    let ended = tokio::task::spawn_blocking(move || runtime.block_on(stop.run_until_cancelled(work))).await;
    ended.ok().flatten().unwrap_or_else(|| Err(BackupError::Other("the backup crashed; see the log".into())))
}
