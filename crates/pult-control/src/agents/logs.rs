//! What a workload writes to its standard error, and `GET /agents/ID/logs`.

use std::fs::File;
use std::io::{self, Write as _};
use std::os::unix::fs::FileExt as _;
use std::path::{Path, PathBuf};

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::resource::Page;

use super::Agent;
use crate::auth::Right;
use crate::error::{Error, Result};
use crate::http::{Endpoint, Request};
use crate::model::fetch;

/// One answer holds this much, and so does a log that has just been trimmed.
const PAGE_BYTES: u64 = 128 << 10;
const MOST_BYTES: u64 = 4 << 20;

pub struct Log(PathBuf);

impl Log {
    pub fn in_folder(folder: &Path) -> Self {
        Self(folder.join("log"))
    }

    /// Also says where the new process's lines will start. The last words of one that crashed stay.
    pub fn open_for_a_process(&self) -> io::Result<(File, u64)> {
        let file = File::options().create(true).append(true).open(&self.0)?;
        let length = file.metadata()?.len();
        Ok((file, length))
    }

    /// Whole lines from an offset on, or else the latest, and where they end.
    pub fn read(&self, from: Option<u64>) -> io::Result<(String, u64)> {
        let file = match File::open(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok((String::new(), 0)),
            file => file?,
        };
        let length = file.metadata()?.len();
        let start = from.unwrap_or(length.saturating_sub(PAGE_BYTES)).min(length);
        let mut bytes = vec![0; (length - start).min(PAGE_BYTES) as usize];
        file.read_exact_at(&mut bytes, start)?;
        let is_line_end = |byte: &u8| *byte == b'\n';
        // A line longer than a page is given in pieces.
        let unbroken = if bytes.len() as u64 == PAGE_BYTES { bytes.len() } else { 0 };
        let end = bytes.iter().rposition(is_line_end).map_or(unbroken, |at| at + 1);
        let cut_line = bytes.iter().position(is_line_end).filter(|_| from.is_none() && start > 0);
        let text = String::from_utf8_lossy(&bytes[cut_line.map_or(0, |at| at + 1)..end]);
        Ok((text.into_owned(), start + end as u64))
    }

    /// The process appends, so it goes on at the new end.
    pub fn trim(&self) -> io::Result<()> {
        if self.0.metadata().is_ok_and(|file| file.len() > MOST_BYTES) {
            let ((latest, _), (mut file, _)) = (self.read(None)?, self.open_for_a_process()?);
            file.set_len(0)?;
            file.write_all(latest.as_bytes())?;
        }
        Ok(())
    }
}

pub fn endpoint() -> Endpoint {
    Endpoint::query("GET /agents/{id}/logs", Right::OwnAgent, |request| Box::pin(lines(request)))
        .summary("Read the latest lines of an agent's workload")
        .parameter(
            "cursor",
            "The `nextCursor` of the answer before, for the lines since. It follows an upgrade.",
        )
        .answers::<Page<String>>(200)
}

async fn lines(request: Request) -> Result<Response> {
    let cursor = request.parameter_with("cursor", |text| {
        let parts =
            text.rsplit_once(':').and_then(|(name, offset)| Some((name.to_owned(), offset.parse().ok()?)));
        parts.ok_or("must be the nextCursor of an earlier answer")
    })?;
    let agent = fetch::<Agent>(&mut request.plane.store.read().await?, &request.address()?).await?;
    let publication = &agent.private;
    let Some(deployment) =
        publication.selected().or(publication.serving()).or(publication.deployments.last())
    else {
        return Err(Error::conflict("not_published", format!("{} has no workload", agent.address)));
    };
    super::home::require_sight(&request.plane).await?;
    let from = cursor.map(|(name, offset)| if name == deployment.name { offset } else { 0 });
    let (text, end) = request.plane.runtime.log(&deployment.name, from).await?;
    let items: Vec<_> = text.lines().map(String::from).collect();
    Ok(Json(Page { items, next_cursor: Some(format!("{}:{end}", deployment.name)) }).into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_gets_whole_lines_once_and_a_trim_keeps_the_latest() {
        let folder = tempfile::tempdir().unwrap();
        let log = Log::in_folder(folder.path());
        let (mut file, _) = log.open_for_a_process().unwrap();
        file.write_all(b"one\ntw").unwrap();
        assert_eq!(log.read(None).unwrap(), ("one\n".into(), 4));
        file.write_all(b"o\n").unwrap();
        assert_eq!(log.read(Some(4)).unwrap(), ("two\n".into(), 8));

        file.write_all("filler\n".repeat(MOST_BYTES as usize / 7).as_bytes()).unwrap();
        log.trim().unwrap();
        file.write_all(b"last\n").unwrap();
        let kept = std::fs::read_to_string(&log.0).unwrap();
        assert!(
            kept.len() as u64 <= PAGE_BYTES + 5
                && kept.starts_with("filler\n")
                && kept.ends_with("filler\nlast\n")
        );
        assert_eq!(log.read(Some(MOST_BYTES)).unwrap(), (String::new(), kept.len() as u64));
    }
}
