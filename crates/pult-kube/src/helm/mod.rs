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
use pult_api::secret::random_id;
pub use readiness::Unready;
pub use redact::Redactor;
pub use release::{Release, Turn, Verb};
use serde::Deserialize;
pub use survey::{Deviation, Survey, Surveyor};
use tokio::sync::Semaphore;

use crate::{Access, Cluster, Error, INSTANCE_LABEL};

const INSTALLATION_LABEL: &str = "pult.dev/installation";

pub struct Settings {
    /// A path, or a name to look for on pult's own `PATH`.
    pub program: PathBuf,
    /// All that helm gets besides a home of its own and a plain `PATH`.
    pub environment: Vec<(String, String)>,
    /// How many helms wait for a release at a time. As many again may fetch, render or roll back.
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
    waiting_slots: Semaphore,
    /// Apart, so that slow releases hold up no diff and no rollback.
    quick_slots: Semaphore,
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
        let [waiting_slots, quick_slots] = [settings.concurrency; 2].map(Semaphore::new);
        Ok(Self { settings, cluster, access, waiting_slots, quick_slots })
    }

    /// `installation` tells apart two that were given the same instance name. It must fit in a label.
    pub fn release<'a>(&'a self, name: &'a str, namespace: &'a str, installation: &'a str) -> Release<'a> {
        let labels = [(INSTANCE_LABEL, self.settings.instance.as_str()), (INSTALLATION_LABEL, installation)];
        Release { helm: self, name, namespace, labels }
    }

    /// Names where helms run. Of one that was started in the same place, a [`Turn`] proves that it has ended.
    pub fn place(&self) -> Result<String, HelmError> {
        // A helm ends with its pod.
        if matches!(self.access, Access::InCluster) {
            return Ok("pod".into());
        }
        let file = self.settings.locks.join("place");
        if !file.exists() {
            std::fs::create_dir_all(&self.settings.locks)?;
            std::fs::write(&file, random_id("place"))?;
        }
        Ok(std::fs::read_to_string(file)?)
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
