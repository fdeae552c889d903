//! The server's folder: its lock, its master key and the first admin's token.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write as _};
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow};
use pult_api::secret::{TOKEN_PREFIX, random_secret};
use pult_control::{ControlPlane, MasterKey, OpenError};
use pult_store::Database;
use secrecy::{ExposeSecret as _, SecretString};

use crate::failure::Failure;

pub const ADMIN_TOKEN_FILE: &str = "admin.token";
/// Tells the command line where the server of this folder listens.
pub const URL_FILE: &str = "server.url";
const MASTER_KEY_FILE: &str = "master.key";
const LOCK_FILE: &str = "lock";

pub fn default_data_folder() -> anyhow::Result<PathBuf> {
    let home = dirs::data_dir()
        .ok_or_else(|| Failure::new("this user has no data folder").hint("name one with --data"))?;
    Ok(home.join("pult"))
}

/// What may lie outside the folder.
pub struct DataFiles {
    pub database: Database,
    pub master_key: PathBuf,
}

impl DataFiles {
    pub fn locate(folder: &Path, database: Option<&str>, master_key: Option<&Path>) -> anyhow::Result<Self> {
        Ok(Self {
            database: database
                .map_or_else(|| Ok(Database::Sqlite(folder.join("pult.db"))), Database::parse)
                .map_err(|cause| anyhow!("--database cannot be used: {cause}"))?,
            master_key: master_key.map_or_else(|| folder.join(MASTER_KEY_FILE), Into::into),
        })
    }

    pub fn explain(&self, error: OpenError) -> anyhow::Error {
        match error {
            OpenError::WrongMasterKey => {
                let file = self.master_key.display();
                Failure::new(format!(
                    "the master key in {file} is not the one that this data was encrypted with"
                ))
                .hint("put back the original key, or name its file with --master-key-file")
                .into()
            }
            error => {
                let failure = Failure::new(format!("cannot open the database {}: {error}", self.database));
                match advice_for(&error).filter(|_| self.database.is_shared()) {
                    Some(advice) => failure.hint(advice).into(),
                    None => failure.into(),
                }
            }
        }
    }
}

pub fn advice_for(error: &OpenError) -> Option<&'static str> {
    match error {
        OpenError::WrongMasterKey => Some("name the installation's key with --master-key-file"),
        OpenError::Store(error) => error.advice(),
        _ => None,
    }
}

/// Waits for whoever else is changing the folder's secrets, and keeps others out until the result is dropped.
pub fn take_turn(folder: &Path) -> anyhow::Result<File> {
    File::open(folder)
        .and_then(|turn| turn.lock().map(|()| turn))
        .with_context(|| format!("cannot lock the folder {}", folder.display()))
}

/// For a folder that [`has_served`], beside a PostgreSQL database without an installation.
pub const EMPTY_DATABASE: &str = "the database is empty, though a server has run in this data folder";
pub const EMPTY_DATABASE_HINT: &str = "if the data was lost, run `pult restore`; if it is on SQLite, `pult migrate --to`; \
    for a new installation, name a new folder with --data";

pub fn has_served(folder: &Path) -> bool {
    folder.join(URL_FILE).exists()
}

pub fn is_served(folder: &Path) -> bool {
    File::open(folder.join(LOCK_FILE))
        .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// No server runs on a SQLite file, from whichever folder, while the result lives.
pub fn lock_database(database: &Database) -> anyhow::Result<Option<File>> {
    let Some(file) = database.file() else { return Ok(None) };
    let unusable = || format!("cannot open the database {}", file.display());
    // Beside it, since closing a second handle on the file itself would take away SQLite's locks.
    let mut name = fs::canonicalize(file).unwrap_or_else(|_| file.into()).into_os_string();
    name.push(".lock");
    let lock = open_private(name.as_ref()).with_context(unusable)?;
    match lock.try_lock() {
        Ok(()) => Ok(Some(lock)),
        Err(TryLockError::Error(cause)) => Err(cause).with_context(unusable),
        Err(TryLockError::WouldBlock) => {
            let message =
                format!("a server is using the database {}, or it is being migrated", file.display());
            Err(Failure::new(message).hint("stop it first; SQLite serves one process").into())
        }
    }
}

/// No other server uses the folder while this value lives.
pub struct DataFolder {
    pub path: PathBuf,
    _lock: File,
}

impl DataFolder {
    pub fn lock(path: &Path) -> anyhow::Result<Self> {
        let unwritable = |cause: io::Error| {
            Failure::new(format!("cannot write to the data folder {}: {cause}", path.display()))
                .hint("choose a folder that you may write to with --data")
        };
        pult_disk::create_folder(path).map_err(unwritable)?;
        let lock = open_private(&path.join(LOCK_FILE)).map_err(unwritable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(cause)) => return Err(unwritable(cause).into()),
            Err(TryLockError::WouldBlock) => {
                let message =
                    format!("another pult server is already using the data folder {}", path.display());
                return Err(Failure::new(message)
                    .hint("stop it, or give this one its own folder with --data")
                    .into());
            }
        }
        // The lock file may be left from when the folder could still be written to.
        tempfile::tempfile_in(path).map_err(unwritable)?;
        Ok(Self { path: fs::canonicalize(path).map_err(unwritable)?, _lock: lock })
    }

    /// Reads the first admin's token. If its file is gone, makes a new one: whoever can start the
    /// server on this folder holds the installation anyway. A server that joins others makes none.
    pub async fn admin_token(&self, control: &ControlPlane) -> anyhow::Result<Option<SecretString>> {
        let file = self.path.join(ADMIN_TOKEN_FILE);
        let (token, is_new) = match read_if_present(&file)? {
            Some(text) if text.trim().len() >= 32 => (text.trim().into(), false),
            _ if control.is_shared() && control.has_had_admin().await? => return Ok(None),
            _ => (random_secret(TOKEN_PREFIX), true),
        };
        if is_new {
            write_private(&file, token.expose_secret())?;
        }
        if is_new || !control.has_had_admin().await? {
            control.add_admin_token(&token).await?;
        } else if !control.knows_token(token.expose_secret()).await {
            tracing::warn!(
                "the token in {} no longer works; `pult token recover` writes a new one",
                file.display()
            );
        }
        Ok(Some(token))
    }
}

/// Makes a key only where there is no data that needs another.
pub fn master_key(file: &Path, has_data: bool) -> anyhow::Result<MasterKey> {
    let restore = "put back the key that this data was made with, or name its file with --master-key-file";
    // The old key may be shut out on this file's word, so a power cut must not take that back. A
    // read-only mount refuses, and has nothing to lose.
    for path in fs::canonicalize(file).iter().flat_map(|file| file.ancestors().take(2)) {
        let _ = File::open(path).and_then(|opened| opened.sync_all());
    }
    match read_if_present(file)? {
        Some(text) => MasterKey::parse(&text).map_err(|rule| {
            anyhow!(Failure::new(format!("{} holds no master key: {rule}", file.display())).hint(restore))
        }),
        None if has_data => {
            Err(Failure::new(format!("the master key {} is missing", file.display())).hint(restore).into())
        }
        None => {
            // Servers that start together on one file must end up with one key.
            let folder = std::path::absolute(file)?.parent().map(PathBuf::from).unwrap_or_default();
            let lock =
                open_private(&folder.join(".master-key.lock")).and_then(|lock| lock.lock().map(|()| lock));
            let _lock = lock.with_context(|| format!("cannot write {}", file.display()))?;
            if !file.exists() {
                write_private(file, MasterKey::generate().to_text().expose_secret())?;
            }
            let _ = fs::remove_file(folder.join(".master-key.lock"));
            master_key(file, true)
        }
    }
}

fn read_if_present(file: &Path) -> anyhow::Result<Option<String>> {
    match fs::read(file) {
        Ok(bytes) => Ok(Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", file.display())),
    }
}

/// Opens a file, creating it with mode 0600.
pub fn open_private(file: &Path) -> io::Result<File> {
    std::os::unix::fs::OpenOptionsExt::mode(File::options().create(true).append(true), 0o600).open(file)
}

/// The file appears whole, with mode 0600, and is on disk when this returns.
pub fn write_private(file: &Path, line: &str) -> anyhow::Result<()> {
    let write = || {
        let file = std::path::absolute(file)?;
        write_whole(&file, line, |draft, folder| {
            // After `sudo pult …`, the folder's own user must still be able to read it.
            let owner = folder.metadata()?.uid();
            std::os::unix::fs::fchown(draft, rustix::process::geteuid().is_root().then_some(owner), None)
        })
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}

/// The same for a file that exists: its owner and mode stay, and so does a link to it.
pub fn replace_private(file: &Path, line: &str) -> anyhow::Result<()> {
    let write = || {
        let before = file.metadata()?;
        write_whole(&fs::canonicalize(file)?, line, |draft, _| {
            std::os::unix::fs::fchown(draft, Some(before.uid()), Some(before.gid()))?;
            draft.set_permissions(before.permissions())
        })
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}

fn write_whole(file: &Path, line: &str, fit: impl FnOnce(&File, &Path) -> io::Result<()>) -> io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{line}")?;
    fit(draft.as_file(), folder)?;
    draft.as_file().sync_all()?;
    draft.persist(file)?;
    pult_disk::sync_parent(file)
}
