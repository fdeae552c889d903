//! Helm releases. The real `helm` makes every revision; they are read straight from the cluster.

mod chart;
mod history;
mod manifest;
mod process;
mod readiness;
mod redact;
mod release;
mod survey;

use std::path::{Path, PathBuf};

pub use chart::{Chart, Source};
pub use history::{History, Rendering, Revision};
pub use readiness::Unready;
pub use redact::Redactor;
pub use release::{Release, Turn, Verb};
use serde::Deserialize;
pub use survey::{Deviation, Survey, Surveyor};
use tokio::sync::Semaphore;

use crate::{Access, Cluster, Error};

pub struct Settings {
    /// A path, or a name to look for on pult's own `PATH`.
    pub program: PathBuf,
    /// All that helm gets besides a home of its own and a plain `PATH`.
    pub environment: Vec<(String, String)>,
    /// How many helms run at a time.
    pub concurrency: usize,
    /// A folder that outlives this process, for the locks that its helms hold.
    pub locks: PathBuf,
    /// Marks the releases that are this installation's.
    pub instance: String,
}

/// Its text may quote values and addresses, and must pass a [`Redactor`].
#[derive(Debug, thiserror::Error)]
pub enum HelmError {
    #[error("cannot run helm: {0}")]
    Unavailable(String),
    #[error("{0}")]
    Failed(String),
}

impl From<std::io::Error> for HelmError {
    fn from(error: std::io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

pub struct Helm {
    settings: Settings,
    cluster: Cluster,
    access: Access,
    slots: Semaphore,
}

impl Helm {
    /// Runs nothing, so that a server without services needs no helm.
    pub fn new(settings: Settings, cluster: Cluster) -> Result<Self, Error> {
        let access = match cluster.access().clone() {
            // Someone may switch the file's context later, and helm must stay where pult's own client is.
            Access::Kubeconfig { file, context: None } => {
                Access::Kubeconfig { context: Some(current_context(&file)?), file }
            }
            named => named,
        };
        Ok(Self { slots: Semaphore::new(settings.concurrency), settings, cluster, access })
    }

    pub const fn release<'a>(&'a self, name: &'a str, namespace: &'a str) -> Release<'a> {
        Release { helm: self, name, namespace }
    }
}

fn current_context(file: &Path) -> Result<String, Error> {
    #[derive(Deserialize)]
    struct Kubeconfig {
        #[serde(rename = "current-context")]
        current: String,
    }
    let text = std::fs::read_to_string(file).unwrap_or_default();
    let unnamed = |_| Error::Settings(format!("{} names no current context", file.display()));
    Ok(serde_saphyr::from_str::<Kubeconfig>(&text).map_err(unnamed)?.current)
}
