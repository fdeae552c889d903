//! The node's end of one link. All that it knows of the control plane ends with the link.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use pult_api::automation::remote::ProcessState;
use pult_api::fleet::facts::Facts;
use pult_api::fleet::wire::{FromNode, Hello, News, OUTPUT_CHUNK_BYTES, ToNode};
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::blobs::Arrival;
use crate::frames::Frame;
use crate::link::Stream;
use crate::units::Units;
use crate::{files, frames, output};

const OUTPUT_LOOK: Duration = Duration::from_millis(100);
const DRIFT_LOOK: Duration = Duration::from_secs(2);

/// Returns why the link ended. `on_welcome` gets the machine's id.
pub async fn run(
    stream: Stream,
    units: &Arc<Units>,
    mut facts: watch::Receiver<Facts>,
    mut on_welcome: impl FnMut(&str),
) -> io::Error {
    let (mut reading, writing) = tokio::io::split(stream);
    let (outbox, mut outgoing) = mpsc::channel(4);
    let (inbox, incoming) = mpsc::unbounded_channel();
    let hello = Hello {
        version: env!("CARGO_PKG_VERSION").into(),
        ledger: units.ledger.name.clone(),
        held: units.ids(),
        facts: facts.borrow_and_update().clone(),
    };
    let _ = outbox.send(FromNode::Hello(Box::new(hello))).await;
    // It waits for no room to write, so a stop is obeyed even behind much output.
    let listening = async {
        loop {
            let message = match frames::read_frame(&mut reading, frames::MOST_BYTES).await?.0 {
                Frame::Message(message) => message,
                Frame::Part { transfer, bytes } => {
                    if !units.blobs.receive(transfer, Arrival::Part(bytes)).await {
                        // If there is no room now, the next part brings another chance.
                        let _ = outbox.try_send(FromNode::Enough { transfer });
                    }
                    continue;
                }
            };
            match message {
                ToNode::Welcome { machine } => {
                    units.blobs.attach(outbox.clone());
                    on_welcome(&machine);
                }
                ToNode::Fetched { transfer, error } => {
                    units.blobs.receive(transfer, Arrival::End(error)).await;
                }
                ToNode::Goodbye { reason } => return Err(io::Error::other(reason)),
                ToNode::Forget { id } => units.forget(&id),
                ToNode::Unit(instruction) => {
                    units.accept(&instruction.id, instruction.order, instruction.stop);
                    let cursor =
                        Cursor { is_announced: false, offset: instruction.output_from, process: None };
                    let _ = inbox.send((instruction.id, cursor));
                }
            }
        }
    };
    let telling_facts = async {
        while facts.changed().await.is_ok() {
            let latest = Box::new(facts.borrow_and_update().clone());
            send(&outbox, FromNode::Facts(latest)).await?;
        }
        Ok(())
    };
    let ended: io::Result<()> = tokio::select! {
        biased;
        ended = listening => ended,
        ended = report(units, incoming, &outbox) => ended,
        ended = watch_files(units, &outbox) => ended,
        ended = telling_facts => ended,
        ended = frames::write(writing, stream::poll_fn(|context| outgoing.poll_recv(context))) => ended,
    };
    ended.err().unwrap_or_else(|| io::Error::other("it was closed"))
}

/// How far the control plane has been told about a unit.
struct Cursor {
    is_announced: bool,
    offset: u64,
    process: Option<ProcessState>,
}

impl Cursor {
    fn advance(&mut self, units: &Units, id: &str) -> Option<News> {
        let Some(held) = units.get(id) else { return Some(News::Unknown) };
        if held.is_started && !self.is_announced && !(held.is_activity && held.ending.is_some()) {
            self.is_announced = true;
            return Some(News::Started);
        }
        if held.process != self.process {
            self.process = held.process;
            return self.process.clone().map(News::Process);
        }
        let final_length = held.ending.as_ref().map(|ending| ending.output_bytes);
        let file = units.work(id, Default::default(), false).output_file();
        let read = match held.is_process {
            true => output::recent(&file, self.offset, final_length, &held.mask),
            false => output::chunk(&file, self.offset, final_length, &held.mask).map(|it| (self.offset, it)),
        };
        // Many units have no output, and output that cannot be read must not hold an outcome back.
        let (offset, bytes) = read.unwrap_or_default();
        if bytes.is_empty() {
            return held.ending.map(|ending| News::Ended(ending.outcome.clone()));
        }
        self.offset = offset + bytes.len() as u64;
        Some(if held.is_process { News::Log { offset, bytes } } else { News::Output { offset, bytes } })
    }
}

/// Tells the news of each unit that was asked about, one message of each in turn.
async fn report(
    units: &Units,
    mut asked: mpsc::UnboundedReceiver<(String, Cursor)>,
    outbox: &mpsc::Sender<FromNode>,
) -> io::Result<()> {
    let mut followed = BTreeMap::new();
    loop {
        while let Ok((id, cursor)) = asked.try_recv() {
            followed.entry(id).or_insert(cursor);
        }
        let mut has_more = false;
        for (id, mut cursor) in std::mem::take(&mut followed) {
            let news = cursor.advance(units, &id);
            if !matches!(news, Some(News::Ended(_) | News::Unknown)) {
                followed.insert(id.clone(), cursor);
            }
            if let Some(news) = news {
                // Output that trickles is left to gather, or each line would be a row of the store.
                // A process's log has no end, so it always goes at that pace.
                let is_trickle = matches!(news, News::Log { .. })
                    || matches!(&news, News::Output { bytes, .. } if bytes.len() < OUTPUT_CHUNK_BYTES);
                has_more |= !is_trickle || units.get(&id).is_some_and(|held| held.ending.is_some());
                send(outbox, FromNode::Unit { id, news }).await?;
            }
        }
        if !has_more {
            tokio::select! {
                Some((id, cursor)) = asked.recv() => {
                    followed.entry(id).or_insert(cursor);
                }
                () = units.changed.notified() => {}
                () = sleep(OUTPUT_LOOK), if !followed.is_empty() => {}
            }
        }
    }
}

async fn watch_files(units: &Arc<Units>, outbox: &mpsc::Sender<FromNode>) -> io::Result<()> {
    let mut watch = files::Watch::default();
    loop {
        let units = Arc::clone(units);
        let report;
        (report, watch) =
            spawn_blocking(move || (watch.look(&units.data, units.root.as_deref()), watch)).await?;
        if let Some(report) = report {
            send(outbox, FromNode::Drift(report)).await?;
        }
        sleep(DRIFT_LOOK).await;
    }
}

async fn send(outbox: &mpsc::Sender<FromNode>, message: FromNode) -> io::Result<()> {
    outbox.send(message).await.map_err(|_| io::ErrorKind::BrokenPipe.into())
}
