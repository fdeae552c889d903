//! The control plane's end of the links to nodes.
//!
//! Each link is a `session`, which writes to no store. One `switchboard` in each process gathers what all of
//! them hear into one transaction at a time, and answers after the commit.

mod exchange;
mod keeper;
mod session;
mod switchboard;
mod transfers;

use std::sync::Arc;

use pult_api::fleet::wire::{FromNode, Hello, ToNode};
use pult_api::secret::random_id;
pub use pult_store::Link;
use pult_store::{Address, Reader};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc};

pub use self::keeper::keep;
pub use self::session::serve_link;
pub use self::switchboard::attend;
use crate::error::Result;

/// The most that one transaction takes on, of each sort of work.
const BATCH: usize = 128;

/// Who is at the other end of a link, as its handshake proved.
#[derive(Clone, Debug)]
pub struct Peer {
    pub machine: String,
    pub token: Address,
    pub via: Vec<String>,
    pub hop_tokens: Vec<Address>,
}

/// Where this process's sessions meet its switchboard.
pub struct Hub {
    process: String,
    events: mpsc::UnboundedSender<Event>,
    inbox: Mutex<mpsc::UnboundedReceiver<Event>>,
    /// Bounds the inbox, so that a slow store slows the nodes. Only a departure needs no place.
    places: Arc<Semaphore>,
}

impl Default for Hub {
    fn default() -> Self {
        let (events, inbox) = mpsc::unbounded_channel();
        let places = Arc::new(Semaphore::new(2 * BATCH));
        Self { process: random_id("process"), events, inbox: Mutex::new(inbox), places }
    }
}

struct Event {
    link: String,
    happening: Happening,
    /// Its share of its link's places, and of the inbox's.
    _places: Option<(OwnedSemaphorePermit, OwnedSemaphorePermit)>,
}

enum Happening {
    /// The session lasts until `outbox` is dropped.
    Arrived {
        peer: Peer,
        hello: Box<Hello>,
        outbox: mpsc::UnboundedSender<ToNode>,
    },
    Said(FromNode),
    Left,
}

pub async fn link(reader: &mut Reader, machine: &str) -> Result<Option<Link>> {
    Ok(reader.link(machine).await?)
}

/// By machine.
pub async fn links(reader: &mut Reader) -> Result<Vec<Link>> {
    Ok(reader.links().await?)
}
