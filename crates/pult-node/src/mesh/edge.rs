//! A node's edges, and the routes that a hop has over them.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use parking_lot::Mutex;
use pult_api::fleet::mesh::PeerAddress;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::circuit::Trail;
use super::offer::Caller;
use super::port;
use super::upgrade::Api;
use crate::link::{Relay, Stream};

const MOST_EDGES: usize = 256;
/// Anyone may make an offer and then stall, so one try takes only a few that have no route.
const MOST_UNPROVED: usize = 4;
/// How long a node that only listens waits for someone to dial it, in one try.
const FIRST_OFFER: Duration = Duration::from_secs(5);

/// How to get one more connection to a neighbour.
pub enum Way {
    Api(Api),
    Peer(PeerAddress),
    /// The neighbour dials.
    Offered(Caller),
}

impl Way {
    pub async fn connect(&self) -> io::Result<Stream> {
        match self {
            Self::Api(api) => Box::pin(api.connect()).await,
            Self::Peer(address) => Box::pin(port::connect(address)).await,
            Self::Offered(caller) => caller.call().await,
        }
    }

    pub const fn is_dialled(&self) -> bool {
        !matches!(self, Self::Offered(_))
    }
}

impl fmt::Display for Way {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Api(api) => api.fmt(formatter),
            Self::Peer(address) => address.fmt(formatter),
            Self::Offered(caller) => write!(formatter, "the peer that dials from {}", caller.address.ip()),
        }
    }
}

pub struct Edge {
    pub way: Way,
    pub route: Mutex<Option<Route>>,
    pub dropped: CancellationToken,
}

#[derive(Clone)]
pub struct Route {
    /// The hops between this one and the control plane.
    pub via: Vec<Relay>,
    /// Ends the circuits that took it, so that their nodes look for another way at once.
    pub lost: CancellationToken,
}

impl Edge {
    fn new(way: Way) -> Arc<Self> {
        Arc::new(Self { way, route: Mutex::default(), dropped: CancellationToken::new() })
    }

    fn is_unproved(self: &Arc<Self>) -> bool {
        !self.way.is_dialled() && self.route.lock().is_none()
    }

    /// None unless it has a route that avoids the trail.
    fn distance(&self, trail: &Trail) -> Option<usize> {
        let route = self.route.lock();
        let via = &route.as_ref()?.via;
        via.iter().all(|hop| !trail.has_passed(hop.key)).then_some(via.len())
    }
}

/// Those of the settings, in their order, and then the offered ones, oldest first.
pub struct Edges(watch::Sender<Vec<Arc<Edge>>>);

impl Edges {
    pub fn new(ways: Vec<Way>) -> Self {
        Self(watch::Sender::new(ways.into_iter().map(Edge::new).collect()))
    }

    pub fn all(&self) -> Vec<Arc<Edge>> {
        self.0.borrow().clone()
    }

    /// Anyone may make an offer, so when there are too many, the oldest that has led nowhere gives way.
    pub fn add(&self, caller: Caller) -> Arc<Edge> {
        let edge = Edge::new(Way::Offered(caller));
        self.0.send_modify(|edges| {
            edges.push(Arc::clone(&edge));
            if edges.len() > MOST_EDGES
                && let Some(index) = edges.iter().position(Edge::is_unproved)
            {
                edges.remove(index).dropped.cancel();
            }
        });
        edge
    }

    pub fn remove(&self, edge: &Arc<Edge>) {
        self.0.send_modify(|edges| edges.retain(|other| !Arc::ptr_eq(other, edge)));
    }

    /// The edges that have a route for a circuit with this trail, shortest first.
    pub fn onward(&self, trail: &Trail) -> Vec<Arc<Edge>> {
        let mut routed: Vec<_> =
            self.all().into_iter().filter_map(|edge| Some((edge.distance(trail)?, edge))).collect();
        routed.sort_by_key(|(distance, _)| *distance);
        routed.into_iter().map(|(_, edge)| edge).collect()
    }

    /// Those with a route come first.
    pub async fn for_own_link(&self) -> Vec<Arc<Edge>> {
        let mut changes = self.0.subscribe();
        let any = async { changes.wait_for(|edges| !edges.is_empty()).await.is_ok() };
        let _ = tokio::time::timeout(FIRST_OFFER, any).await;
        let (mut unproved, mut edges): (Vec<_>, Vec<_>) = self.all().into_iter().partition(Edge::is_unproved);
        fastrand::shuffle(&mut unproved);
        edges.extend(unproved.into_iter().take(MOST_UNPROVED));
        edges.sort_by_cached_key(|edge| edge.distance(&Trail::default()).unwrap_or(usize::MAX));
        edges
    }
}
