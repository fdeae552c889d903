//! Splitting a stream of server-sent events, however its bytes are cut.

use std::ops::ControlFlow;

#[derive(Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// Its lines are joined by a space. In JSON that is as good as a newline, and it fits on one line.
    Data(&'a [u8]),
    Comment,
}

#[derive(Default)]
pub struct Splitter {
    /// Starts with an unfinished line.
    input: Vec<u8>,
    /// How much of that line is known to hold no line end.
    searched: usize,
    /// The last line ended in CR, so an LF that follows belongs to it.
    after_cr: bool,
    data: Vec<u8>,
}

/// What an open stream may keep of each buffer after one large event.
const KEPT_CAPACITY: usize = 16 << 10;

impl Splitter {
    /// Where arriving bytes are appended.
    pub const fn input(&mut self) -> &mut Vec<u8> {
        &mut self.input
    }

    /// The bytes that wait for the end of their event.
    pub const fn held(&self) -> usize {
        self.input.len() + self.data.len()
    }

    /// Hands over each whole event. After a `Break` the splitter is spent.
    pub fn split<B>(&mut self, mut visit: impl FnMut(Event<'_>) -> ControlFlow<B>) -> ControlFlow<B> {
        let mut start = 0;
        while let Some(offset) = memchr::memchr2(b'\n', b'\r', &self.input[self.searched..]) {
            let end = self.searched + offset;
            let (line, line_end) = (&self.input[start..end], self.input[end]);
            (start, self.searched) = (end + 1, end + 1);
            let after_cr = std::mem::replace(&mut self.after_cr, line_end == b'\r');
            match line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line) {
                [] if (after_cr && line_end == b'\n') || self.data.is_empty() => {}
                [] => {
                    visit(Event::Data(&self.data))?;
                    self.data.clear();
                }
                [b':', ..] => visit(Event::Comment)?,
                [b'd', b'a', b't', b'a', b':', value @ ..] => {
                    if !self.data.is_empty() {
                        self.data.push(b' ');
                    }
                    self.data.extend_from_slice(value.trim_ascii());
                }
                _ => {}
            }
        }
        if start > 0 {
            self.input.drain(..start);
            self.input.shrink_to(KEPT_CAPACITY);
            self.data.shrink_to(KEPT_CAPACITY);
        }
        self.searched = self.input.len();
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn events_survive_any_line_end_and_any_cut(
            events in prop::collection::vec((any::<bool>(), prop::collection::vec("[a-z한😀:{}]{1,9}", 1..3)), 0..6),
            newline in "\n|\r|\r\n",
            space in " ?",
            mark in "\u{feff}?",
            cut in 1..20usize,
        ) {
            let (mut stream, mut expected) = (mark, Vec::new());
            for (comment, lines) in events {
                if comment {
                    stream += &format!(": ping{newline}{newline}event: x{newline}");
                    expected.push(None);
                }
                lines.iter().for_each(|line| stream += &format!("data:{space}{line}{newline}"));
                stream += &newline;
                expected.push(Some(lines.join(" ").into_bytes()));
            }

            let (mut splitter, mut found) = (Splitter::default(), Vec::new());
            for piece in stream.as_bytes().chunks(cut) {
                splitter.input().extend_from_slice(piece);
                let _ = splitter.split(|event| {
                    found.push(if let Event::Data(data) = event { Some(data.to_vec()) } else { None });
                    ControlFlow::<()>::Continue(())
                });
            }
            prop_assert_eq!(found, expected);
        }
    }
}
