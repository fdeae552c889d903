//! The backup file, without I/O. `docs/operating/backup.md` describes it. Every later release reads this format.

use std::io::{Read as _, Write as _};

use bytes::{Buf as _, Bytes, BytesMut};
use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;
use pult_api::secret::Sha256;
use pult_api::time::Time;
use pult_store::{Cell, Row, Table};
use serde::{Deserialize, Serialize};

use super::{BackupError, Result};
use crate::blobs::{Digest, Hasher};

pub const SIGNATURE: &[u8] = b"pult backup ";
const FIRST_LINE: &[u8] = b"pult backup 1\n";
const LENGTH: usize = 4;
const CHECKSUM: usize = 32;
/// Neither database holds a row of more than 1 GiB.
const LARGEST_FRAME: usize = 1 << 31;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    pub taken_at: Time,
    /// Of the pult that wrote it.
    pub version: String,
    pub schema: i64,
    /// The data key under each master key that opens it, in hex.
    pub data_keys: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Header(Header),
    Table(Table),
    /// Of the table before.
    Rows(Vec<Row>),
    /// A piece of the blob that the next `Blob` or `LostBlob` names.
    Bytes(Bytes),
    Blob(Digest),
    /// It was missing from the blob store, or damaged.
    LostBlob(Digest),
    /// The checksum so far, signed with the data key.
    Seal(String),
}

/// Each frame's checksum covers the one before it, and so the whole file up to there.
fn chain(before: Sha256, frame: &[u8]) -> Sha256 {
    let mut hasher = Hasher::default();
    hasher.add(&before.0);
    hasher.add(frame);
    hasher.take()
}

#[derive(Default)]
pub struct Encoder {
    checksum: Option<Sha256>,
}

impl Encoder {
    pub fn checksum(&self) -> Sha256 {
        self.checksum.unwrap_or_else(|| Sha256::of(FIRST_LINE))
    }

    /// The next bytes of the file.
    pub fn encode(&mut self, part: &Part) -> std::io::Result<Bytes> {
        let mut bytes = if self.checksum.is_none() { FIRST_LINE.to_vec() } else { Vec::new() };
        let start = bytes.len();
        bytes.extend([0; LENGTH]);
        let mut packer = DeflateEncoder::new(bytes, Compression::new(2));
        packer.write_all(&part.to_bytes()?)?;
        let mut bytes = packer.finish()?;
        let length = (bytes.len() - start - LENGTH) as u32;
        bytes[start..start + LENGTH].copy_from_slice(&length.to_le_bytes());
        let checksum = chain(self.checksum(), &bytes[start..]);
        self.checksum = Some(checksum);
        bytes.extend(checksum.0);
        Ok(bytes.into())
    }
}

/// Gives a part only once its checksum has matched.
#[derive(Default)]
pub struct Decoder {
    waiting: BytesMut,
    /// How many bytes are checked.
    pub offset: u64,
    /// Of all before the seal.
    pub checksum: Sha256,
    is_sealed: bool,
}

impl Decoder {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.waiting.extend_from_slice(bytes);
    }

    /// None until more has been fed.
    pub fn next_part(&mut self) -> Result<Option<Part>> {
        if self.offset == 0 && !self.read_first_line()? {
            return Ok(None);
        }
        let offset = self.offset;
        if self.is_sealed && !self.waiting.is_empty() {
            return Err(BackupError::Damaged(format!("there are bytes after its end, from byte {offset}")));
        }
        let Some(length) = self.waiting.first_chunk::<LENGTH>() else { return Ok(None) };
        let length = u32::from_le_bytes(*length) as usize;
        let damaged = |fault: &str| BackupError::Damaged(format!("the part at byte {offset} {fault}"));
        if length > LARGEST_FRAME {
            return Err(damaged("has an impossible length"));
        }
        if self.waiting.len() < LENGTH + length + CHECKSUM {
            return Ok(None);
        }
        let frame = self.waiting.split_to(LENGTH + length);
        let checksum = chain(self.checksum, &frame);
        if self.waiting.split_to(CHECKSUM)[..] != checksum.0[..] {
            return Err(damaged("does not match its checksum"));
        }
        let mut plain = Vec::new();
        let unpacked =
            DeflateDecoder::new(&frame[LENGTH..]).take(LARGEST_FRAME as u64).read_to_end(&mut plain);
        let part =
            unpacked.ok().and_then(|_| Part::parse(plain.into())).ok_or_else(|| damaged("cannot be read"))?;
        self.offset += (frame.len() + CHECKSUM) as u64;
        match part {
            Part::Seal(_) => self.is_sealed = true,
            _ => self.checksum = checksum,
        }
        Ok(Some(part))
    }

    /// For when the file has ended, and [`Self::next_part`] gives no more.
    pub fn finish(&self) -> Result<()> {
        match self.offset + self.waiting.len() as u64 {
            _ if self.is_sealed => Ok(()),
            0 => Err(BackupError::Damaged("it is empty".into())),
            size => Err(BackupError::Damaged(format!(
                "it is truncated: it ends after {size} bytes, and is whole up to byte {}",
                self.offset
            ))),
        }
    }

    fn read_first_line(&mut self) -> Result<bool> {
        if FIRST_LINE.starts_with(&self.waiting) && self.waiting.len() < FIRST_LINE.len() {
            return Ok(false);
        }
        if !self.waiting.starts_with(FIRST_LINE) {
            let version = self.waiting.strip_prefix(SIGNATURE).and_then(<[u8]>::first);
            return Err(match version {
                Some(b'2'..=b'9') => BackupError::NewerFormat,
                _ => BackupError::NoBackup,
            });
        }
        self.waiting.advance(FIRST_LINE.len());
        (self.offset, self.checksum) = (FIRST_LINE.len() as u64, Sha256::of(FIRST_LINE));
        Ok(true)
    }
}

impl Part {
    fn to_bytes(&self) -> serde_json::Result<Vec<u8>> {
        let tagged = |tag: u8, bytes: &[u8]| [&[tag], bytes].concat();
        Ok(match self {
            Self::Header(header) => tagged(b'H', &serde_json::to_vec(header)?),
            Self::Table(table) => tagged(b'T', &serde_json::to_vec(table)?),
            Self::Rows(rows) => rows_to_bytes(rows),
            Self::Bytes(bytes) => tagged(b'D', bytes),
            Self::Blob(digest) => tagged(b'B', &digest.0.0),
            Self::LostBlob(digest) => tagged(b'L', &digest.0.0),
            Self::Seal(seal) => tagged(b'S', seal.as_bytes()),
        })
    }

    fn parse(mut bytes: Bytes) -> Option<Self> {
        let digest = |bytes: &[u8]| Some(Digest(Sha256(bytes.try_into().ok()?)));
        Some(match bytes.try_get_u8().ok()? {
            b'H' => Self::Header(serde_json::from_slice(&bytes).ok()?),
            b'T' => Self::Table(serde_json::from_slice(&bytes).ok()?),
            b'R' => Self::Rows(parse_rows(&bytes)?),
            b'D' => Self::Bytes(bytes),
            b'B' => Self::Blob(digest(&bytes)?),
            b'L' => Self::LostBlob(digest(&bytes)?),
            b'S' => Self::Seal(String::from_utf8(bytes.into()).ok()?),
            _ => return None,
        })
    }
}

fn rows_to_bytes(rows: &[Row]) -> Vec<u8> {
    let mut bytes = vec![b'R'];
    let sized = |bytes: &mut Vec<u8>, tag: u8, value: &[u8]| {
        bytes.push(tag);
        bytes.extend_from_slice(&(value.len() as u32).to_le_bytes());
        bytes.extend_from_slice(value);
    };
    for row in rows {
        for cell in row {
            match cell {
                Cell::Null => bytes.push(b'n'),
                Cell::Integer(number) => {
                    bytes.push(b'i');
                    bytes.extend_from_slice(&number.to_le_bytes());
                }
                Cell::Text(text) => sized(&mut bytes, b't', text.as_bytes()),
                Cell::Bytes(value) => sized(&mut bytes, b'b', value),
            }
        }
        bytes.push(b'\n');
    }
    bytes
}

fn parse_rows(mut bytes: &[u8]) -> Option<Vec<Row>> {
    let sized = |bytes: &mut &[u8]| {
        let length = bytes.try_get_u32_le().ok()? as usize;
        Some(bytes.split_off(..length)?.to_vec())
    };
    let (mut rows, mut row) = (Vec::new(), Row::new());
    while let Ok(tag) = bytes.try_get_u8() {
        match tag {
            b'n' => row.push(Cell::Null),
            b'i' => row.push(Cell::Integer(bytes.try_get_i64_le().ok()?)),
            b't' => row.push(Cell::Text(String::from_utf8(sized(&mut bytes)?).ok()?)),
            b'b' => row.push(Cell::Bytes(sized(&mut bytes)?)),
            b'\n' => rows.push(std::mem::take(&mut row)),
            _ => return None,
        }
    }
    row.is_empty().then_some(rows)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    fn parts() -> impl Strategy<Value = Vec<Part>> {
        let cell = prop_oneof![
            Just(Cell::Null),
            any::<i64>().prop_map(Cell::Integer),
            "[\\x00\nibtя]{0,6}".prop_map(Cell::Text),
            vec(any::<u8>(), 0..6).prop_map(Cell::Bytes),
        ];
        let part = prop_oneof![
            vec(vec(cell, 0..4), 0..4).prop_map(Part::Rows),
            vec(any::<u8>(), 0..40).prop_map(|bytes| Part::Bytes(bytes.into())),
            any::<[u8; 32]>().prop_map(|hash| Part::Blob(Digest(Sha256(hash)))),
            any::<[u8; 32]>().prop_map(|hash| Part::LostBlob(Digest(Sha256(hash)))),
            any::<Option<i64>>().prop_map(|counter| Part::Table(Table {
                name: "t".into(),
                columns: vec![],
                counter
            })),
        ];
        vec(part, 2..6).prop_map(|parts| [parts, vec![Part::Seal("seal".into())]].concat())
    }

    fn frames(parts: &[Part]) -> Vec<Bytes> {
        let mut encoder = Encoder::default();
        parts.iter().map(|part| encoder.encode(part).unwrap()).collect()
    }

    fn decode(file: &[u8], piece: usize) -> Result<Vec<Part>> {
        let (mut decoder, mut parts) = (Decoder::default(), Vec::new());
        for piece in file.chunks(piece) {
            decoder.feed(piece);
            while let Some(part) = decoder.next_part()? {
                parts.push(part);
            }
        }
        decoder.finish().map(|()| parts)
    }

    #[test]
    fn other_files_and_later_formats_are_told_from_damage() {
        assert!(matches!(decode(b"SQLite format 3\0", 1), Err(BackupError::NoBackup)));
        assert!(matches!(decode(b"pult backup 2\nmore", 1), Err(BackupError::NewerFormat)));
        assert!(decode(b"", 1).unwrap_err().to_string().contains("empty"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 128, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_file_reads_as_written_and_no_change_of_it_reads_at_all(
            parts in parts(), piece in 1..200usize, place: Index, flip in 1..=255u8,
        ) {
            let mut frames = frames(&parts);
            let file = frames.concat();
            prop_assert_eq!(decode(&file, piece).unwrap(), parts);

            let at = place.index(file.len());
            let cut = decode(&file[..at], piece).unwrap_err().to_string();
            prop_assert!(cut.contains(if at == 0 { "empty" } else { "truncated" }), "{}", cut);
            let mut altered = file.clone();
            altered[at] ^= flip;
            prop_assert!(decode(&altered, piece).is_err());
            prop_assert!(decode(&[&file[..], &[flip]].concat(), piece).is_err());
            frames.remove(place.index(frames.len()));
            prop_assert!(decode(&frames.concat(), piece).is_err());
        }

        #[test]
        fn no_part_crashes_the_parser(tag in "[HTRDBLS]", body in vec(prop_oneof![any::<u8>(), Just(b't'), Just(0u8)], 0..24)) {
            let bytes = [tag.as_bytes(), &body].concat();
            if let Some(part) = Part::parse(bytes.clone().into()) {
                prop_assert_eq!(part.to_bytes().unwrap(), bytes);
            }
        }
    }
}
