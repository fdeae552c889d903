//! The files that the node last confirmed. Storing it is what commits a change.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pult_api::fleet::files::Confirmed;
use serde::{Deserialize, Serialize};

use super::disk;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub unit: String,
    pub files: Vec<Confirmed>,
}

impl Manifest {
    pub fn place(data: &Path) -> PathBuf {
        data.join("files.json")
    }

    pub fn load(data: &Path) -> Option<Self> {
        disk::recall(&Self::place(data))
    }
}

/// The places of files whose restore failed. What their services have loaded is not known.
#[derive(Default, Serialize, Deserialize)]
pub struct Doubts(pub BTreeSet<PathBuf>);

impl Doubts {
    pub fn place(data: &Path) -> PathBuf {
        data.join("files-in-doubt.json")
    }

    pub fn load(data: &Path) -> Self {
        disk::recall(&Self::place(data)).unwrap_or_default()
    }
}
