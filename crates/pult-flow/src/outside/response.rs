//! Reading an answer within the limits.

use std::io::Read;

use encoding_rs::{Encoding, UTF_8};
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use reqwest::StatusCode;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap};
use tokio::time::{Instant, timeout_at};
use url::Url;

use super::{MAX_BODY_BYTES, OutsideError};
use crate::scrub::Scrubber;

/// An answer whose body is still to come.
pub(crate) struct Answer<'a> {
    pub(super) response: reqwest::Response,
    pub(super) redirects: Vec<(StatusCode, String)>,
    pub(super) deadline: Instant,
    pub(super) received: usize,
    pub(super) scrubber: &'a Scrubber,
}

/// A whole answer, with the agent's secrets taken out of its text.
#[derive(Debug)]
pub(crate) struct Response {
    pub status: StatusCode,
    /// Where the redirects ended.
    pub url: Url,
    pub headers: HeaderMap,
    /// The status and the `Location` of each.
    pub redirects: Vec<(StatusCode, String)>,
    /// In lower case.
    pub content_type: String,
    pub text: String,
}

impl Response {
    pub fn successful(self) -> Result<Self, OutsideError> {
        if self.status.is_success() { Ok(self) } else { Err(OutsideError::Status(self.status.as_u16())) }
    }
}

impl Answer<'_> {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    /// Appends the next piece of the body as it was sent, and says whether there was one.
    pub async fn read_more(&mut self, body: &mut Vec<u8>) -> Result<bool, OutsideError> {
        let chunk =
            timeout_at(self.deadline, self.response.chunk()).await.map_err(|_| OutsideError::TimedOut)?;
        let Some(chunk) = chunk.map_err(|_| OutsideError::BrokenOff)? else { return Ok(false) };
        self.received += chunk.len();
        if self.received > MAX_BODY_BYTES {
            return Err(OutsideError::TooLarge);
        }
        body.extend_from_slice(&chunk);
        Ok(true)
    }

    pub async fn read(mut self) -> Result<Response, OutsideError> {
        if self.response.content_length().is_some_and(|length| length > MAX_BODY_BYTES as u64) {
            return Err(OutsideError::TooLarge);
        }
        let mut body = Vec::new();
        while self.read_more(&mut body).await? {}
        let lower = |name: &str| self.header(name).unwrap_or_default().trim().to_ascii_lowercase();
        let body = unpack(body, &lower(CONTENT_ENCODING.as_str()))?;
        let content_type = lower(CONTENT_TYPE.as_str());
        let text = encoding(&content_type, &body).decode(&body).0.into_owned();
        Ok(Response {
            status: self.response.status(),
            url: self.response.url().clone(),
            headers: std::mem::take(self.response.headers_mut()),
            redirects: self.redirects,
            content_type,
            text: self.scrubber.scrub(text),
        })
    }
}

fn unpack(body: Vec<u8>, coding: &str) -> Result<Vec<u8>, OutsideError> {
    let decoder: Box<dyn Read> = match (coding, body.first()) {
        ("" | "identity", _) | (_, None) => return Ok(body),
        ("gzip" | "x-gzip", _) => Box::new(MultiGzDecoder::new(&*body)),
        ("deflate", Some(first)) if first & 0x0f == 8 => Box::new(ZlibDecoder::new(&*body)),
        // Some servers leave out zlib's header.
        ("deflate", _) => Box::new(DeflateDecoder::new(&*body)),
        _ => return Err(OutsideError::Undecodable),
    };
    let mut unpacked = Vec::new();
    decoder
        .take(MAX_BODY_BYTES as u64 + 1)
        .read_to_end(&mut unpacked)
        .map_err(|_| OutsideError::Undecodable)?;
    if unpacked.len() > MAX_BODY_BYTES { Err(OutsideError::TooLarge) } else { Ok(unpacked) }
}

/// From the header, or else from an XML declaration.
fn encoding(content_type: &str, body: &[u8]) -> &'static Encoding {
    let named = |text: &str, key: &str| {
        let label = text.split_once(key)?.1.trim_start_matches(['"', '\'']).split(['"', '\'', ';']).next()?;
        Encoding::for_label_no_replacement(label.as_bytes())
    };
    let start = String::from_utf8_lossy(&body[..body.len().min(100)]);
    let declared = || named(start.strip_prefix("<?xml")?, "encoding=").map(Encoding::output_encoding);
    named(content_type, "charset=").or_else(declared).unwrap_or(UTF_8)
}
