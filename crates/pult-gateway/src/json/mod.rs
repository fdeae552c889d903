//! One pass over JSON, which finds where values lie without building any.
//!
//! It checks the grammar in full, since the gateway and an upstream must agree on what is a member
//! of the body and what is only text. Inside a string it looks for nothing but the end: escapes and
//! UTF-8 are left to whoever decodes that string, and so a long prompt costs one `memchr`.

mod strings;
#[cfg(test)]
pub mod tests;

use std::ops::Range;

use smallvec::SmallVec;

/// The usual rule of thumb for English and code.
pub const BYTES_PER_TOKEN: u64 = 4;
/// An image costs about a thousand tokens, however many bytes it has.
pub const FILE_WEIGHT: usize = 1000 * BYTES_PER_TOKEN as usize;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("is not valid JSON: expected {expected} at byte {at}")]
    Syntax { expected: &'static str, at: usize },
    #[error("is nested deeper than the limit of {limit} levels, at byte {at}")]
    TooDeep { limit: usize, at: usize },
}

pub struct Scanner<'a> {
    json: &'a [u8],
    at: usize,
    depth: usize,
    max_depth: usize,
    weight: u64,
}

impl<'a> Scanner<'a> {
    pub const fn new(json: &'a [u8], max_depth: usize) -> Self {
        Self { json, at: 0, depth: 0, max_depth, weight: 0 }
    }

    /// The first byte of whatever comes next.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match self.json.get(self.at) {
                Some(b' ' | b'\t' | b'\n' | b'\r') => self.at += 1,
                other => return other.copied(),
            }
        }
    }

    pub const fn position(&self) -> usize {
        self.at
    }

    /// Grows with the values passed so far: by the bytes of a string, and by a token for a number.
    pub const fn weight(&self) -> u64 {
        self.weight
    }

    pub fn end(&mut self) -> Result<(), Invalid> {
        self.peek().map_or(Ok(()), |_| Err(self.expected("nothing more")))
    }

    /// Walks an object. `member` gets each name as written, in its quotes, and must pass its value.
    #[inline]
    pub fn object<E: From<Invalid>>(
        &mut self,
        mut member: impl FnMut(&mut Self, &'a [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut more = self.enter(b'{', "an object")?;
        while more {
            let name = self.name()?;
            member(self, name)?;
            more = self.next_in(b'{')?;
        }
        Ok(())
    }

    /// Walks an array. `item` must pass one value.
    #[inline]
    pub fn array(&mut self, mut item: impl FnMut(&mut Self) -> Result<(), Invalid>) -> Result<(), Invalid> {
        let mut more = self.enter(b'[', "an array")?;
        while more {
            item(self)?;
            more = self.next_in(b'[')?;
        }
        Ok(())
    }

    /// Passes one value, and says where it lies.
    #[inline]
    pub fn value(&mut self) -> Result<Range<usize>, Invalid> {
        let first = self.peek();
        let start = self.at;
        match first {
            Some(b'{' | b'[') => self.container()?,
            _ => self.scalar(first)?,
        }
        Ok(start..self.at)
    }

    /// It keeps its own stack, so that no setting of the depth can overflow the thread's.
    fn container(&mut self) -> Result<(), Invalid> {
        let mut open = SmallVec::<[u8; 32]>::new();
        loop {
            let entered = match self.peek() {
                Some(bracket @ (b'{' | b'[')) => {
                    self.enter(bracket, "a value")?.then(|| open.push(bracket)).is_some()
                }
                first => self.scalar(first).map(|()| false)?,
            };
            while !entered && let Some(&bracket) = open.last() {
                if self.next_in(bracket)? {
                    break;
                }
                open.pop();
            }
            match open.last() {
                None => return Ok(()),
                Some(b'{') => _ = self.name()?,
                Some(_) => {}
            }
        }
    }

    /// Passes an opening bracket, and says whether anything is inside. If not, it passes the closing one.
    #[inline]
    fn enter(&mut self, bracket: u8, expected: &'static str) -> Result<bool, Invalid> {
        if !self.eat(bracket) {
            return Err(self.expected(expected));
        }
        if self.depth == self.max_depth {
            return Err(Invalid::TooDeep { limit: self.max_depth, at: self.at - 1 });
        }
        let filled = !self.eat(closing(bracket));
        self.depth += usize::from(filled);
        Ok(filled)
    }

    /// Passes a comma or the closing bracket, and says whether more follows.
    #[inline]
    fn next_in(&mut self, bracket: u8) -> Result<bool, Invalid> {
        if self.eat(b',') {
            Ok(true)
        } else if self.eat(closing(bracket)) {
            self.depth -= 1;
            Ok(false)
        } else {
            Err(self.expected(if bracket == b'{' { "`,` or `}`" } else { "`,` or `]`" }))
        }
    }

    #[inline]
    fn name(&mut self) -> Result<&'a [u8], Invalid> {
        if self.peek() != Some(b'"') {
            return Err(self.expected("a name in double quotes"));
        }
        let name = self.string()?;
        if self.eat(b':') { Ok(name) } else { Err(self.expected("`:`")) }
    }

    #[inline]
    fn scalar(&mut self, first: Option<u8>) -> Result<(), Invalid> {
        let word: &[u8] = match first {
            Some(b'"') => {
                let text = self.string()?;
                let is_file = text.len() > FILE_WEIGHT + 2
                    && is_encoded_file(&self.json[..self.at - text.len()], &text[1..]);
                self.weight += if is_file { FILE_WEIGHT } else { text.len() - 2 } as u64;
                return Ok(());
            }
            Some(b'-' | b'0'..=b'9') => return self.number(),
            Some(b't') => b"true",
            Some(b'f') => b"false",
            _ => b"null",
        };
        if !self.json[self.at..].starts_with(word) {
            return Err(self.expected("a value"));
        }
        self.at += word.len();
        Ok(())
    }

    /// Passes the string that starts here, and returns it with its quotes.
    #[inline]
    fn string(&mut self) -> Result<&'a [u8], Invalid> {
        let start = self.at;
        let end = strings::end_of(self.json, start);
        self.at = end.unwrap_or(self.json.len());
        end.map(|end| &self.json[start..end]).ok_or_else(|| self.expected("the end of a string"))
    }

    fn number(&mut self) -> Result<(), Invalid> {
        self.weight += BYTES_PER_TOKEN;
        self.eat_adjacent(b"-");
        if !self.eat_adjacent(b"0") {
            self.digits()?;
        }
        if self.eat_adjacent(b".") {
            self.digits()?;
        }
        if self.eat_adjacent(b"eE") {
            self.eat_adjacent(b"+-");
            self.digits()?;
        }
        Ok(())
    }

    fn digits(&mut self) -> Result<(), Invalid> {
        let count = self.json[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count > 0 { Ok(()) } else { Err(self.expected("a digit")) }
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline]
    fn eat_adjacent(&mut self, any_of: &[u8]) -> bool {
        let found = self.json.get(self.at).is_some_and(|next| any_of.iter().any(|byte| byte == next));
        self.at += usize::from(found);
        found
    }

    #[cold]
    const fn expected(&self, expected: &'static str) -> Invalid {
        Invalid::Syntax { expected, at: self.at }
    }
}

/// A `data:` URL or bare base64, in one of the members that hold files. `before` ends where it starts.
#[cold]
fn is_encoded_file(before: &[u8], text: &[u8]) -> bool {
    const MEMBERS: [&str; 4] = [r#""url""#, r#""image_url""#, r#""data""#, r#""file_data""#];
    let name = before.trim_ascii_end().strip_suffix(b":").unwrap_or_default().trim_ascii_end();
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/\\".contains(byte);
    MEMBERS.iter().any(|member| name.ends_with(member.as_bytes()))
        && (text.starts_with(b"data:") || text.iter().take(256).all(is_base64))
        && memchr::memchr(b' ', text).is_none()
        && memchr::memmem::find(text, b"\\u").is_none()
}

const fn closing(bracket: u8) -> u8 {
    if bracket == b'{' { b'}' } else { b']' }
}
