//! What the code that performs an order is given.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::blobs::{self, Blobs};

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
    pub(crate) blobs: Arc<Blobs>,
}

impl Work {
    /// Whatever is appended to it reaches the control plane.
    pub fn output_file(&self) -> PathBuf {
        self.folder.join("output")
    }

    /// Brings a blob that the order names to [`Work::blob`], verified and read-only. It waits for a link, until a stop.
    pub async fn fetch(&self, digest: &str) -> io::Result<PathBuf> {
        let fetched = self.stop.run_until_cancelled(Box::pin(self.blobs.fetch(self, digest))).await;
        match fetched.unwrap_or_else(|| Err(io::Error::other("it was stopped"))) {
            Ok(()) => Ok(self.blob(digest)),
            Err(error) => Err(io::Error::other(format!("cannot fetch {digest}: {error}"))),
        }
    }

    pub fn blob(&self, digest: &str) -> PathBuf {
        self.folder.join(blobs::file_name(digest))
    }

    /// Where a path of the machine lies.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.as_ref().map_or_else(|| path.into(), |root| root.join(path.trim_start_matches('/')))
    }
}
