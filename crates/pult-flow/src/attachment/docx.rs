//! The text of a Word document.

use std::io::{Cursor, Read as _};

use quick_xml::Reader;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::Event;
use zip::ZipArchive;

const MAX_XML_BYTES: u64 = 8 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Unreadable {
    #[error("is an archive but no sound DOCX document; send its text")]
    NotADocument,
    #[error("unpacks to over the limit of {} MiB", MAX_XML_BYTES >> 20)]
    TooLarge,
}

/// Its paragraphs, those in tables too, with an empty line between.
pub(super) fn text(bytes: &[u8]) -> Result<String, Unreadable> {
    let xml = unpack(bytes).ok_or(Unreadable::NotADocument)?;
    if xml.len() as u64 > MAX_XML_BYTES {
        return Err(Unreadable::TooLarge);
    }
    str::from_utf8(&xml).ok().and_then(paragraphs).ok_or(Unreadable::NotADocument)
}

fn unpack(bytes: &[u8]) -> Option<Vec<u8>> {
    let (mut archive, mut xml) = (ZipArchive::new(Cursor::new(bytes)).ok()?, Vec::new());
    archive.by_name("word/document.xml").ok()?.take(MAX_XML_BYTES + 1).read_to_end(&mut xml).ok()?;
    Some(xml)
}

fn paragraphs(xml: &str) -> Option<String> {
    let (mut reader, mut text, mut is_in_text) = (Reader::from_str(xml), String::new(), false);
    loop {
        match reader.read_event().ok()? {
            Event::Start(tag) => is_in_text = tag.name().0 == "w:t",
            Event::End(tag) if tag.name().0 == "w:p" => text.push_str("\n\n"),
            Event::End(_) => is_in_text = false,
            Event::Empty(tag) => match tag.name().0 {
                // With attributes it is a tab stop, and no character.
                "w:tab" if tag.attributes().next().is_none() => text.push('\t'),
                "w:br" | "w:cr" => text.push('\n'),
                _ => {}
            },
            Event::Text(piece) if is_in_text => text.push_str(&piece.xml10_content()),
            Event::GeneralRef(entity) if is_in_text => match entity.resolve_char_ref() {
                Ok(Some(character)) => text.push(character),
                _ => text.extend(resolve_xml_entity(&entity)),
            },
            Event::Eof => return Some(text.trim_end().to_owned()),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write as _;

    use zip::write::{SimpleFileOptions, ZipWriter};

    use super::*;

    fn archive(name: &str, xml: &str) -> Vec<u8> {
        let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
        writer.start_file(name, SimpleFileOptions::default()).unwrap();
        writer.write_all(xml.as_bytes()).unwrap();
        writer.finish().unwrap().into_inner()
    }

    #[test]
    fn only_the_words_of_a_sound_document_are_read() {
        let xml = r#"<w:body> <w:p><w:tab w:pos="9"/><w:t>R&amp;D</w:t><w:tab/><w:t> &#233;</w:t></w:p>
            <w:tbl><w:p><w:delText>gone</w:delText><w:t>cell</w:t></w:p></w:tbl></w:body>"#;
        let document = archive("word/document.xml", xml);
        assert_eq!(text(&document).unwrap(), "R&D\t é\n\ncell");
        assert_eq!(text(&document[..document.len() / 2]), Err(Unreadable::NotADocument));
        assert_eq!(text(&archive("xl/workbook.xml", xml)), Err(Unreadable::NotADocument));
        assert_eq!(text(&archive("word/document.xml", &" ".repeat(9 << 20))), Err(Unreadable::TooLarge));
    }
}
