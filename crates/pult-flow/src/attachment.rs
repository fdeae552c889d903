//! Reading the files that come with a call.

mod docx;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use encoding_rs::{Encoding, UTF_8};
use serde_json::{Value, json};

use crate::call::Attachment;
use crate::finding::Shown;
use crate::run::{MAX_TEXT_BYTES, StepError};

/// Unpacking one takes time, even if it yields no text.
const MAX_DOCUMENTS: usize = 16;

/// The files that are not images.
pub(crate) fn documents(files: &[Attachment]) -> Result<Vec<&Attachment>, StepError> {
    let documents: Vec<_> = files.iter().filter(|file| file.image_type().is_none()).collect();
    if documents.len() > MAX_DOCUMENTS {
        return Err(StepError::Failed(format!("the message is over the limit of {MAX_DOCUMENTS} documents")));
    }
    Ok(documents)
}

impl Attachment {
    /// Judged by the bytes, since callers often send no type or a wrong one.
    fn image_type(&self) -> Option<&'static str> {
        match &*self.bytes {
            [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
            [0xFF, 0xD8, 0xFF, ..] => Some("image/jpeg"),
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
            _ => None,
        }
    }

    /// A byte order mark overrides `encoding`.
    pub fn text(&self, encoding: &'static Encoding) -> Result<String, StepError> {
        let refuse = |cause: &str| StepError::Failed(format!("the file \"{}\" {cause}", Shown(&self.name)));
        if self.bytes.starts_with(b"%PDF-") || self.media_type == "application/pdf" {
            return Err(refuse("is a PDF, which pult does not read; send its text"));
        }
        let text = if self.bytes.starts_with(b"PK\x03\x04") {
            docx::text(&self.bytes).map_err(|cause| refuse(&cause.to_string()))?
        } else {
            let (text, encoding, is_malformed) = encoding.decode(&self.bytes);
            if is_malformed || text.contains('\0') {
                return Err(refuse(&format!("is not text in {}", encoding.name())));
            }
            text.into_owned()
        };
        if text.len() > MAX_TEXT_BYTES {
            return Err(refuse(&format!("is over the limit of {} MiB for text", MAX_TEXT_BYTES >> 20)));
        }
        Ok(text)
    }

    /// As a part of a message to a model.
    pub fn content_part(&self) -> Result<Value, StepError> {
        Ok(match self.image_type() {
            Some(image_type) => {
                let url = format!("data:{image_type};base64,{}", STANDARD.encode(&self.bytes));
                json!({"type": "image_url", "image_url": {"url": url}})
            }
            None => {
                json!({"type": "text", "text": format!("File '{}' contents:\n{}", self.name, self.text(UTF_8)?)})
            }
        })
    }
}
