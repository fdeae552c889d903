//! Server-sent events: splitting a stream of them, however its bytes are cut, and writing one.

use std::ops::ControlFlow;

#[derive(Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// Its lines are joined by a space. In JSON that is as good as a newline, and it fits on one line.
    Data {
        name: &'a [u8],
        data: &'a [u8],
    },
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
    name: Vec<u8>,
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
        self.input.len() + self.name.len() + self.data.len()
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
                [] if after_cr && line_end == b'\n' => {}
                [] => {
                    if !self.data.is_empty() {
                        visit(Event::Data { name: &self.name, data: &self.data })?;
                    }
                    self.name.clear();
                    self.data.clear();
                }
                [b':', ..] => visit(Event::Comment)?,
                [b'd', b'a', b't', b'a', b':', value @ ..] => {
                    if !self.data.is_empty() {
                        self.data.push(b' ');
                    }
                    self.data.extend_from_slice(value.trim_ascii());
                }
                [b'e', b'v', b'e', b'n', b't', b':', value @ ..] => {
                    value.trim_ascii().clone_into(&mut self.name)
                }
                _ => {}
            }
        }
        if start > 0 {
            self.input.drain(..start);
            self.input.shrink_to(KEPT_CAPACITY);
            self.name.shrink_to(KEPT_CAPACITY);
            self.data.shrink_to(KEPT_CAPACITY);
        }
        self.searched = self.input.len();
        ControlFlow::Continue(())
    }
}

/// An empty `name` is left out. Neither it nor the data may hold a line end.
pub fn write(output: &mut Vec<u8>, name: &[u8], data: &[&[u8]]) {
    output.reserve(
        data.iter().map(|piece| piece.len()).sum::<usize>() + name.len() + "event: \ndata: \n\n".len(),
    );
    if !name.is_empty() {
        [b"event: ", name, b"\n"].iter().for_each(|piece| output.extend_from_slice(piece));
    }
    output.extend_from_slice(b"data: ");
    data.iter().for_each(|piece| output.extend_from_slice(piece));
    output.extend_from_slice(b"\n\n");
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
                expected.push(Some((if comment { b"x".to_vec() } else { Vec::new() }, lines.join(" ").into_bytes())));
            }

            let (mut splitter, mut found) = (Splitter::default(), Vec::new());
            for piece in stream.as_bytes().chunks(cut) {
                splitter.input().extend_from_slice(piece);
                let _ = splitter.split(|event| {
                    found.push(if let Event::Data { name, data } = event { Some((name.to_vec(), data.to_vec())) } else { None });
                    ControlFlow::<()>::Continue(())
                });
            }
            prop_assert_eq!(found, expected);
        }
    }
}
