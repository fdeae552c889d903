//! How far a reader has got in the output of each of a job's machines. It fits a URL however many those are.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

/// Further machines are begun as these are finished.
const MOST_OPEN: usize = 256;

/// Machines go by their places among the job's results.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    /// A bit for each.
    finished: Vec<u8>,
    open: BTreeMap<usize, u64>,
}

impl Cursor {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.strip_prefix('c')?.split('.');
        let finished = URL_SAFE_NO_PAD.decode(parts.next()?).ok()?;
        let open = parts.map(|part| {
            let (index, offset) = part.split_once('-')?;
            Some((index.parse().ok()?, offset.parse::<u32>().ok()?.into()))
        });
        Some(Self { finished, open: open.collect::<Option<_>>()? })
    }

    pub fn is_finished(&self, index: usize) -> bool {
        self.finished.get(index / 8).is_some_and(|byte| byte & (1 << (index % 8)) != 0)
    }

    pub fn offset(&self, index: usize) -> Option<u64> {
        self.open.get(&index).copied()
    }

    pub fn has_room_for(&self, index: usize) -> bool {
        self.open.len() < MOST_OPEN || self.open.contains_key(&index)
    }

    pub fn advance(&mut self, index: usize, offset: u64) {
        self.open.insert(index, offset);
    }

    pub fn finish(&mut self, index: usize) {
        self.open.remove(&index);
        self.finished.resize(self.finished.len().max(index / 8 + 1), 0);
        self.finished[index / 8] |= 1 << (index % 8);
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "c{}", URL_SAFE_NO_PAD.encode(&self.finished))?;
        self.open.iter().try_for_each(|(index, offset)| write!(formatter, ".{index}-{offset}"))
    }
}
