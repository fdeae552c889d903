//! Where blobs and backups go.

use std::path::Path;
use std::time::Duration;

use anyhow::Context as _;
use pult_control::BlobSettings;
use pult_control::backup::{BackupSettings, Keep, Timetable};
use pult_control::storage::{Location, Storage};

const HEADING: &str = "Blobs and backups";

#[derive(clap::Args, Clone)]
pub struct BlobOptions {
    /// The blob store: a folder, or s3://BUCKET/PREFIX with the AWS_ variables [default: blobs in the data folder]
    #[arg(long, env = "PULT_BLOBS", value_name = "PLACE", help_heading = HEADING)]
    pub blobs: Option<Location>,
}

#[derive(clap::Args, Clone)]
pub struct StorageOptions {
    #[command(flatten)]
    pub place: BlobOptions,
    /// The largest blob, in bytes
    #[arg(long, env = "PULT_MAX_BLOB", value_name = "BYTES", default_value_t = 4 << 30, help_heading = "Limits", value_parser = clap::value_parser!(u64).range(1 << 10..=1 << 37))]
    max_blob: u64,
    /// How long a blob that nothing refers to is kept, from its upload or its last use
    #[arg(long, env = "PULT_BLOB_GRACE", value_name = "D", default_value = "24h", help_heading = HEADING, value_parser = parse_grace)]
    blob_grace: Duration,
    /// Write backups to this folder, or to s3://BUCKET/PREFIX
    #[arg(long, env = "PULT_BACKUP_TO", value_name = "PLACE", help_heading = HEADING)]
    backup_to: Option<Location>,
    /// When to write them, as a cron pattern in UTC, or `off`
    #[arg(long, env = "PULT_BACKUP_SCHEDULE", value_name = "CRON", default_value = Timetable::DEFAULT, help_heading = HEADING)]
    backup_schedule: Timetable,
    /// Which backups stay there: the last ones, and one for each of so many hours and days
    #[arg(long, env = "PULT_BACKUP_KEEP", value_name = "COUNTS", default_value = "last=12,hourly=24,daily=30", help_heading = HEADING)]
    backup_keep: Keep,
    /// How old the last backup may get before it is reported as overdue
    #[arg(long, env = "PULT_BACKUP_OVERDUE", value_name = "D", default_value = "15m", help_heading = HEADING, value_parser = humantime::parse_duration)]
    backup_overdue: Duration,
}

fn parse_grace(text: &str) -> Result<Duration, String> {
    let grace = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let is_within = (1..=100 * 366 * 86_400).contains(&grace.as_secs());
    if is_within { Ok(grace) } else { Err("expected 1s to 100years".into()) }
}

impl BlobOptions {
    pub fn open(&self, folder: &Path) -> anyhow::Result<Storage> {
        let place = self.blobs.clone().unwrap_or_else(|| Location::Local(folder.join("blobs")));
        Storage::open(&place, folder).context("--blobs cannot be used")
    }
}

impl StorageOptions {
    pub fn blobs(&self, folder: &Path) -> anyhow::Result<BlobSettings> {
        Ok(BlobSettings {
            storage: self.place.open(folder)?,
            most_bytes: self.max_blob,
            grace: self.blob_grace,
        })
    }

    pub fn backups(&self, folder: &Path) -> anyhow::Result<BackupSettings> {
        let destination = self.backup_to.as_ref().map(|place| Storage::open(place, folder));
        let destination = destination.transpose().context("--backup-to cannot be used")?;
        Ok(BackupSettings {
            destination,
            timetable: self.backup_schedule.clone(),
            keep: self.backup_keep,
            overdue_after: self.backup_overdue,
        })
    }
}
