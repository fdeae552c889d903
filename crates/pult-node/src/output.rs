//! A unit's output as the control plane gets it: its beginning as it grows, and of a long one also the end.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt as _;
use std::path::Path;

use pult_api::automation::remote::PROCESS_LOG_BYTES;
use pult_api::fleet::unit::{OUTPUT_HEAD_BYTES, OUTPUT_TAIL_BYTES};
use pult_api::fleet::wire::OUTPUT_CHUNK_BYTES;

use crate::mask::Mask;

struct Source<'a> {
    file: File,
    length: u64,
    is_final: bool,
    mask: &'a Mask,
}

impl<'a> Source<'a> {
    fn open(file: &Path, final_length: Option<u64>, mask: &'a Mask) -> io::Result<Self> {
        let file = File::open(file)?;
        let length = final_length.map_or_else(|| file.metadata().map(|file| file.len()), Ok)?;
        Ok(Self { file, length, is_final: final_length.is_some(), mask })
    }

    /// At most one chunk. It reads past both ends, since a secret may lie across either.
    fn read(&self, from: u64, to: u64) -> io::Result<Vec<u8>> {
        let to = to.min(from.saturating_add(OUTPUT_CHUNK_BYTES as u64));
        if to <= from {
            return Ok(Vec::new());
        }
        let margin = self.mask.longest() as u64;
        let (low, high) = (from.saturating_sub(margin), self.length.min(to + margin));
        let mut bytes = vec![0; (high - low) as usize];
        self.file.read_exact_at(&mut bytes, low)?;
        let undecided = if self.is_final { 0 } else { self.mask.unfinished(&bytes) as u64 };
        self.mask.cover(&mut bytes);
        bytes.truncate((to.min(high - undecided).max(from) - low) as usize);
        Ok(bytes.split_off((from - low) as usize))
    }
}

/// For output without an end: the next chunk of what is recent, and its offset.
pub fn recent(
    file: &Path,
    offset: u64,
    final_length: Option<u64>,
    mask: &Mask,
) -> io::Result<(u64, Vec<u8>)> {
    let source = Source::open(file, final_length, mask)?;
    // The keeper frees what lies much further back.
    let offset = offset.max(source.length.saturating_sub(PROCESS_LOG_BYTES / 2));
    Ok((offset, source.read(offset, source.length)?))
}

/// For a message that says why a program has ended.
pub fn last_line(file: &Path, mask: &Mask) -> Option<String> {
    let source = Source::open(file, Some(file.metadata().ok()?.len()), mask).ok()?;
    let tail = source.read(source.length.saturating_sub(300), source.length).ok()?;
    String::from_utf8_lossy(&tail).lines().map(str::trim).rfind(|line| !line.is_empty()).map(String::from)
}

/// The chunk at `offset`, which is empty if there is nothing yet. `final_length` is the file's, once the unit has ended.
pub fn chunk(file: &Path, offset: u64, final_length: Option<u64>, mask: &Mask) -> io::Result<Vec<u8>> {
    let source = Source::open(file, final_length, mask)?;
    let length = source.length;
    if offset < OUTPUT_HEAD_BYTES || final_length.is_none() {
        return source.read(offset, length.min(OUTPUT_HEAD_BYTES));
    }
    let left_out = length.saturating_sub(OUTPUT_HEAD_BYTES + OUTPUT_TAIL_BYTES);
    let mut rest = match left_out {
        0 => Vec::new(),
        _ => format!("\n[pult: {left_out} bytes of output are left out here]\n").into_bytes(),
    };
    rest.extend(source.read(OUTPUT_HEAD_BYTES + left_out, length)?);
    let known = usize::try_from(offset - OUTPUT_HEAD_BYTES).unwrap_or(usize::MAX);
    Ok(rest.into_iter().skip(known).take(OUTPUT_CHUNK_BYTES).collect())
}

#[cfg(test)]
mod tests {
    use std::io::Write as _;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(10), ..ProptestConfig::default() })]

        #[test]
        fn a_secret_is_masked_however_it_is_written(pieces in prop::collection::vec("[ab]{0,5}", 0..12)) {
            let (mask, mut file) = (Mask::new(["abab", "bbbaa"]), tempfile::NamedTempFile::new().unwrap());
            let mut sent = Vec::new();
            for piece in &pieces {
                file.write_all(piece.as_bytes()).unwrap();
                sent.extend(chunk(file.path(), sent.len() as u64, None, &mask).unwrap());
            }
            let whole = pieces.concat();
            sent.extend(chunk(file.path(), sent.len() as u64, Some(whole.len() as u64), &mask).unwrap());
            let sent = String::from_utf8(sent).unwrap();
            prop_assert!(!sent.contains("abab") && !sent.contains("bbbaa"));
            prop_assert_eq!(sent, mask.text(&whole));
        }
    }

    fn streamed(written: &[u8], has_ended: bool) -> Vec<u8> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, written).unwrap();
        let mut all = Vec::new();
        loop {
            let next = chunk(
                file.path(),
                all.len() as u64,
                has_ended.then_some(written.len() as u64),
                &Mask::default(),
            )
            .unwrap();
            if next.is_empty() {
                return all;
            }
            all.extend(next);
        }
    }

    #[test]
    fn long_output_keeps_its_beginning_and_its_end() {
        let (head, tail) = (vec![b'h'; OUTPUT_HEAD_BYTES as usize], vec![b't'; OUTPUT_TAIL_BYTES as usize]);
        assert_eq!(streamed(b"short", false), b"short");
        let fitting = [&*head, &tail].concat();
        assert!(streamed(&fitting, true) == fitting);
        let long = [&*head, b"mmm", &tail].concat();
        assert!(streamed(&long, false) == head);
        assert!(
            streamed(&long, true)
                == [&*head, b"\n[pult: 3 bytes of output are left out here]\n", &tail].concat()
        );
    }
}
