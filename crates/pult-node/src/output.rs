//! A unit's output as the control plane gets it: its beginning as it grows, and of a long one also the end.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt as _;
use std::path::Path;

use pult_api::fleet::unit::{OUTPUT_HEAD_BYTES, OUTPUT_TAIL_BYTES};
use pult_api::fleet::wire::OUTPUT_CHUNK_BYTES;

/// The chunk at `offset`, which is empty if there is nothing yet. `final_length` is the file's, once the unit has ended.
pub fn chunk(file: &Path, offset: u64, final_length: Option<u64>) -> io::Result<Vec<u8>> {
    let file = File::open(file)?;
    let length = final_length.map_or_else(|| file.metadata().map(|file| file.len()), Ok)?;
    let read = |from: u64, to: u64| {
        let mut bytes = vec![0; to.saturating_sub(from).min(OUTPUT_CHUNK_BYTES as u64) as usize];
        file.read_exact_at(&mut bytes, from).map(|()| bytes)
    };
    if offset < OUTPUT_HEAD_BYTES || final_length.is_none() {
        return read(offset, length.min(OUTPUT_HEAD_BYTES));
    }
    let left_out = length.saturating_sub(OUTPUT_HEAD_BYTES + OUTPUT_TAIL_BYTES);
    let mut rest = match left_out {
        0 => Vec::new(),
        _ => format!("\n[pult: {left_out} bytes of output are left out here]\n").into_bytes(),
    };
    rest.extend(read(OUTPUT_HEAD_BYTES + left_out, length)?);
    let known = usize::try_from(offset - OUTPUT_HEAD_BYTES).unwrap_or(usize::MAX);
    Ok(rest.into_iter().skip(known).take(OUTPUT_CHUNK_BYTES).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn streamed(written: &[u8], has_ended: bool) -> Vec<u8> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, written).unwrap();
        let mut all = Vec::new();
        loop {
            let next =
                chunk(file.path(), all.len() as u64, has_ended.then_some(written.len() as u64)).unwrap();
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
