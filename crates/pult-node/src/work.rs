//! What the code that performs an order is given.

use std::path::PathBuf;

use tokio_util::sync::CancellationToken;

#[derive(Clone, Debug)]
pub struct Work {
    pub id: String,
    /// The unit's own. It exists, and is removed once the control plane has the outcome.
    pub folder: PathBuf,
    /// The node's data folder.
    pub data: PathBuf,
    pub root: Option<PathBuf>,
    /// Cancelled when the control plane asks for a stop, and not when the daemon ends.
    pub stop: CancellationToken,
    /// An earlier daemon took the order, and may have done any part of it.
    pub is_resumed: bool,
}

impl Work {
    /// Whatever is appended to it reaches the control plane.
    pub fn output_file(&self) -> PathBuf {
        self.folder.join("output")
    }

    /// Where a path of the machine lies.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.as_ref().map_or_else(|| path.into(), |root| root.join(path.trim_start_matches('/')))
    }
}
