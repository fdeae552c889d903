//! The text, links and metadata of an HTML page, in one pass and with no tree.

use html5gum::{StartTag, Token, Tokenizer, naive_next_state};

/// Elements whose content a reader does not see.
const UNSEEN: &[&[u8]] = &[b"script", b"style", b"template"];

pub(crate) enum Piece<'a> {
    Open(Tag<'a>),
    Close(&'a [u8]),
    Text(&'a str),
}

pub(crate) struct Tag<'a>(&'a StartTag<()>);

impl Tag<'_> {
    pub fn name(&self) -> &[u8] {
        &self.0.name
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.0.attributes.get(name.as_bytes())?).ok()
    }

    pub fn is(&self, name: &str, class: &str) -> bool {
        self.name() == name.as_bytes()
            && self
                .attribute("class")
                .is_some_and(|classes| classes.split_ascii_whitespace().any(|one| one == class))
    }
}

/// Visits each tag, and each stretch of visible text between two.
pub(crate) fn walk(html: &str, mut visit: impl FnMut(Piece<'_>)) {
    let mut tokens =
        Tokenizer::new(html.trim_start_matches(|character: char| character.is_ascii_whitespace()));
    let (mut text, mut unseen) = (Vec::new(), 0_usize);
    loop {
        let token = tokens.next().map(|Ok(token)| token);
        match &token {
            Some(Token::String(more)) if unseen == 0 => text.extend_from_slice(more),
            Some(Token::String(_) | Token::Error(_)) => {}
            _ if text.is_empty() => {}
            _ => visit(Piece::Text(&String::from_utf8_lossy(&std::mem::take(&mut text)))),
        }
        match &token {
            Some(Token::StartTag(tag)) => {
                if !tag.self_closing {
                    unseen += usize::from(UNSEEN.contains(&tag.name.as_slice()));
                    // No script runs here, so `noscript` holds ordinary markup.
                    if let Some(state) =
                        naive_next_state(&tag.name).filter(|_| tag.name.as_slice() != b"noscript")
                    {
                        tokens.set_state(state);
                    }
                }
                visit(Piece::Open(Tag(tag)));
            }
            Some(Token::EndTag(tag)) => {
                unseen = unseen.saturating_sub(UNSEEN.contains(&tag.name.as_slice()).into());
                visit(Piece::Close(&tag.name));
            }
            Some(_) => {}
            None => return,
        }
    }
}

/// The stretches of text, trimmed and joined by spaces.
pub(crate) fn words(html: &str) -> String {
    let mut words = String::new();
    walk(html, |piece| match piece {
        Piece::Text(text) if !text.trim().is_empty() => words.extend([text.trim(), " "]),
        _ => {}
    });
    words.pop();
    words
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Page {
    pub text: String,
    pub title: String,
    pub description: String,
    pub language: String,
    pub links: Vec<String>,
}

impl Page {
    pub fn read(html: &str) -> Self {
        let mut page = Self::default();
        let (mut begun, mut in_title, mut verbatim) = (false, false, 0_usize);
        let keep_first = |field: &mut String, value: Option<&str>| {
            if field.is_empty() {
                *field = value.unwrap_or_default().to_owned();
            }
        };
        walk(html, |piece| match piece {
            Piece::Open(tag) => {
                (begun, in_title) = (true, tag.name() == b"title");
                match tag.name() {
                    b"html" => keep_first(&mut page.language, tag.attribute("lang")),
                    b"meta" if tag.attribute("name") == Some("description") => {
                        keep_first(&mut page.description, tag.attribute("content"));
                    }
                    b"a" => page.links.extend(tag.attribute("href").map(str::to_owned)),
                    b"pre" | b"textarea" => verbatim += 1,
                    _ => {}
                }
            }
            Piece::Close(name) => {
                in_title = false;
                verbatim = verbatim.saturating_sub(matches!(name, b"pre" | b"textarea").into());
            }
            // The indentation between tags shrinks to one character.
            Piece::Text(text) if verbatim == 0 && text.trim_ascii().is_empty() => {
                page.text.extend(begun.then_some(if text.contains('\n') { '\n' } else { ' ' }));
            }
            Piece::Text(text) => {
                keep_first(&mut page.title, in_title.then_some(text));
                page.text.push_str(if begun { text } else { text.trim_ascii_start() });
                begun = true;
            }
        });
        page
    }
}
