//! Blobs: bytes that are named by their SHA-256. They never change, and are never removed.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use axum::body::{Body, HttpBody as _};
use axum::http::header;
use axum::response::{IntoResponse as _, Response};
use futures_util::{TryStreamExt as _, stream};
use http_body_util::BodyExt as _;
use pult_api::API_ROOT;
use pult_api::audit::AuditEntry;
use pult_api::secret::Sha256;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use crate::auth::Right;
use crate::error::{Error, Result};
use crate::http::{Endpoint, Previewing, Request};
use crate::model::{Writer, view};
use crate::storage::{Chunks, Storage, StorageError};

const RIGHT: Right = Right::Publish;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct BlobSettings {
    pub storage: Storage,
    pub most_bytes: u64,
}

/// `sha256:` and 64 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest(pub Sha256);

impl Digest {
    pub fn file_name(self) -> String {
        format!("sha256-{}", self.0)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "sha256:{}", self.0)
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let bytes = text.strip_prefix("sha256:").and_then(|digits| hex::FromHex::from_hex(digits).ok());
        bytes.map(|bytes| Self(Sha256(bytes))).ok_or("a digest is sha256: and 64 hex digits")
    }
}

pub struct Hasher(Context);

impl Default for Hasher {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl Hasher {
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// It then starts afresh.
    pub fn take(&mut self) -> Sha256 {
        let mut hash = Sha256::default();
        hash.0.copy_from_slice(std::mem::take(self).0.finish().as_ref());
        hash
    }
}

#[derive(Serialize, JsonSchema)]
struct StoredBlob {
    /// `sha256:` and 64 hex digits.
    digest: String,
    size: u64,
}

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::upload("POST /blobs", RIGHT, |request, body| Box::pin(upload(request, body)))
            .summary(
                "Store bytes under their digest: 256 MiB at most, unless the server's settings say otherwise",
            )
            .in_namespace()
            .answers::<StoredBlob>(201),
        Endpoint::query("GET /blobs/{digest}", RIGHT, |request| Box::pin(download(request)))
            .summary("Read a blob that was stored in this namespace")
            .in_namespace()
            .answers_bytes(),
    ]
}

fn unavailable(error: StorageError) -> Error {
    tracing::error!("the blob store failed: {error}");
    Error::new(
        503,
        "blob_store_unavailable",
        "the blob store cannot be used right now; the server's log has the cause",
    )
}

async fn upload(request: Request, body: &mut Body) -> Result<Response> {
    // A missing idempotency key is refused before the bytes are sent.
    Previewing::of(&request, "blob")?;
    let BlobSettings { storage, most_bytes } = &request.plane.settings.blobs;
    let too_large =
        || Error::new(413, "too_large", format!("the blob is larger than the limit of {most_bytes} bytes"));
    if body.size_hint().lower() > *most_bytes {
        return Err(too_large());
    }
    let (mut draft, mut hasher, mut size) =
        (storage.draft().await.map_err(unavailable)?, Hasher::default(), 0);
    loop {
        let chunk = match tokio::time::timeout(LONGEST_PAUSE, body.frame()).await {
            Ok(None) => break,
            Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            _ => return Err(Error::new(400, "incomplete_body", "the body did not arrive whole")),
        };
        size += chunk.len() as u64;
        if size > *most_bytes {
            return Err(too_large());
        }
        hasher.add(&chunk);
        draft.write(&chunk).await.map_err(unavailable)?;
    }
    let digest = Digest(hasher.take());
    let previewing = Previewing::of(&request, &format!("blob {digest}"))?;
    if let Some(first) = previewing.replay(&mut request.plane.store.read().await?).await? {
        return Ok(first);
    }
    // Also if it is listed already, which repairs a blob that was lost.
    storage.publish(draft, &digest.file_name()).await.map_err(unavailable)?;

    let mut writer = Writer::for_caller(&request.plane, &request.caller).await?;
    // The token or a right may have been withdrawn while the bytes were arriving.
    request.caller.as_of(&mut writer.tx).await?.authorize(RIGHT, &request.namespace)?;
    let namespace = crate::access::Namespace::address(&request.namespace);
    writer.tx.get(&namespace).await?.ok_or_else(|| Error::not_found(&namespace))?;
    let blob = StoredBlob { digest: digest.to_string(), size };
    writer.tx.list_blob(&request.namespace, &blob.digest, size).await?;
    let entry = AuditEntry {
        namespace: Some(request.namespace.clone()),
        resource_link: format!("{API_ROOT}/blobs/{digest}{}", view::namespace_query(&request.namespace)),
        input: json!({"size": size}),
        ..AuditEntry::default()
    };
    writer.append("blob.create", entry).await?;
    previewing.finish(writer.tx, &blob).await
}

async fn download(request: Request) -> Result<Response> {
    let digest: Digest = request.path[0].parse().map_err(|rule| Error::new(404, "not_found", rule))?;
    let size = request.plane.store.read().await?.blob_size(&request.namespace, &digest.to_string()).await?;
    let size = size.ok_or_else(|| Error::new(404, "not_found", format!("blobs/{digest} does not exist")))?;
    let found = request.plane.settings.blobs.storage.read(&digest.file_name()).await.map_err(unavailable)?;
    let chunks = found.ok_or_else(|| {
        let detail = format!(
            "{digest} is not in this process's blob store; all processes need the same --blobs, and a lost blob can be uploaded again"
        );
        tracing::error!("{detail}");
        Error::new(503, "blob_missing", detail)
    })?;
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".into()),
        (header::CONTENT_LENGTH, size.to_string()),
        (header::ETAG, format!("\"{digest}\"")),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
    ];
    let chunks =
        checked(chunks, digest, size).inspect_err(|error| tracing::error!("the blob store failed: {error}"));
    Ok((headers, Body::from_stream(chunks)).into_response())
}

/// Breaks off before the last bytes of a blob that has changed, so that no client takes it for whole.
fn checked(chunks: Chunks, digest: Digest, size: u64) -> Chunks {
    Box::pin(stream::try_unfold(
        (chunks, Hasher::default(), size),
        move |(mut chunks, mut hasher, left)| async move {
            if left == 0 {
                return Ok(None);
            }
            let damaged = || StorageError(format!("the blob {digest} is damaged; upload it again"));
            let chunk = chunks.try_next().await?.ok_or_else(damaged)?;
            let left = left.checked_sub(chunk.len() as u64).ok_or_else(damaged)?;
            hasher.add(&chunk);
            if left == 0 && hasher.take() != digest.0 {
                return Err(damaged());
            }
            Ok(Some((chunk, (chunks, hasher, left))))
        },
    ))
}
