//! A replica's data folder: its lock and its identity.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write as _};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::{Path, PathBuf};

use pult_api::replica::Pod;
use pult_api::secret::{SealingKey, random_bytes};
use pult_api::snapshot::ReplicaRole;
use pult_disk::sync_parent;
use serde::{Deserialize, Serialize};

use crate::journal::Journal;
use crate::role_name;

const FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot use {} as a data folder: {cause}; fix that, or choose another with --data", path.display())]
    Unusable { path: PathBuf, cause: io::Error },
    #[error("{} is in use by another pult; stop that one, or choose another folder with --data", .0.display())]
    InUse(PathBuf),
    #[error("{} belongs to a {}; choose another folder with --data", path.display(), role_name(*role))]
    OtherRole { path: PathBuf, role: ReplicaRole },
    #[error("{} is damaged, or was written by a newer pult; remove it to start as a new replica", .0.display())]
    Identity(PathBuf),
}

#[derive(Serialize, Deserialize)]
struct Identity {
    format: u32,
    role: ReplicaRole,
    #[serde(with = "hex")]
    key: [u8; 32],
}

/// Keeps other processes out of the folder until it is dropped.
pub struct Folder {
    _lock: File,
}

impl Folder {
    pub fn take(path: &Path, role: ReplicaRole) -> Result<(Self, SealingKey), OpenError> {
        let unusable = |cause| OpenError::Unusable { path: path.into(), cause };
        create_folder(path).map_err(unusable)?;
        let lock = create_file(&path.join("replica.lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::InUse(path.into()),
            TryLockError::Error(cause) => unusable(cause),
        })?;

        let identity_path = path.join("identity");
        let identity = match fs::read(&identity_path) {
            Ok(bytes) => serde_json::from_slice::<Identity>(&bytes)
                .ok()
                .filter(|identity| identity.format == FORMAT)
                .ok_or(OpenError::Identity(identity_path))?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                // A snapshot left here is sealed for another identity, and its lease is that one's.
                Journal::erase(path).map_err(unusable)?;
                create_identity(&identity_path, role).map_err(unusable)?
            }
            Err(cause) => return Err(unusable(cause)),
        };
        if identity.role != role {
            return Err(OpenError::OtherRole { path: path.into(), role: identity.role });
        }
        Ok((Self { _lock: lock }, SealingKey::from_bytes(identity.key)))
    }
}

fn create_identity(path: &Path, role: ReplicaRole) -> io::Result<Identity> {
    let identity = Identity { format: FORMAT, role, key: random_bytes() };
    pult_disk::replace(path, &serde_json::to_vec(&identity)?)?;
    Ok(identity)
}

/// The control plane ends a lease when its pod has ended. So a folder that outlives a pod must not bring it along.
pub fn move_in(
    folder: &Path,
    pod: Option<&Pod>,
    give_up_lease: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let (path, uid) = (folder.join("pod"), pod.map_or("", Pod::uid).as_bytes());
    match fs::read(&path) {
        Ok(earlier) if earlier == uid => return Ok(()),
        Ok(_) => give_up_lease()?,
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        Err(_) if pod.is_none() => return Ok(()),
        Err(_) => {}
    }
    let mut file = create_file(&path)?;
    file.write_all(uid)?;
    file.sync_all()?;
    sync_parent(&path)
}

pub fn create_folder(path: &Path) -> io::Result<()> {
    pult_disk::create_folder(path)?;
    sync_parent(path)
}

/// An empty file that only its owner may read.
pub fn create_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(path)
}
