//! Blobs: bytes that are named by their SHA-256. They never change, and the hub collects those that nothing uses.

use std::path::Path;
use std::time::Duration;

use axum::body::{Body, HttpBody as _};
use axum::http::header;
use axum::response::{IntoResponse as _, Response};
use futures_util::{TryStreamExt as _, stream};
use http_body_util::BodyExt as _;
use pult_api::API_ROOT;
use pult_api::audit::AuditEntry;
use pult_api::automation::artifact::StoredBlob;
pub use pult_api::automation::artifact::{Digest, Hasher};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt as _;

use crate::auth::Right;
use crate::automation::hub::pins::Pin;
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
    /// How long a blob stays after its upload, and after its last use.
    pub grace: Duration,
}

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::upload("POST /blobs", RIGHT, |request, body| Box::pin(upload(request, body)))
            .summary(
                "Store bytes under their digest: 4 GiB at most, unless the server's settings say otherwise",
            )
            .in_namespace()
            .answers::<StoredBlob>(201),
        Endpoint::query("GET /blobs/{digest}", RIGHT, |request| Box::pin(download(request)))
            .summary("Read a blob that was stored in this namespace")
            .in_namespace()
            .answers_bytes(),
    ]
}

pub fn unavailable(error: StorageError) -> Error {
    tracing::error!("the blob store failed: {error}");
    let detail = if error.is_disk_full() {
        "the blob store's disk is full; make room there, and try again"
    } else {
        "the blob store cannot be used right now; the server's log has the cause"
    };
    Error::new(503, "blob_store_unavailable", detail)
}

async fn upload(request: Request, body: &mut Body) -> Result<Response> {
    // A missing idempotency key is refused before the bytes are sent.
    Previewing::of(&request, "blob")?;
    let BlobSettings { storage, most_bytes, .. } = &request.plane.settings.blobs;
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
    let blob = StoredBlob { digest: digest.to_string(), size };
    let previewing = Previewing::of(&request, &format!("blob {digest}"))?;
    // A key that was used for other bytes is refused before these are kept.
    previewing.replay(&mut request.plane.store.read().await?).await?;
    let pin = Pin::for_upload(&request.plane, &blob.digest).await?;
    let answer = async {
        // Also if it is listed already, which repairs a blob that was lost.
        storage.publish(draft, &digest.file_name()).await.map_err(unavailable)?;
        list(&request, previewing, &pin, &blob).await
    }
    .await;
    if answer.is_err() {
        pin.give_up(&request.plane).await;
    }
    answer
}

async fn list(request: &Request, previewing: Previewing, pin: &Pin, blob: &StoredBlob) -> Result<Response> {
    let mut writer = Writer::for_caller(&request.plane, &request.caller).await?;
    // The token or a right may have been withdrawn while the bytes were arriving.
    request.caller.as_of(&mut writer.tx).await?.authorize(RIGHT, &request.namespace)?;
    let namespace = crate::access::Namespace::address(&request.namespace);
    writer.tx.get(&namespace).await?.ok_or_else(|| Error::not_found(&namespace))?;
    pin.redeem(&mut writer.tx).await?;
    // Also for a replay, since the blob may have been collected after the first answer.
    writer.tx.list_blob(&request.namespace, &blob.digest, blob.size).await?;
    if let Some(first) = previewing.replay(&mut writer.tx).await? {
        writer.tx.commit().await?;
        return Ok(first);
    }
    writer
        .append("blob.create", audit_entry(&request.namespace, &blob.digest, json!({"size": blob.size})))
        .await?;
    previewing.finish(writer.tx, blob).await
}

pub fn audit_entry(namespace: &str, digest: &str, input: Value) -> AuditEntry {
    AuditEntry {
        namespace: Some(namespace.into()),
        resource_link: format!("{API_ROOT}/blobs/{digest}{}", view::namespace_query(namespace)),
        input,
        ..AuditEntry::default()
    }
}

async fn download(request: Request) -> Result<Response> {
    let digest: Digest = request.path[0].parse().map_err(|rule| Error::new(404, "not_found", rule))?;
    let size = request.plane.store.read().await?.blob_size(&request.namespace, &digest.to_string()).await?;
    let size = size.ok_or_else(|| Error::new(404, "not_found", format!("blobs/{digest} does not exist")))?;
    respond(&request.plane.settings.blobs.storage, digest, size).await
}

/// For a caller who is known to have the right.
pub async fn respond(storage: &Storage, digest: Digest, size: u64) -> Result<Response> {
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".into()),
        (header::CONTENT_LENGTH, size.to_string()),
        (header::ETAG, format!("\"{digest}\"")),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
    ];
    let chunks = checked(open(storage, digest).await?, digest, size)
        .inspect_err(|error| tracing::error!("the blob store failed: {error}"));
    Ok((headers, Body::from_stream(chunks)).into_response())
}

/// Writes a blob to a file. After an error the file is of no use.
pub async fn copy_to(storage: &Storage, digest: Digest, path: &Path) -> Result<()> {
    let (mut chunks, mut hasher) = (open(storage, digest).await?, Hasher::default());
    let mut file = tokio::fs::File::create(path).await.map_err(Error::internal)?;
    while let Some(chunk) = chunks.try_next().await.map_err(unavailable)? {
        hasher.add(&chunk);
        file.write_all(&chunk).await.map_err(Error::internal)?;
    }
    file.flush().await.map_err(Error::internal)?;
    if hasher.take() == digest.0 { Ok(()) } else { Err(Error::new(503, "blob_damaged", damaged(digest).0)) }
}

async fn open(storage: &Storage, digest: Digest) -> Result<Chunks> {
    storage.read(&digest.file_name()).await.map_err(unavailable)?.ok_or_else(|| {
        let detail = format!(
            "{digest} is not in this process's blob store; all processes need the same --blobs, and a lost blob can be uploaded again"
        );
        tracing::error!("{detail}");
        Error::new(503, "blob_missing", detail)
    })
}

fn damaged(digest: Digest) -> StorageError {
    StorageError(format!("the blob {digest} is damaged; upload it again"))
}

/// Breaks off before the last bytes of a blob that has changed, so that no client takes it for whole.
fn checked(chunks: Chunks, digest: Digest, size: u64) -> Chunks {
    Box::pin(stream::try_unfold(
        (chunks, Hasher::default(), size),
        move |(mut chunks, mut hasher, left)| async move {
            if left == 0 {
                return Ok(None);
            }
            let damaged = || damaged(digest);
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
