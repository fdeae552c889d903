//! The leader's lines, for the terminal and for the run's log.

use std::collections::VecDeque;
use std::io::Write as _;

use parking_lot::Mutex;
use pult_api::automation::run::{LogBatch, MOST_BATCH_LINES, MOST_LINE_BYTES};
use serde::de::IgnoredAny;
use tokio::sync::Notify;

use crate::server::{Server, persistently};

/// Escaped as JSON, a batch still fits a request.
const MOST_BATCH_BYTES: usize = 128 << 10;
const MOST_WAITING_LINES: usize = 100_000;

/// Writes to the terminal. Text from machines cannot move its cursor, and a closed pipe is no failure.
pub fn say(text: &str) {
    let shown = text.replace(|it: char| it.is_control() && it != '\n' && it != '\t', "\u{fffd}");
    let _ = std::io::stderr().write_all((shown + "\n").as_bytes());
}

#[derive(Default)]
pub struct Log {
    waiting: Mutex<VecDeque<String>>,
    has_more: Notify,
    /// The number of the last batch. Its lock keeps batches in order.
    sent: tokio::sync::Mutex<u64>,
}

impl Log {
    pub fn write(&self, text: &str) {
        let mut waiting = self.waiting.lock();
        let room = MOST_WAITING_LINES - waiting.len();
        let lines = text.lines().map(|line| line[..line.floor_char_boundary(MOST_LINE_BYTES)].to_owned());
        waiting.extend(lines.take(room));
        self.has_more.notify_one();
    }

    pub async fn keep_sending(&self, server: &Server) {
        loop {
            self.has_more.notified().await;
            self.flush(server).await;
        }
    }

    pub async fn flush(&self, server: &Server) {
        let (mut number, link) = (self.sent.lock().await, server.run.join("logs"));
        while let Some(lines) = self.next_batch() {
            *number += 1;
            let batch = LogBatch { number: *number, lines };
            // A refused batch is lost, and the run is worth more than its log.
            let _ = persistently(|| server.post::<IgnoredAny>(&link, &batch)).await;
        }
    }

    fn next_batch(&self) -> Option<Vec<String>> {
        let (mut waiting, mut bytes) = (self.waiting.lock(), 0);
        let fitting = waiting.iter().take(MOST_BATCH_LINES).take_while(|line| {
            bytes += line.len();
            bytes <= MOST_BATCH_BYTES
        });
        let count = fitting.count();
        (count > 0).then(|| waiting.drain(..count).collect())
    }
}
