//! Sending and fetching blobs, in constant memory.

use std::fs::File;
use std::io::{self, Read, Write as _};
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use pult_api::automation::artifact::{Digest, Hasher, StoredBlob};
use pult_api::secret::random_id;
use reqwest::{Body, Method};
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};

use crate::{Client, Error, Link};

const CHUNK: u64 = 512 << 10;
const CHUNKS_AHEAD: usize = 4;
/// After the last byte, the server may still have to pass all of them on to S3.
const UPLOAD_SILENCE: Duration = Duration::from_secs(1800);
const DOWNLOAD_SILENCE: Duration = Duration::from_secs(120);
/// Between attempts: in all, enough for a server to restart.
const PAUSES_MS: [u64; 4] = [200, 1000, 3000, 6000];

/// It is told how many bytes have passed. The count starts again if the transfer does.
pub type Progress = Arc<dyn Fn(u64) + Send + Sync>;

impl Client {
    /// Stores a file. Unless something comes to refer to it, the server collects it after a day.
    pub async fn upload_blob(&self, namespace: Option<&str>, file: &Path) -> Result<StoredBlob, Error> {
        self.upload_blob_showing(namespace, file, Arc::new(drop)).await
    }

    pub async fn upload_blob_showing(
        &self,
        namespace: Option<&str>,
        file: &Path,
        progress: Progress,
    ) -> Result<StoredBlob, Error> {
        again_if_transient(|| self.send_file(namespace, file, Arc::clone(&progress))).await
    }

    pub async fn upload_bytes(&self, namespace: Option<&str>, bytes: Vec<u8>) -> Result<StoredBlob, Error> {
        let bytes = Bytes::from(bytes);
        again_if_transient(|| self.call(self.upload(namespace, bytes.clone().into()), UPLOAD_SILENCE)).await
    }

    /// The file appears only once its bytes have matched the digest. Returns their number.
    pub async fn download_blob(
        &self,
        namespace: Option<&str>,
        digest: &str,
        file: &Path,
    ) -> Result<u64, Error> {
        self.download_blob_showing(namespace, digest, file, Arc::new(drop)).await
    }

    pub async fn download_blob_showing(
        &self,
        namespace: Option<&str>,
        digest: &str,
        file: &Path,
        progress: Progress,
    ) -> Result<u64, Error> {
        let digest: Digest = digest.parse().map_err(|rule: &str| Error::File(rule.into()))?;
        again_if_transient(|| self.receive_file(namespace, digest, file, Arc::clone(&progress))).await
    }

    /// The same bytes are the same blob, so each attempt may have a key of its own.
    fn upload(&self, namespace: Option<&str>, body: Body) -> reqwest::RequestBuilder {
        self.request(Method::POST, &Link::to("blobs").with("namespace", namespace).to_string())
            .header("idempotency-key", random_id("client"))
            .header("content-type", "application/octet-stream")
            .body(body)
    }

    async fn send_file(
        &self,
        namespace: Option<&str>,
        path: &Path,
        progress: Progress,
    ) -> Result<StoredBlob, Error> {
        let unreadable = |cause: io::Error| Error::File(format!("cannot read {}: {cause}", path.display()));
        // Opening a pipe would wait for its writer.
        if !path.metadata().map_err(unreadable)?.is_file() {
            return Err(unreadable(io::Error::other("it is not a regular file")));
        }
        let file = File::open(path).map_err(unreadable)?;
        let size = file.metadata().map_err(unreadable)?.len();
        let ((sender, chunks), moved) = (mpsc::channel(CHUNKS_AHEAD), Arc::new(Notify::new()));
        let reading = tokio::task::spawn_blocking(move || read_chunks(&file, size, &sender));
        let body = Body::wrap(Outgoing { chunks, size, sent: 0, progress, moved: Arc::clone(&moved) });
        let silence = async { while timeout(UPLOAD_SILENCE, moved.notified()).await.is_ok() {} };
        let answer = tokio::select! {
            answer = self.send(self.upload(namespace, body)) => answer,
            () = silence => return Err(self.silent()),
        };
        match answer {
            Ok(answer) => self.read(answer).await,
            // A body that ends early looks like a broken connection.
            Err(error @ Error::Unreachable { .. }) => match timeout(Duration::from_secs(1), reading).await {
                Ok(Ok(Err(cause))) => Err(unreadable(cause)),
                _ => Err(error),
            },
            Err(error) => Err(error),
        }
    }

    async fn receive_file(
        &self,
        namespace: Option<&str>,
        digest: Digest,
        path: &Path,
        progress: Progress,
    ) -> Result<u64, Error> {
        let unwritable = |cause: io::Error| Error::File(format!("cannot write {}: {cause}", path.display()));
        let folder = Path::new(".").join(path.parent().unwrap_or(path));
        let mut drafts = tempfile::Builder::new();
        drafts.prefix("pult-").suffix(".part").permissions(std::fs::Permissions::from_mode(0o666));
        let (mut file, draft) =
            drafts.tempfile_in(folder).map_err(|it| unwritable(it.kind().into()))?.into_parts();
        let link = Link::to("blobs").join(&digest.to_string()).with("namespace", namespace);
        let asked = timeout(DOWNLOAD_SILENCE, self.send(self.request(Method::GET, &link.to_string())));
        let mut answer = asked.await.map_err(|_| self.silent())??;

        let (sender, mut chunks) = mpsc::channel::<Bytes>(CHUNKS_AHEAD);
        let writing = tokio::task::spawn_blocking(move || {
            std::iter::from_fn(|| chunks.blocking_recv()).try_for_each(|chunk| file.write_all(&chunk))
        });
        let broken = |_| Error::Unreachable {
            server: self.server().into(),
            cause: "the download broke off; if the blob is damaged, the server's log says so".into(),
        };
        let (mut hasher, mut size) = (Hasher::default(), 0);
        while let Some(chunk) =
            timeout(DOWNLOAD_SILENCE, answer.chunk()).await.map_err(|_| self.silent())?.map_err(broken)?
        {
            hasher.add(&chunk);
            size += chunk.len() as u64;
            progress(size);
            if sender.send(chunk).await.is_err() {
                break;
            }
        }
        drop(sender);
        writing.await.map_err(io::Error::other).flatten().map_err(unwritable)?;
        if hasher.take() != digest.0 {
            return Err(Error::File(format!("what arrived is not {digest}, so nothing was written")));
        }
        draft.persist(path).map(|()| size).map_err(|refusal| unwritable(refusal.error))
    }

    fn silent(&self) -> Error {
        Error::Unreachable { server: self.server().into(), cause: "the transfer has stalled".into() }
    }
}

async fn again_if_transient<T, F>(mut transfer: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    for pause in PAUSES_MS {
        match transfer().await {
            Err(error) if error.is_transient() => sleep(Duration::from_millis(pause)).await,
            result => return result,
        }
    }
    transfer().await
}

/// Keeps back the last chunk of a file that has changed its size, so that the server stores nothing.
fn read_chunks(mut file: &File, mut left: u64, sender: &mpsc::Sender<Bytes>) -> io::Result<()> {
    while left > 0 {
        let wanted = left.min(CHUNK);
        let mut chunk = Vec::with_capacity(wanted as usize);
        let count = file.take(wanted).read_to_end(&mut chunk)? as u64;
        left -= wanted;
        if count < wanted || (left == 0 && file.read(&mut [0])? > 0) {
            return Err(io::Error::other("it changed while it was being sent"));
        }
        if sender.blocking_send(chunk.into()).is_err() {
            break;
        }
    }
    Ok(())
}

struct Outgoing {
    chunks: mpsc::Receiver<Bytes>,
    size: u64,
    sent: u64,
    progress: Progress,
    moved: Arc<Notify>,
}

impl http_body::Body for Outgoing {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(chunk) = std::task::ready!(self.chunks.poll_recv(context)) else {
            return Poll::Ready((self.sent < self.size).then(|| Err(io::ErrorKind::UnexpectedEof.into())));
        };
        self.sent += chunk.len() as u64;
        (self.progress)(self.sent);
        self.moved.notify_one();
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.size - self.sent)
    }
}
