//! File: the text of the files that came with the call. It never reads a path.

use encoding_rs::{Encoding, UTF_8};

use super::{Component, Kind, Outcome};
use crate::attachment;
use crate::document::Field;
use crate::fields::Fields;
use crate::finding::FindingKind;
use crate::payload::Payload;
use crate::run::{Input, MAX_TEXT_BYTES, Run, StepError};
use crate::tool::{Offer, TOOL_OUTPUT};

pub(super) const KIND: Kind = Kind {
    name: "File",
    aliases: &[],
    title: "File",
    outputs: &["message", TOOL_OUTPUT],
    offers: &[Offer {
        name: "load_files_message",
        output: "message",
        description: "Reads the files that the user sent.",
        arguments: &[],
    }],
    read,
};

#[derive(Debug)]
struct File {
    separator: Input,
    encoding: &'static Encoding,
}

fn read(fields: &mut Fields<'_, '_>) -> Box<dyn Component> {
    for name in ["path", "file_path", "file_path_str", "s3_file_key", "file_id"] {
        if fields.node().field(name).is_some_and(Field::names_file) {
            let problem = "names a stored file, which a published flow may not read; remove it, and send the file \
                           with each call";
            fields.report(FindingKind::Component, name, problem);
        }
    }
    let encoding =
        fields.parsed("text_encoding", "an encoding that pult knows, such as windows-1252", |label| {
            Encoding::for_label_no_replacement(label.as_str()?.as_bytes())
        });
    Box::new(File { separator: fields.input("separator"), encoding: encoding.unwrap_or(UTF_8) })
}

impl Component for File {
    fn run<'a>(&'a self, run: Run<'a>, _output: &'a str) -> Outcome<'a> {
        Box::pin(async move {
            let mut documents = attachment::documents(&run.call.files)?.into_iter();
            let first = documents
                .next()
                .ok_or_else(|| StepError::failed("the message has no text file; attach one"))?;
            let (mut text, separator) = (first.text(self.encoding)?, run.text(&self.separator));
            for document in documents {
                text += if separator.is_empty() { "\n\n" } else { &separator };
                text += &document.text(self.encoding)?;
                if text.len() > MAX_TEXT_BYTES {
                    return Err(StepError::TextTooLong);
                }
            }
            Ok(Payload::text(text))
        })
    }

    fn takes_files(&self) -> bool {
        true
    }
}
