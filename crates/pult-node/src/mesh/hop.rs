//! The hop role: keeping routes, and relaying circuits along them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::circuit::{MOST_HOPS, OPEN_LIMIT, Opened, Race, Signal, Trail};
use super::edge::{Edge, Edges, Route};
use super::offer::{Caller, Tickets};
use super::pulse::Retry;
use super::{Port, keep_alive, keep_offering};
use crate::link::greeting::Greeter;
use crate::link::{DialError, MeshSettings, Purpose, SetupError, Stream, frame};

const MOST_CIRCUITS: usize = 10_000;

pub struct Hop {
    greeter: Arc<Greeter>,
    edges: Arc<Edges>,
    tickets: Tickets,
    circuits: Arc<Semaphore>,
    stop: CancellationToken,
}

impl Hop {
    pub fn start(
        settings: &MeshSettings,
        greeter: Arc<Greeter>,
        edges: Arc<Edges>,
        stop: CancellationToken,
    ) -> Result<(), SetupError> {
        let circuits = Arc::new(Semaphore::new(MOST_CIRCUITS));
        let hop = Arc::new(Self { greeter, edges, tickets: Tickets::default(), circuits, stop });
        if let Some(address) = settings.listen {
            let unusable = |cause| SetupError::Listen { address, cause };
            let (port, taker) = (Port::bind(address).map_err(unusable)?, Arc::clone(&hop));
            let bound = port.address().map_err(unusable)?;
            tracing::info!("the mesh listens on {bound}");
            hop.spawn(port.serve(move |stream, from| taker.take(stream, Some(from))));
        }
        // Which of two neighbours is nearer to the control plane is not known, and may change.
        for address in settings.peers.clone() {
            let taker = Arc::clone(&hop);
            hop.spawn(async move { keep_offering(&address, move |stream| taker.take(stream, None)).await });
        }
        for edge in hop.edges.all() {
            let keeper = Arc::clone(&hop);
            hop.spawn(async move { keeper.keep_route(&edge).await });
        }
        Ok(())
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(Box::pin(task)));
    }

    /// `from` is absent where this hop has dialled.
    fn take(self: &Arc<Self>, mut stream: Stream, from: Option<SocketAddr>) {
        let Ok(slot) = Arc::clone(&self.circuits).try_acquire_owned() else { return };
        let hop = Arc::clone(self);
        self.spawn(async move {
            match (frame::within(OPEN_LIMIT, frame::receive(&mut stream)).await, from) {
                (Ok(Signal::Open(trail)), _) => {
                    if let Err(error) = hop.relay(stream, trail).await {
                        tracing::debug!("a circuit has ended: {error}");
                    }
                }
                (Ok(Signal::Offer), Some(from)) => hop.follow_offer(stream, from).await,
                (Ok(Signal::Answer(ticket)), Some(_)) => hop.tickets.redeem(ticket, stream),
                _ => {}
            }
            drop(slot);
        });
    }

    async fn follow_offer(&self, offer: Stream, from: SocketAddr) {
        let (caller, carrying) = Caller::new(offer, from, self.tickets.clone());
        let edge = self.edges.add(caller);
        tokio::select! {
            _ = carrying => {}
            () = Box::pin(self.keep_route(&edge)) => {}
            () = edge.dropped.cancelled() => {}
        }
        self.edges.remove(&edge);
    }

    async fn keep_route(&self, edge: &Edge) {
        let (mut retry, way) = (Retry::default(), &edge.way);
        let trail = Trail { origin: Some(self.greeter.identity.public()), hops: Vec::new() };
        loop {
            let linking = async {
                let circuit = Opened::over(edge, &trail).await?.end_here().await?;
                self.greeter.greet(circuit, Purpose::Route { has_dialled: way.is_dialled() }).await
            };
            match Box::pin(linking).await {
                Ok((link, welcome)) => {
                    tracing::info!("this hop relays by way of {way}");
                    let lost = CancellationToken::new();
                    let _withdrawal = lost.clone().drop_guard();
                    *edge.route.lock() = Some(Route { via: welcome.via, lost });
                    let error = keep_alive(link).await;
                    *edge.route.lock() = None;
                    tracing::warn!("this hop has lost its route by way of {way}: {error}");
                    retry = Retry::default();
                }
                // Most offers come from hops that lie behind this one, and are meant to lead nowhere.
                Err(DialError::Unreachable(_)) if !way.is_dialled() => {}
                Err(error) => {
                    if retry.is_news(error.to_string()) {
                        tracing::info!("this hop has no route by way of {way}: {error}");
                    }
                }
            }
            retry.pause().await;
        }
    }

    async fn relay(&self, mut behind: Stream, trail: Trail) -> io::Result<()> {
        let (Opened { stream: mut ahead, nonce }, route) = match self.extend(trail).await {
            Ok(extended) => extended,
            Err(reason) => return frame::send(&mut behind, &Signal::Closed(reason.into())).await,
        };
        frame::within(OPEN_LIMIT, async {
            frame::send(&mut behind, &Signal::Opened(nonce)).await?;
            let Signal::Proofs(mut proofs) = frame::receive(&mut behind).await? else {
                return Err(frame::unexpected());
            };
            proofs.push(self.greeter.identity.prove_passage(&nonce));
            frame::send(&mut ahead, &Signal::Proofs(proofs)).await
        })
        .await?;

        // A link has no use for half a connection, so either direction's end is the end of both.
        let (mut from_behind, mut to_behind) = tokio::io::split(behind);
        let (mut from_ahead, mut to_ahead) = tokio::io::split(ahead);
        tokio::select! {
            copied = tokio::io::copy(&mut from_behind, &mut to_ahead) => copied.map(drop),
            copied = tokio::io::copy(&mut from_ahead, &mut to_behind) => copied.map(drop),
            () = route.lost.cancelled() => Ok(()),
        }
    }

    /// The reason goes to a peer that has proved nothing, so it names no address.
    async fn extend(&self, mut trail: Trail) -> Result<(Opened, Route), &'static str> {
        let own = self.greeter.identity.public();
        if trail.has_passed(own) {
            return Err("the circuit has a loop");
        }
        if trail.hops.len() >= MOST_HOPS {
            return Err("the circuit has too many hops");
        }
        trail.hops.push(own);
        let mut race = Race::new(self.edges.onward(&trail), &trail);
        while let Some((edge, opened)) = race.next().await {
            if let Some(route) = edge.route.lock().clone() {
                return Ok((opened, route));
            }
        }
        Err("the hop has no route to the control plane, or is not admitted (`pult mesh admit`)")
    }
}
