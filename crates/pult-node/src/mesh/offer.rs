//! Edges that are dialled from the control plane's side.
//!
//! The dialler keeps one connection open, its offer. Its neighbour asks on that for each connection
//! that it needs, by a random ticket, and the dialler makes it.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pult_api::fleet::mesh::PeerAddress;
use pult_api::secret::random_bytes;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::circuit::{Nonce, Signal};
use super::port;
use super::pulse::{Retry, SILENCE, converse};
use crate::link::{Stream, frame};

/// Bounds what one neighbour can make the dialler do at a time.
const MOST_CALLS: usize = 1024;
/// The address may come to be a hop's, so even the control plane is asked again.
const UNWANTED_PAUSE: Duration = Duration::from_secs(60);

/// Offers the hop at `address` a way to the control plane, and hands each connection that it asks for to
/// `take`, which must not block. It never returns.
pub async fn keep_offering(address: &PeerAddress, take: impl Fn(Stream) + Clone + Send + 'static) {
    let (mut retry, calls) = (Retry::default(), Arc::new(Semaphore::new(MOST_CALLS)));
    loop {
        let (began, mut is_wanted) = (Instant::now(), true);
        let hear = |signal| match signal {
            Signal::Call(ticket) => {
                if let Ok(slot) = Arc::clone(&calls).try_acquire_owned() {
                    let (address, take) = (address.clone(), take.clone());
                    tokio::spawn(async move {
                        let _ = begin(&address, Signal::Answer(ticket)).await.map(take);
                        drop(slot);
                    });
                }
                Ok(())
            }
            other => {
                is_wanted = !matches!(other, Signal::NeedsNoWay);
                Err(frame::unexpected())
            }
        };
        let error = match begin(address, Signal::Offer).await {
            Ok(stream) => converse(stream, std::future::pending, hear).await,
            Err(error) => error,
        };
        if began.elapsed() > SILENCE * 2 {
            retry = Retry::default();
        }
        if !is_wanted {
            tokio::time::sleep(UNWANTED_PAUSE).await;
        } else if retry.is_news(error.to_string()) {
            tracing::warn!("the mesh peer {address} is out of reach: {error}");
        }
        retry.pause().await;
    }
}

async fn begin(address: &PeerAddress, signal: Signal) -> io::Result<Stream> {
    let mut stream = Box::pin(port::connect(address)).await?;
    frame::send(&mut stream, &signal).await?;
    Ok(stream)
}

/// The calls that wait for their connections.
#[derive(Clone, Default)]
pub struct Tickets(Arc<Mutex<HashMap<Nonce, oneshot::Sender<Stream>>>>);

impl Tickets {
    pub fn redeem(&self, ticket: Nonce, stream: Stream) {
        if let Some(call) = self.0.lock().remove(&ticket) {
            let _ = call.send(stream);
        }
    }
}

/// Takes its ticket back when a call is given up.
struct Waiting<'a>(&'a Tickets, Nonce);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

/// The side that has received an offer.
pub struct Caller {
    pub address: SocketAddr,
    tickets: Tickets,
    calls: mpsc::Sender<Nonce>,
}

impl Caller {
    /// The future carries the calls, and ends with the offer.
    pub fn new(
        offer: Stream,
        address: SocketAddr,
        tickets: Tickets,
    ) -> (Self, impl Future<Output = io::Error>) {
        let (calls, queue) = mpsc::channel(MOST_CALLS);
        let carrying = async move {
            let queue = tokio::sync::Mutex::new(queue);
            let next = || async {
                match queue.lock().await.recv().await {
                    Some(ticket) => Signal::Call(ticket),
                    None => std::future::pending().await,
                }
            };
            converse(offer, next, |_| Err(frame::unexpected())).await
        };
        (Self { address, tickets, calls }, carrying)
    }

    pub async fn call(&self) -> io::Result<Stream> {
        let (ticket, (sender, answer)) = (random_bytes(), oneshot::channel());
        self.tickets.0.lock().insert(ticket, sender);
        let _waiting = Waiting(&self.tickets, ticket);
        let _ = self.calls.send(ticket).await;
        tokio::select! {
            Ok(stream) = answer => Ok(stream),
            () = self.calls.closed() => Err(io::Error::other("the peer has hung up")),
        }
    }
}
