//! `GET /backups:download`: a new backup, as the answer.

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse as _, Response};
use futures_util::TryStreamExt as _;
use serde_json::json;

use super::writing;
use crate::auth::Right;
use crate::error::Result;
use crate::http::{Endpoint, Request};
use crate::model::Writer;

pub fn endpoint() -> Endpoint {
    Endpoint::query("GET /backups:download", Right::ChangeInstallation, |request| Box::pin(download(request)))
        .summary("Take a backup, and send it as it is made. `pult backup` also verifies it")
        .answers_bytes()
}

async fn download(request: Request) -> Result<Response> {
    let mut writer = Writer::for_caller(&request.plane, &request.caller).await?;
    writer.audit_event("backup.download", json!({})).await?;
    writer.tx.commit().await?;
    let chunks =
        writing::take(&request.plane).inspect_err(|error| tracing::error!("a backup failed: {error}"));
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], Body::from_stream(chunks)).into_response())
}
