//! The one task of a process that stores what its nodes say, and sends them their units.

mod admission;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use pult_api::fleet::wire::{FromNode, ToNode};
use pult_store::{Filter, Link, Reader, Transaction, Wake};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::keeper::{BEAT, disconnect};
use super::{BATCH, Event, Happening, exchange};
use crate::access::Token;
use crate::error::Result;
use crate::fleet::{config, machines};
use crate::model::Kind as _;
use crate::plane::Plane;

const TOKENS: &str = Token::ABOUT.collection;
const REPLACED: &str = "the machine has connected anew";
/// Of orders, in one transaction.
const BATCH_BYTES: usize = 8 << 20;

/// Runs in every process. It never returns.
pub async fn attend(plane: &Arc<Plane>) {
    let mut inbox = plane.nodes.inbox.lock().await;
    let mut wakes = plane.store.subscribe();
    let mut board = Switchboard::new(plane);
    let is_news =
        |wake: &Wake| *wake == Wake::Orders || matches!(wake, Wake::Collection(name) if name == TOKENS);
    loop {
        let mut events = Vec::new();
        if !board.has_more || !inbox.is_empty() {
            tokio::select! {
                _ = inbox.recv_many(&mut events, BATCH) => {}
                () = wakes.wait(is_news) => {}
            }
        }
        if events.is_empty() && !board.has_work().await.unwrap_or(false) {
            board.has_more = false;
        } else if board.turn(events).await.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

struct Line {
    link: Link,
    outbox: mpsc::UnboundedSender<ToNode>,
}

struct Switchboard<'a> {
    plane: &'a Plane,
    /// By the link's id.
    lines: HashMap<String, Line>,
    /// Held back until the commit.
    answers: Vec<(mpsc::UnboundedSender<ToNode>, ToNode)>,
    /// The links that the open transaction speaks for.
    involved: HashSet<String>,
    /// Tokens have been checked up to this change.
    checked: i64,
    next_beat: Instant,
    /// A transaction failed, so the store's links may not be those here.
    is_in_doubt: bool,
    has_more: bool,
}

impl<'a> Switchboard<'a> {
    fn new(plane: &'a Plane) -> Self {
        Self {
            plane,
            lines: HashMap::new(),
            answers: Vec::new(),
            involved: HashSet::new(),
            checked: 0,
            next_beat: Instant::now(),
            is_in_doubt: false,
            has_more: false,
        }
    }

    fn process(&self) -> &'a str {
        &self.plane.nodes.process
    }

    async fn has_work(&self) -> Result<bool> {
        if self.is_in_doubt || self.lines.is_empty() {
            return Ok(self.is_in_doubt);
        }
        let mut reader = self.plane.store.read().await?;
        Ok(self.next_beat <= Instant::now()
            || !reader.owed_units(self.process(), 1).await?.is_empty()
            || !reader.changes(&Filter::collection(TOKENS), self.checked, 1).await?.is_empty())
    }

    /// After a failure nobody knows what was stored. So the links involved are dropped, and their nodes start afresh.
    async fn turn(&mut self, events: Vec<Event>) -> Result<()> {
        self.involved = events.iter().map(|event| event.link.clone()).collect();
        let stored = Box::pin(self.store(events)).await;
        let answers = std::mem::take(&mut self.answers);
        self.is_in_doubt = stored.is_err();
        if self.is_in_doubt {
            self.lines.retain(|id, _| !self.involved.contains(id));
        }
        self.checked = stored?;
        for (outbox, answer) in answers {
            let _ = outbox.send(answer);
        }
        Ok(())
    }

    /// Tokens come first, so from a revocation's commit on, its node is neither heard nor told.
    async fn store(&mut self, events: Vec<Event>) -> Result<i64> {
        let mut tx = self.plane.store.write().await?;
        let checked = self.check_tokens(&mut tx).await?;
        if self.is_in_doubt || self.lines.is_empty() || self.next_beat <= Instant::now() {
            self.beat(&mut tx).await?;
        }
        let mut current = HashSet::new();
        for Event { link: id, happening, .. } in events {
            match happening {
                Happening::Arrived { peer, hello, outbox } => {
                    self.admit(&mut tx, id, peer, *hello, outbox).await?
                }
                Happening::Said(message)
                    if current.contains(&id) || self.is_current(&mut tx, &id).await? =>
                {
                    self.hear(&mut tx, &id, message).await?;
                    current.insert(id);
                }
                Happening::Said(_) => self.sever(&mut tx, &id, REPLACED).await?,
                Happening::Left => self.sever(&mut tx, &id, "the link has ended").await?,
            }
        }
        self.deliver(&mut tx).await?;
        tx.commit().await?;
        Ok(checked)
    }

    /// Says that this process lives, and finds links that another process or the leader has taken from it.
    async fn beat(&mut self, tx: &mut Transaction) -> Result<()> {
        self.next_beat = Instant::now() + BEAT;
        tx.note_link_process_alive(self.process()).await?;
        if !self.is_in_doubt && tx.count_links_of(self.process()).await? == self.lines.len() {
            return Ok(());
        }
        let mut stored = HashSet::new();
        for link in tx.links_of(self.process(), usize::MAX).await? {
            if self.lines.contains_key(&link.id) {
                stored.insert(link.id);
            } else {
                disconnect(tx, &link.machine).await?;
            }
        }
        let taken: Vec<_> = self.lines.keys().filter(|id| !stored.contains(*id)).cloned().collect();
        for id in taken {
            self.sever(tx, &id, "the link is no longer on record").await?;
        }
        Ok(())
    }

    async fn hear(&mut self, tx: &mut Transaction, id: &str, message: FromNode) -> Result<()> {
        let Some(Line { link, outbox, .. }) = self.lines.get(id) else { return Ok(()) };
        match message {
            FromNode::Facts(facts) => machines::note_facts(tx, &link.machine, &facts).await?,
            FromNode::Drift(report) => config::note_drift(tx, &link.machine, &report).await?,
            FromNode::Unit { id, news } if is_name(&id) => {
                if exchange::hear(self.plane, tx, link, &id, news).await? {
                    self.answers.push((outbox.clone(), ToNode::Forget { id }));
                }
            }
            FromNode::Unit { .. } | FromNode::Hello(_) | FromNode::Fetch(_) | FromNode::Enough { .. } => {
                self.sever(tx, id, "it broke the protocol").await?
            }
        }
        Ok(())
    }

    async fn deliver(&mut self, tx: &mut Transaction) -> Result<()> {
        let owed = tx.owed_units(self.process(), BATCH).await?;
        self.has_more = owed.len() == BATCH;
        let mut bytes = 0;
        for unit in owed {
            let Some(line) = tx.link(&unit.machine).await?.and_then(|link| self.lines.get(&link.id)) else {
                disconnect(tx, &unit.machine).await?;
                continue;
            };
            self.involved.insert(line.link.id.clone());
            let instruction = exchange::instruct(self.plane, tx, &line.link, unit).await?;
            bytes += instruction.order.as_ref().map_or(0, |order| order.get().len());
            self.answers.push((line.outbox.clone(), ToNode::Unit(instruction)));
            if bytes > BATCH_BYTES {
                self.has_more = true;
                break;
            }
        }
        Ok(())
    }

    async fn is_current(&self, reader: &mut Reader, id: &str) -> Result<bool> {
        let Some(line) = self.lines.get(id) else { return Ok(false) };
        Ok(reader.link(&line.link.machine).await?.is_some_and(|link| link.id == id))
    }

    async fn sever(&mut self, tx: &mut Transaction, id: &str, reason: &str) -> Result<()> {
        let is_current = self.is_current(tx, id).await?;
        let Some(line) = self.lines.remove(id) else { return Ok(()) };
        self.answers.push((line.outbox, ToNode::Goodbye { reason: reason.into() }));
        if is_current { disconnect(tx, &line.link.machine).await } else { Ok(()) }
    }
}

/// Text that the database refuses would fail a transaction which other nodes share.
fn is_name(text: &str) -> bool {
    (1..=512).contains(&text.len()) && !text.contains(char::is_control)
}
