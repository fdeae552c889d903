//! Named files in a folder or in S3, for blobs and backups. A file appears whole or not at all.

mod folder;
mod s3;

use std::fmt;
use std::io::{self, SeekFrom};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, BoxStream};
use tempfile::TempPath;
use tokio::fs::File;
use tokio::io::{AsyncReadExt as _, AsyncSeekExt as _, AsyncWriteExt as _};
use tokio::task::{JoinHandle, spawn_blocking};

const CHUNK: usize = 256 << 10;
/// A large draft goes to the disk as it grows, so that little is left to wait for at its end.
const SYNC_EVERY: usize = 32 << 20;
const DISK_FULL: &str = "its disk is full";

/// It never holds the address of S3.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StorageError(pub String);

impl StorageError {
    pub fn is_disk_full(&self) -> bool {
        self.0.ends_with(DISK_FULL)
    }
}

type Result<T, E = StorageError> = std::result::Result<T, E>;

pub type Chunks = BoxStream<'static, Result<Bytes>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Local(PathBuf),
    S3 { bucket: String, key: String },
}

impl FromStr for Location {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let Some(rest) = text.strip_prefix("s3://") else {
            let is_path = !text.is_empty() && !text.contains("://");
            return is_path.then(|| Self::Local(text.into())).ok_or("expected a path, or s3://BUCKET/PREFIX");
        };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty()
            || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        {
            return Err(
                "expected a bucket's name after s3://; endpoint and credentials come from AWS_ variables",
            );
        }
        object_store::path::Path::parse(key).map_err(|_| "a part of its path is empty, `.` or `..`")?;
        Ok(Self::S3 { bucket: bucket.into(), key: key.into() })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(formatter),
            Self::S3 { bucket, key } => write!(formatter, "s3://{bucket}/{key}"),
        }
    }
}

impl Location {
    /// Where it lies and what it is called there, unless it names a folder.
    pub fn split(&self) -> Option<(Self, &str)> {
        match self {
            Self::Local(path) if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") => None,
            Self::Local(path) => {
                Some((Self::Local(Path::new(".").join(path.parent()?)), path.file_name()?.to_str()?))
            }
            Self::S3 { bucket, key } => {
                let (prefix, name) = key.rsplit_once('/').unwrap_or(("", key));
                (!name.is_empty()).then(|| (Self::S3 { bucket: bucket.clone(), key: prefix.into() }, name))
            }
        }
    }
}

#[derive(Clone, Default)]
pub struct Storage {
    /// With a bucket, it holds only drafts.
    folder: PathBuf,
    bucket: Option<s3::Bucket>,
}

/// A file that nobody sees yet. Dropping it removes it.
pub struct Draft {
    file: File,
    /// One for S3 needs no name, and so cannot be left behind.
    path: Option<TempPath>,
    folder: PathBuf,
    unsynced: usize,
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl Storage {
    /// It touches nothing yet. What goes to S3 waits in `scratch` until it is whole.
    pub fn open(location: &Location, scratch: &Path) -> Result<Self> {
        Ok(match location {
            Location::Local(folder) => Self { folder: folder.components().collect(), bucket: None },
            Location::S3 { bucket, key } => {
                Self { folder: scratch.into(), bucket: Some(s3::Bucket::open(bucket, key)?) }
            }
        })
    }

    pub async fn draft(&self) -> Result<Draft> {
        let (folder, is_named) = (self.folder.clone(), self.bucket.is_none());
        let (file, path) = self.on_disk("write to", move || folder::draft(&folder, is_named)).await?;
        Ok(Draft { file: file.into(), path, folder: self.folder.clone(), unsynced: 0, syncing: None })
    }

    /// Returns once the file is durable. It takes the place of any other of that name.
    pub async fn publish(&self, mut draft: Draft, name: &str) -> Result<()> {
        if let Some(bucket) = &self.bucket {
            return bucket.put(name, draft.read_back().await?).await;
        }
        draft.settle().await.map_err(|cause| failure("write to", &self.folder, &cause))?;
        let (file, path, target) = (draft.file.into_std().await, draft.path, self.folder.join(name));
        self.on_disk("write to", move || folder::publish(&file, path, &target)).await
    }

    /// None if there is no such file.
    pub async fn read(&self, name: &str) -> Result<Option<Chunks>> {
        if let Some(bucket) = &self.bucket {
            return bucket.get(name).await;
        }
        match File::open(self.folder.join(name)).await {
            Ok(file) => Ok(Some(chunks(file, self.folder.clone()))),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(failure("read from", &self.folder, &cause)),
        }
    }

    pub async fn has(&self, name: &str) -> Result<bool> {
        Ok(self.read(name).await?.is_some())
    }

    /// In no particular order, and without what lies deeper.
    pub async fn names(&self) -> Result<Vec<String>> {
        let folder = self.folder.clone();
        match &self.bucket {
            Some(bucket) => bucket.names().await,
            None => self.on_disk("list", move || pult_disk::names(&folder)).await,
        }
    }

    /// A file that is gone already is no error.
    pub async fn remove(&self, name: &str) -> Result<()> {
        let file = self.folder.join(name);
        match &self.bucket {
            Some(bucket) => bucket.delete(name).await,
            None => self.on_disk("remove a file from", move || pult_disk::remove_file(&file)).await,
        }
    }

    /// Removes the drafts of processes that died.
    pub async fn sweep(&self) {
        let folder = self.folder.clone();
        if self.bucket.is_none() {
            let _ = self.on_disk("list", move || folder::sweep(&folder)).await;
        }
    }

    /// Whether it can be reached, and a folder written to. It changes nothing.
    pub async fn probe(&self) -> Result<()> {
        let folder = self.folder.clone();
        match &self.bucket {
            Some(bucket) => bucket.probe().await,
            None => self.on_disk("write to", move || folder::probe(&folder)).await,
        }
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        verb: &str,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let done = spawn_blocking(work).await.map_err(io::Error::other).flatten();
        done.map_err(|cause| failure(verb, &self.folder, &cause))
    }
}

impl Draft {
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.append(bytes).await.map_err(|cause| failure("write to", &self.folder, &cause))
    }

    async fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes).await?;
        self.unsynced += bytes.len();
        if self.path.is_some()
            && self.unsynced >= SYNC_EVERY
            && self.syncing.as_ref().is_none_or(JoinHandle::is_finished)
        {
            self.settle().await?;
            let file = self.file.try_clone().await?.into_std().await;
            (self.unsynced, self.syncing) = (0, Some(spawn_blocking(move || file.sync_data())));
        }
        Ok(())
    }

    /// Linux reports a failed write to one sync only, so none of their results may be dropped.
    async fn settle(&mut self) -> io::Result<()> {
        if let Some(syncing) = self.syncing.take() {
            syncing.await??;
        }
        self.file.flush().await
    }

    /// Nothing may be written after this.
    pub async fn read_back(&mut self) -> Result<Chunks> {
        let rewound = async {
            self.file.flush().await?;
            self.file.seek(SeekFrom::Start(0)).await?;
            self.file.try_clone().await
        };
        let file = rewound.await.map_err(|cause| failure("write to", &self.folder, &cause))?;
        Ok(chunks(file, self.folder.clone()))
    }
}

/// Each chunk is read while the one before is being used.
fn chunks(file: File, folder: PathBuf) -> Chunks {
    let next = |mut file: File| async move {
        let mut chunk = BytesMut::with_capacity(CHUNK);
        file.read_buf(&mut chunk).await.map(|_| (chunk.freeze(), file))
    };
    Box::pin(stream::try_unfold((tokio::spawn(next(file)), folder), move |(reading, folder)| async move {
        let read = reading.await.map_err(io::Error::other).flatten();
        let (chunk, file) = read.map_err(|cause| failure("read from", &folder, &cause))?;
        Ok::<_, StorageError>((!chunk.is_empty()).then(|| (chunk, (tokio::spawn(next(file)), folder))))
    }))
}

fn failure(verb: &str, folder: &Path, cause: &io::Error) -> StorageError {
    let cause = if cause.kind() == io::ErrorKind::StorageFull { DISK_FULL.into() } else { cause.to_string() };
    StorageError(format!("cannot {verb} the folder {}: {cause}", folder.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_a_path_or_a_place_in_a_bucket() {
        let split = |text: &str| {
            let location: Location = text.parse().unwrap();
            location.split().map(|(place, name)| format!("{place} {name}"))
        };
        assert_eq!(split("s3://b/x/y/z").unwrap(), "s3://b/x/y z");
        assert_eq!(split("s3://b/z").unwrap(), "s3://b/ z");
        assert_eq!(split("/no/z").unwrap(), "/no z");
        assert_eq!(["s3://b", "s3://b/x/", "no/", "/"].map(split), [None, None, None, None]);
        for text in ["", "gs://b/x", "s3://", "s3://id:secret@b/x", "s3://b/x//y", "s3://b/../y"] {
            assert!(text.parse::<Location>().is_err(), "{text}");
        }
    }
}
