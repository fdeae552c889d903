//! From a caller's message to a flow's call, and to the task that records it.

use std::time::SystemTime;

use a2a::{A2AError, Message, Part, PartContent, Role, Task, TaskState, error_code};

use super::progress::status;
use super::store::Caller;
use crate::call::{Attachment, Call};
use crate::run::MAX_TEXT_BYTES;

const MAX_PARTS: usize = 256;
/// For ids, file names and media types.
pub(super) const MAX_NAME_BYTES: usize = 256;
/// The nodes judge a file by its bytes, so one of no stated type passes too.
const UNTYPED: &str = "application/octet-stream";
pub(super) const JSON: &str = "application/json";
/// What a flow that takes files can read, besides JSON.
pub(super) const FILE_TYPES: [&str; 8] = [
    "text/*",
    "application/xml",
    "application/yaml",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    "image/png",
    "image/jpeg",
    "image/gif",
    "image/webp",
];

pub(super) fn accept(message: Message, caller: Caller, takes_files: bool) -> Result<(Call, Task), A2AError> {
    if message.role != Role::User {
        return Err(A2AError::invalid_params("message.role must be the user's"));
    }
    if !(1..=MAX_PARTS).contains(&message.parts.len()) {
        return Err(A2AError::invalid_params(format!("message.parts must hold 1 to {MAX_PARTS} parts")));
    }
    let message_id = name(Some(message.message_id), "message.messageId")?
        .ok_or_else(|| A2AError::invalid_params("message.messageId is empty"))?;
    let context_id = name(message.context_id, "message.contextId")?.unwrap_or_else(a2a::new_context_id);

    let (mut parts, mut files) = (Vec::new(), Vec::new());
    for (index, part) in message.parts.into_iter().enumerate() {
        let place = format!("message.parts[{index}]");
        let refused =
            |why| A2AError::new(error_code::CONTENT_TYPE_NOT_SUPPORTED, format!("{place} is {why}"));
        parts.push(match part.content {
            PartContent::Text(text) => Part::text(text),
            PartContent::Data(data) => Part::text(data.to_string()),
            _ if !takes_files => return Err(refused("a file, and this agent takes only text and data")),
            PartContent::Url(_) => {
                return Err(refused("a URL, which is never fetched; send the file's bytes"));
            }
            PartContent::Raw(bytes) => {
                let file = Attachment {
                    name: name(part.filename, &format!("the file name of {place}"))?
                        .unwrap_or_else(|| format!("file-{}", files.len() + 1)),
                    media_type: name(part.media_type, &format!("the media type of {place}"))?
                        .unwrap_or_else(|| UNTYPED.into()),
                    bytes: bytes.into(),
                };
                if !is_readable(&file.media_type) {
                    return Err(refused(
                        "of a type that the card's defaultInputModes lacks; send text or an image",
                    ));
                }
                let record = without_bytes(&file);
                files.push(file);
                record
            }
        });
    }
    let text = parts.iter().filter_map(Part::as_text).collect::<Vec<_>>().join("\n");
    if text.len() > MAX_TEXT_BYTES {
        let limit = MAX_TEXT_BYTES >> 20;
        return Err(A2AError::invalid_params(format!("the text is over the limit of {limit} MiB")));
    }

    let call =
        Call { text: text.into(), files, caller: caller.0, conversation: caller.conversation(&context_id) };
    let id = a2a::new_task_id();
    let (task_id, in_context) = (Some(id.clone()), Some(context_id.clone()));
    let record = Message { message_id, task_id, context_id: in_context, ..Message::new(Role::User, parts) };
    let status = status(TaskState::Working, SystemTime::now());
    Ok((call, Task { id, context_id, status, artifacts: None, history: Some(vec![record]), metadata: None }))
}

fn is_readable(media_type: &str) -> bool {
    let essence = media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let matches = |known: &&str| {
        known.strip_suffix('*').map_or(essence == *known, |family| essence.starts_with(family))
    };
    FILE_TYPES.iter().chain(&[JSON, UNTYPED]).any(matches)
}

/// An empty one is absent, as in protobuf.
fn name(value: Option<String>, place: &str) -> Result<Option<String>, A2AError> {
    match value {
        Some(long) if long.len() > MAX_NAME_BYTES => {
            Err(A2AError::invalid_params(format!("{place} is over {MAX_NAME_BYTES} bytes")))
        }
        value => Ok(value.filter(|value| !value.is_empty())),
    }
}

/// What a task's history keeps of a file.
fn without_bytes(file: &Attachment) -> Part {
    let part = Part::raw(Vec::new()).with_filename(&file.name).with_media_type(&file.media_type);
    Part { metadata: Some([("omittedBytes".into(), file.bytes.len().into())].into()), ..part }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn data_becomes_text_and_only_inline_files_reach_a_flow_that_takes_them() {
        let accept = |file: Part, takes_files| {
            let parts = vec![Part::text("see"), file, Part::data(json!({"a": [1]}))];
            accept(Message::new(Role::User, parts), Caller::new(b"ada"), takes_files)
        };
        let image = Part::raw(vec![1, 2, 3]).with_media_type("image/png");
        let (call, task) = accept(image.clone(), true).unwrap();
        let [file] = &call.files[..] else { panic!("{:?}", call.files) };
        assert_eq!(&*call.text, "see\n{\"a\":[1]}");
        assert_eq!((&*file.name, &*file.media_type, &*file.bytes), ("file-1", "image/png", &[1, 2, 3][..]));
        assert_eq!(
            json!(task)["history"][0]["parts"][1],
            json!({"raw": "", "filename": "file-1", "mediaType": "image/png", "metadata": {"omittedBytes": 3}})
        );
        let typed = |media_type| Part::raw(vec![1]).with_media_type(media_type);
        assert!(accept(typed("Text/CSV; charset=utf-8"), true).is_ok() && accept(typed(""), true).is_ok());
        for (part, takes_files) in
            [(image, false), (typed("application/pdf"), true), (Part::url("http://127.0.0.1:1/a.png"), true)]
        {
            let error = accept(part, takes_files).unwrap_err();
            assert!(error.code == -32005 && error.message.starts_with("message.parts[1] is"), "{error}");
        }
    }
}
