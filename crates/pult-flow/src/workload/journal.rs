//! One task's file: lines of JSON that are only ever appended, and never synced.
//!
//! The process that runs the task holds the file's lock. So any other process can follow the task,
//! ask for its end, and tell from a free lock that nobody will finish it.

use std::fs::{File, TryLockError};
use std::io::{self, Read as _, Seek as _, Write as _};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::Path;

use a2a::{Task, TaskState};
use serde::{Deserialize, Serialize};

use super::progress::{Ending, Progress};

pub(super) const ORPHANED: &str = "the agent stopped before the task ended; send the message again";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Line {
    Began(Box<Task>),
    Said(String),
    /// The only line that other processes write.
    CancelWanted,
    Ended(Box<Ending>),
}

/// In one write, so that lines of two processes do not mix.
fn append(mut file: &File, line: &Line) -> io::Result<u64> {
    let mut bytes = serde_json::to_vec(line)?;
    bytes.push(b'\n');
    file.write_all(&bytes).map(|()| bytes.len() as u64)
}

pub(super) fn is_running(file: &File) -> io::Result<bool> {
    match file.try_lock_shared() {
        Ok(()) => file.unlock().map(|()| false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

pub(super) struct Writer {
    file: File,
    length: u64,
    /// How much of [`Progress::said`] is in the file.
    said: usize,
}

impl Writer {
    pub fn create(path: &Path, opening: &Task) -> io::Result<Self> {
        let file = File::options().create_new(true).append(true).mode(0o600).open(path)?;
        // Before the first line, without which a reader sees no task.
        file.lock()?;
        let length = append(&file, &Line::Began(opening.clone().into()))?;
        Ok(Self { file, length, said: 0 })
    }

    pub fn catch_up(&mut self, progress: &Progress) -> io::Result<()> {
        let news = &progress.said()[self.said..];
        if !news.is_empty() {
            self.length += append(&self.file, &Line::Said(news.into()))?;
            self.said += news.len();
        }
        Ok(())
    }

    pub fn is_cancel_wanted(&self) -> io::Result<bool> {
        Ok(self.file.metadata()?.len() > self.length)
    }

    /// Returns the file's length.
    pub fn end(self, ending: &Ending) -> io::Result<u64> {
        Ok(self.length + append(&self.file, &Line::Ended(ending.clone().into()))?)
    }
}

pub(super) struct Reader {
    file: File,
    /// A line whose end has not been written yet.
    unfinished: Vec<u8>,
    pub progress: Progress,
}

impl Reader {
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        let file = match File::options().read(true).append(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let mut unfinished = Vec::new();
        let mut lines = read_lines(&file, &mut unfinished)?.into_iter();
        let Some(Line::Began(opening)) = lines.next() else { return Ok(None) };
        let mut reader = Self { file, unfinished, progress: Progress::new(*opening) };
        reader.apply(lines);
        reader.refresh()?;
        Ok(Some(reader))
    }

    pub fn refresh(&mut self) -> io::Result<()> {
        if self.progress.ending.is_some() {
            return Ok(());
        }
        // Asked first: a writer that is gone by now has written all that it ever will.
        let running = is_running(&self.file)?;
        let lines = read_lines(&self.file, &mut self.unfinished)?;
        self.apply(lines);
        if !running && self.progress.ending.is_none() {
            let at = self.file.metadata()?.modified()?;
            let at = self.progress.opening.status.timestamp.map_or(at, |began| at.max(began.into()));
            self.progress.ending = Some(self.progress.cut_short(TaskState::Failed, ORPHANED, at));
        }
        Ok(())
    }

    pub fn ask_to_cancel(&self) -> io::Result<()> {
        // An append moves the place for reading too.
        let place = (&self.file).stream_position()?;
        append(&self.file, &Line::CancelWanted)?;
        (&self.file).seek(io::SeekFrom::Start(place)).map(drop)
    }

    fn apply(&mut self, lines: impl IntoIterator<Item = Line>) {
        for line in lines {
            match line {
                Line::Said(piece) => self.progress.say(&piece),
                Line::Ended(ending) => self.progress.ending = Some(*ending),
                Line::Began(_) | Line::CancelWanted => {}
            }
        }
    }
}

/// Skips what a crash of the machine has torn.
fn read_lines(mut file: &File, unfinished: &mut Vec<u8>) -> io::Result<Vec<Line>> {
    file.read_to_end(unfinished)?;
    let whole = unfinished.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
    let rest = unfinished.split_off(whole);
    let bytes = std::mem::replace(unfinished, rest);
    Ok(bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect())
}
