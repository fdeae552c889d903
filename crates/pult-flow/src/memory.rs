//! Conversations, kept in files.
//!
//! A conversation is one file of JSON lines, in one of 256 folders. A writer holds the folder's lock and
//! replaces the file whole, so two versions of an agent can share it, and a reader needs no lock.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use pult_api::secret::Sha256;
use serde::{Deserialize, Serialize};

/// Even with every byte escaped, one entry fits in a conversation.
const MAX_ENTRY_BYTES: usize = 32 << 10;
const MAX_CONVERSATION_BYTES: usize = 256 << 10;
const MAX_FOLDER_BYTES: u64 = 1 << 20;
/// The least that a file takes on disk.
const BLOCK_BYTES: u64 = 4096;
const EXTENSION: &str = "jsonl";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub from_assistant: bool,
    pub sender_name: String,
    pub text: String,
    pub time: jiff::Timestamp,
}

impl Entry {
    pub fn now(from_assistant: bool, sender_name: &str, text: &str) -> Self {
        let start = |text: &str, bytes| text[..text.floor_char_boundary(bytes)].to_owned();
        let (sender_name, text) = (start(sender_name, 256), start(text, MAX_ENTRY_BYTES));
        Self { from_assistant, sender_name, text, time: jiff::Timestamp::now() }
    }

    /// As Langflow names it.
    pub const fn sender(&self) -> &'static str {
        if self.from_assistant { "Machine" } else { "User" }
    }
}

/// Its methods block.
pub(crate) struct Conversation {
    folder: PathBuf,
    file: PathBuf,
}

impl Conversation {
    pub fn new(data_folder: &Path, caller: Sha256, id: Sha256) -> Self {
        let name = id.to_string();
        let folder = data_folder.join("memory").join(&name[..2]);
        Self { file: folder.join(format!("{caller:.32}.{name}.{EXTENSION}")), folder }
    }

    /// Oldest first. A line that a power cut spoiled is skipped.
    pub fn read(&self) -> io::Result<Vec<Entry>> {
        let bytes = self.bytes()?;
        Ok(bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect())
    }

    fn bytes(&self) -> io::Result<Vec<u8>> {
        Ok(pult_disk::if_present(fs::read(&self.file))?.unwrap_or_default())
    }

    pub fn append(&self, entries: &[Entry]) -> io::Result<()> {
        pult_disk::create_folder(&self.folder)?;
        let lock = File::create(self.folder.join("lock"))?;
        lock.lock()?;

        let mut bytes = self.bytes()?;
        for entry in entries {
            bytes.push(b'\n');
            serde_json::to_writer(&mut bytes, entry)?;
        }
        let kept = &bytes[bytes.len().saturating_sub(MAX_CONVERSATION_BYTES)..];
        let kept = &kept[kept.iter().position(|&byte| byte == b'\n').unwrap_or_default()..];
        let next = self.folder.join("next");
        fs::write(&next, kept)?;
        fs::rename(next, &self.file)?;
        self.make_room()
    }

    /// Forgets the idlest conversations of whichever caller holds most of the folder, until the rest fit.
    fn make_room(&self) -> io::Result<()> {
        let (mut by_caller, mut total) = (BTreeMap::new(), 0);
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let (path, metadata, name) = (entry.path(), entry.metadata()?, entry.file_name());
            let name = name.to_string_lossy();
            let Some((caller, _)) = name.split_once('.') else { continue };
            let bytes = metadata.len().next_multiple_of(BLOCK_BYTES);
            let (held, others) = by_caller.entry(caller.to_owned()).or_insert((0, BinaryHeap::new()));
            *held += bytes;
            total += bytes;
            if path != self.file {
                others.push((Reverse(metadata.modified()?), bytes, path));
            }
        }
        let mut holders: Vec<_> = by_caller.into_values().collect();
        while total > MAX_FOLDER_BYTES
            && let Some((held, others)) =
                holders.iter_mut().filter(|(_, others)| !others.is_empty()).max_by_key(|(held, _)| *held)
            && let Some((_, bytes, path)) = others.pop()
        {
            fs::remove_file(path)?;
            *held -= bytes;
            total -= bytes;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
