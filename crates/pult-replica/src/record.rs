//! The unit of a replica's files: JSON behind its length and its checksum.

use std::io::{self, Read};

use serde::Serialize;
use serde::de::DeserializeOwned;

const PREFIX: usize = 8;

pub fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut record = vec![0; PREFIX];
    serde_json::to_writer(&mut record, value)?;
    let (prefix, json) = record.split_at_mut(PREFIX);
    prefix[..4].copy_from_slice(&u32::try_from(json.len()).map_err(io::Error::other)?.to_le_bytes());
    prefix[4..].copy_from_slice(&crc32fast::hash(json).to_le_bytes());
    Ok(record)
}

/// Fails on a record that is cut short or changed.
pub fn decode<T: DeserializeOwned>(reader: &mut impl Read) -> io::Result<T> {
    Ok(serde_json::from_slice(&read_json(reader)?)?)
}

pub fn read_json(reader: &mut impl Read) -> io::Result<Vec<u8>> {
    let (mut length, mut checksum, mut json) = ([0; 4], [0; 4], Vec::new());
    reader.read_exact(&mut length)?;
    reader.read_exact(&mut checksum)?;
    // The length is not checked yet, so the buffer grows only with what is really there.
    let length = u64::from(u32::from_le_bytes(length));
    if reader.take(length).read_to_end(&mut json)? as u64 != length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    if crc32fast::hash(&json) != u32::from_le_bytes(checksum) {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a checksum does not match"));
    }
    Ok(json)
}
