//! `pult restore`: a new installation from a backup. It needs no server, and overwrites nothing.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use pult_control::MasterKey;
use pult_control::backup::{self, BackupError, Contents, Restored};
use pult_control::storage::{Chunks, Location, Storage};
use pult_store::{Database, Store};
use secrecy::ExposeSecret as _;

use super::backup::{describe, open, warn_of_lost_blobs};
use crate::failure::Failure;
use crate::roles::{self, BlobOptions, DataFiles, DataFolder};
use crate::ui;

/// The files that make up a SQLite database.
const SQLITE_ENDINGS: [&str; 3] = ["", "-wal", "-shm"];

#[derive(clap::Args)]
pub struct Args {
    /// The backup: a file, or s3://BUCKET/NAME with the AWS_ variables
    #[arg(value_name = "FILE")]
    file: Location,
    /// The data folder of the restored installation
    #[arg(long, env = "PULT_DATA", value_name = "DIR", required_unless_present = "verify_only")]
    data: Option<PathBuf>,
    /// The file with the master key that the installation had when the backup was taken
    #[arg(long, value_name = "FILE", required_unless_present = "verify_only")]
    master_key: Option<PathBuf>,
    /// An empty database, as sqlite:FILE or postgres://… [default: pult.db in the data folder]
    #[arg(long, env = "PULT_DATABASE", value_name = "URL", hide_env_values = true)]
    database: Option<String>,
    /// Check the backup, and the master key if it is given, and restore nothing
    #[arg(long)]
    verify_only: bool,
    #[command(flatten)]
    blobs: BlobOptions,
}

struct Source<'a> {
    file: &'a Location,
    storage: Storage,
    name: &'a str,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let key = args.master_key.as_deref().map(|file| roles::master_key(file, true)).transpose()?;
    let (storage, name) = open(&args.file)?;
    let source = Source { file: &args.file, storage, name };
    let (Some(folder), Some(key), false) = (&args.data, &key, args.verify_only) else {
        source.verify(key.as_ref()).await?;
        if key.is_none() {
            ui::hint(
                "with --master-key, this also checks the key, the backup's seal, and that this version can restore it",
            );
        }
        return Ok(());
    };
    let files = DataFiles::locate(folder, args.database.as_deref(), None)?;
    let blobs = args.blobs.open(folder)?;
    // Verifying takes a while, and should not be for nothing.
    check_vacant(folder, &files, key).await?;
    source.verify(Some(key)).await?;
    let _no_server = DataFolder::lock(folder)?;
    check_vacant(folder, &files, key).await?;

    let spinner = ui::waiting("loading");
    let loaded = match &files.database {
        Database::Sqlite(file) => load_sqlite(&source, key, &files, file, &blobs).await,
        shared => load(&source, key, &files, shared, &blobs).await,
    };
    spinner.finish_and_clear();
    ui::done(&format!("restored to the database {}, as of {}", files.database, loaded?.taken_at));
    tell_next_steps(&args, folder, &files.database);
    Ok(())
}

impl Source<'_> {
    async fn read(&self) -> anyhow::Result<Chunks> {
        let found =
            self.storage.read(self.name).await.with_context(|| format!("cannot read {}", self.file))?;
        found.with_context(|| format!("there is no {}", self.file))
    }

    async fn verify(&self, key: Option<&MasterKey>) -> anyhow::Result<()> {
        let chunks = self.read().await?;
        let spinner = ui::waiting("verifying");
        let verified = backup::verify(chunks, key).await;
        spinner.finish_and_clear();
        let contents = verified.map_err(|error| self.explain(&error))?;
        ui::done(&format!("{} is verified: {}", self.file, describe(&contents)));
        warn_of_lost_blobs(&contents);
        Ok(())
    }

    fn explain(&self, error: &BackupError) -> Failure {
        let hint = match error {
            BackupError::WrongMasterKey => {
                Some("if the key has been rotated since, this backup needs the earlier one")
            }
            BackupError::Damaged(_) => Some("take another copy of it, or an earlier backup"),
            BackupError::Store(error) => error.advice(),
            _ => None,
        };
        hint.into_iter()
            .fold(Failure::new(format!("cannot restore from {}: {error}", self.file)), Failure::hint)
    }
}

/// What replicas have left in the folder is welcome: it may know of revocations that the backup does not.
async fn check_vacant(folder: &Path, files: &DataFiles, key: &MasterKey) -> anyhow::Result<()> {
    let occupied = |place: String, fix: &str| {
        Err(Failure::new(format!("{place} holds an installation already, and a restore overwrites nothing"))
            .hint(fix)
            .into())
    };
    let default = DataFiles::locate(folder, None, None)?;
    for file in [files.database.file(), default.database.file()].into_iter().flatten() {
        for part in ["", "-wal"].map(|ending| beside(file, ending)) {
            if part.metadata().is_ok_and(|part| part.len() > 0) {
                let fix = "name a new folder with --data; or stop the server, and move the database away with its -wal file";
                return occupied(part.display().to_string(), fix);
            }
        }
    }
    if files.master_key.exists()
        && !roles::master_key(&files.master_key, true).is_ok_and(|found| found == *key)
    {
        return occupied(
            format!("{}, which has another master key,", folder.display()),
            "name a new folder with --data",
        );
    }
    if files.database.is_shared() {
        let asking = async {
            let store = Store::connect(&files.database).await?;
            let answer = store.read().await?.holds_installation().await;
            store.close().await;
            answer
        };
        if asking.await.map_err(|error| files.explain(error.into()))? {
            return occupied(
                format!("the database {}", files.database),
                "make a new one with `createdb`, and name that",
            );
        }
    }
    Ok(())
}

/// The file gets its name only when it is whole.
async fn load_sqlite(
    source: &Source<'_>,
    key: &MasterKey,
    files: &DataFiles,
    file: &Path,
    blobs: &Storage,
) -> anyhow::Result<Contents> {
    let draft = std::path::absolute(beside(file, ".restoring"))?;
    let remove_draft =
        || SQLITE_ENDINGS.iter().for_each(|ending| drop(fs::remove_file(beside(&draft, ending))));
    remove_draft();
    let loaded = async {
        let opened = roles::open_private(&draft).with_context(|| format!("cannot write {}", draft.display()));
        // Closing it later would take away SQLite's locks.
        drop(opened?);
        let contents = load(source, key, files, &Database::Sqlite(draft.clone()), blobs).await?;
        let publish = || {
            fs::rename(&draft, file)?;
            pult_disk::sync_parent(&draft)
        };
        publish().with_context(|| format!("cannot write {}", file.display()))?;
        Ok(contents)
    }
    .await;
    remove_draft();
    loaded
}

async fn load(
    source: &Source<'_>,
    key: &MasterKey,
    files: &DataFiles,
    database: &Database,
    blobs: &Storage,
) -> anyhow::Result<Contents> {
    let store = Store::connect(database).await.map_err(|error| files.explain(error.into()))?;
    let loaded = async {
        let restored = backup::restore(source.read().await?, key, &store, blobs).await;
        let Restored { tx, contents, left_out } = restored.map_err(|error| source.explain(&error))?;
        // Before the data, which would refuse a second try.
        if !files.master_key.exists() {
            roles::write_private(&files.master_key, key.to_text().expose_secret())?;
        }
        tx.commit().await.context("the restore may not be complete; if a second try is refused, it is")?;
        anyhow::ensure!(store.forget_old_pages().await?, "something else has the new database open");
        left_out
            .iter()
            .for_each(|table| ui::warn(&format!("the table {table} is not pult's, and was left out")));
        Ok(contents)
    }
    .await;
    store.close().await;
    loaded
}

fn beside(file: &Path, ending: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

fn tell_next_steps(args: &Args, folder: &Path, database: &Database) {
    let mut flags = format!("--data {}", folder.display());
    flags.extend(args.database.as_ref().map(|_| " --database URL"));
    let blobs = args.blobs.blobs.as_ref().map(|place| format!(" --blobs {place}")).unwrap_or_default();
    let replicas = match folder.join("gateway").exists() {
        true => String::new(),
        false => format!(
            " If its gateway/ and registry/ folders have survived, move them into {}.",
            folder.display()
        ),
    };
    ui::note("next:");
    for step in [
        format!("1. Stop the old server for good.{replicas}"),
        format!("2. Start `pult serve {flags}{blobs}` where the replicas look for it. Earlier tokens still work."),
        "3. Once the replicas are back, run `pult replica confirm`. Until then no revocation is reported done.".into(),
        "4. Do again what was done after the backup; docs/operating/backup.md says what replicas bring back.".into(),
    ] {
        ui::note(format!("  {}", ui::line(&step)));
    }
    if database.is_shared() {
        ui::hint(&format!("if you have no admin's token, `pult token recover {flags}` makes one"));
    }
}
