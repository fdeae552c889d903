//! Reading what the engines answer.

use quick_xml::Reader;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::Event;

use crate::outside::html::{Piece, walk};

const ITEM_PARTS: [&str; 4] = ["title", "link", "pubDate", "description"];

#[derive(Default)]
pub(super) struct Hit {
    pub title: String,
    pub link: String,
    pub snippet: String,
}

pub(super) fn hits(html: &str, limit: usize) -> Vec<Hit> {
    enum Within {
        Title,
        Snippet,
    }
    let (mut hits, mut within) = (Vec::<Hit>::new(), None);
    walk(html, |piece| match (piece, hits.last_mut(), &within) {
        (Piece::Open(tag), ..) if tag.is("a", "result__a") => {
            // One more than the limit takes the text of all the rest.
            hits.truncate(limit);
            hits.push(Hit { link: tag.attribute("href").unwrap_or_default().to_owned(), ..Hit::default() });
            within = Some(Within::Title);
        }
        (Piece::Open(tag), ..) if tag.is("a", "result__snippet") => within = Some(Within::Snippet),
        (Piece::Close(b"a" | b"div"), ..) => within = None,
        (Piece::Text(text), Some(hit), Some(Within::Title)) => hit.title.push_str(text.trim()),
        (Piece::Text(text), Some(hit), Some(Within::Snippet)) => hit.snippet.push_str(text.trim()),
        _ => {}
    });
    hits.truncate(limit);
    hits
}

/// The [`ITEM_PARTS`] of a feed's items, or nothing if it is broken before the first one ends.
/// Entities that the feed declares are not expanded.
pub(super) fn items(xml: &str, limit: usize, prose: fn(&str) -> String) -> Option<Vec<[String; 4]>> {
    let mut reader = Reader::from_str(xml);
    reader.config_mut().allow_dangling_amp = true;
    let (mut items, mut item, mut part) = (Vec::new(), None::<[String; 4]>, None);
    while items.len() < limit {
        let Ok(event) = reader.read_event() else { return Some(items).filter(|items| !items.is_empty()) };
        let mut text = String::new();
        match event {
            Event::Start(tag) if tag.name().0 == "item" => (item, part) = (Some(Default::default()), None),
            Event::Start(tag) => part = part.or(ITEM_PARTS.iter().position(|&name| name == tag.name().0)),
            Event::End(tag) if tag.name().0 == "item" => {
                items.extend(
                    item.take()
                        .map(|[title, link, date, summary]| [prose(&title), link, date, prose(&summary)]),
                );
            }
            Event::End(tag) => part = part.filter(|&part| ITEM_PARTS[part] != tag.name().0),
            Event::Text(more) => text.push_str(&more.xml10_content()),
            Event::CData(more) => text.push_str(&more.xml10_content()),
            Event::GeneralRef(entity) => match entity.resolve_char_ref() {
                Ok(Some(character)) => text.push(character),
                _ => text.extend(resolve_xml_entity(&entity)),
            },
            Event::Eof => break,
            _ => {}
        }
        if let Some((item, part)) = item.as_mut().zip(part) {
            item[part].push_str(&text);
        }
    }
    Some(items)
}
