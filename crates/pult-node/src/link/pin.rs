//! The control plane's key, as a node remembers it from their first contact.
//!
//! Whoever has a node's token can endorse any key with it. Once a key is pinned, that gains them nothing.

use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::{PublicKey, SetupError};

const FILE: &str = "control-plane.key";

pub struct Pin {
    folder: PathBuf,
    key: Mutex<Option<PublicKey>>,
    is_given: bool,
}

impl Pin {
    pub fn open(folder: &Path, given: Option<PublicKey>) -> Result<Self, SetupError> {
        let path = folder.join(FILE);
        let unreadable = |cause: String| SetupError::Pin { path: path.clone(), cause };
        let key = match (given, std::fs::read_to_string(&path)) {
            (Some(key), _) => Some(key),
            (None, Ok(text)) => {
                Some(text.parse::<PublicKey>().map_err(|error| unreadable(error.to_string()))?)
            }
            (None, Err(error)) if error.kind() == io::ErrorKind::NotFound => None,
            (None, Err(error)) => return Err(unreadable(error.to_string())),
        };
        Ok(Self { folder: folder.into(), key: Mutex::new(key), is_given: given.is_some() })
    }

    pub fn is_set(&self) -> bool {
        self.key.lock().is_some()
    }

    pub fn check(&self, presented: PublicKey) -> io::Result<()> {
        self.compare(*self.key.lock(), presented)
    }

    /// The key is on disk before the link that brought it is used.
    pub fn keep(&self, presented: PublicKey) -> io::Result<()> {
        let mut key = self.key.lock();
        if key.is_none() {
            self.write(presented).map_err(|error| {
                io::Error::other(format!("cannot write {}: {error}", self.folder.join(FILE).display()))
            })?;
            *key = Some(presented);
        }
        self.compare(*key, presented)
    }

    fn compare(&self, pinned: Option<PublicKey>, presented: PublicKey) -> io::Result<()> {
        if pinned.is_none_or(|pinned| pinned == presented) {
            return Ok(());
        }
        let remedy = if self.is_given {
            "check --control-plane-key".into()
        } else {
            format!("to join another installation, delete {} and restart", self.folder.join(FILE).display())
        };
        Err(io::Error::other(format!(
            "the peer is not the control plane that this node belongs to; {remedy}"
        )))
    }

    fn write(&self, key: PublicKey) -> io::Result<()> {
        std::fs::create_dir_all(&self.folder)?;
        pult_disk::replace(&self.folder.join(FILE), format!("{key}\n").as_bytes())
    }
}
