//! A request as `multipart/form-data`.
//!
//! It is written anew, under a boundary that the caller cannot know. Form parsers differ widely, and
//! so the provider must not get to find a second `model` in what looked like a file here.

use std::convert::Infallible;
use std::future::ready;

use bytes::Bytes;
use http::StatusCode;
use multer::{Field, Multipart};
use percent_encoding::{AsciiSet, CONTROLS};

use super::guard::{self, set_once};
use super::{Content, Pieces, Request, other_models};
use crate::fault::Fault;
use crate::json::{BYTES_PER_TOKEN, FILE_WEIGHT};
use crate::operation::Operation;

const GUARDED: [&str; 3] = ["model", "stream", "priority"];
const MAX_PARTS: usize = 1000;

#[derive(Debug)]
pub struct Form {
    pub content_type: String,
    /// It starts with the `model` part, whose value is left out.
    bytes: Vec<u8>,
    model_at: usize,
}

impl Form {
    pub fn for_upstream<'a>(&'a self, model: &'a str) -> Pieces<'a> {
        let (before, after) = self.bytes.split_at(self.model_at);
        Pieces::from_slice(&[before, model.as_bytes(), after])
    }
}

impl Request<'static> {
    pub async fn read_form(operation: Operation, body: Bytes, content_type: &str) -> Result<Self, Fault> {
        let boundary = format!("pult-{}", hex::encode(pult_api::secret::random_bytes::<16>()));
        let mut bytes =
            format!("--{boundary}\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\n").into_bytes();
        bytes.reserve(body.len());
        let model_at = bytes.len();

        let whole = futures_util::stream::once(ready(Ok::<_, Infallible>(body)));
        let mut parts = Multipart::new(whole, multer::parse_boundary(content_type)?);
        let (mut guarded, mut weight) = ([const { None }; GUARDED.len()], 0);
        while let Some(part) = parts.next_field().await? {
            if part.index() >= MAX_PARTS {
                return Err(invalid(format_args!("it has more than the limit of {MAX_PARTS} parts")));
            }
            let (head, is_file) = (head_of(&part)?, part.file_name().is_some());
            let index = guard::index_of(part.name().unwrap_or_default(), &GUARDED)?;
            if let Some(name) = part.name().filter(|name| name.ends_with("[model]")) {
                return Err(other_models::refusal(name));
            }
            let value = part.bytes().await?;
            if index.is_none_or(|index| GUARDED[index] == "stream") {
                bytes.extend_from_slice(format!("\r\n--{boundary}\r\n{head}\r\n").as_bytes());
                bytes.extend_from_slice(&value);
            }
            match index {
                Some(index) => set_once(&mut guarded[index], value, GUARDED[index])?,
                None => weight += if is_file { FILE_WEIGHT } else { value.len() } as u64,
            }
        }
        bytes.extend_from_slice(format!("\r\n--{boundary}--\r\n").as_bytes());

        let [model, stream, _] = guarded;
        let model = model.ok_or_else(|| Fault::bad_field("model", "is missing"))?;
        let content_type = format!("multipart/form-data; boundary={boundary}");
        Ok(Self {
            operation,
            model: String::from_utf8_lossy(&model).into_owned().into(),
            stream: stream.is_some_and(|flag| flag.eq_ignore_ascii_case(b"true")),
            wants_usage: true,
            input_tokens: weight.div_ceil(BYTES_PER_TOKEN).max(1),
            max_output_tokens: None,
            choices: 1,
            content: Content::Form(Form { content_type, bytes, model_at }),
        })
    }
}

fn head_of(part: &Field<'_>) -> Result<String, Fault> {
    const UNSAFE: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b';');
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.[]".contains(&byte);
    let name =
        part.name().filter(|name| !name.is_empty() && name.bytes().all(is_plain)).ok_or_else(|| {
            invalid(format_args!("part {} needs a name of letters, digits and `_-.[]`", part.index() + 1))
        })?;
    let mut head = format!("Content-Disposition: form-data; name=\"{name}\"");
    if let Some(file) = part.file_name() {
        head += &format!("; filename=\"{}\"", percent_encoding::utf8_percent_encode(file, UNSAFE));
    }
    if let Some(kind) = part.content_type() {
        head += &format!("\r\nContent-Type: {kind}");
    }
    Ok(head + "\r\n")
}

fn invalid(cause: impl std::fmt::Display) -> Fault {
    Fault::new(StatusCode::BAD_REQUEST, "invalid_form", format!("the body is not a valid form: {cause:.200}"))
}

impl From<multer::Error> for Fault {
    fn from(error: multer::Error) -> Self {
        invalid(error.to_string())
    }
}
