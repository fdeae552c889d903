//! How a node gets a link.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pult_api::fleet::mesh::PeerAddress;
use secrecy::SecretString;
use tokio_util::sync::{CancellationToken, DropGuard};
use url::Url;

use super::greeting::Greeter;
use super::pin::Pin;
use super::{Identity, PublicKey, Purpose, Stream};
use crate::mesh::circuit::{Race, Trail};
use crate::mesh::edge::{Edge, Edges, Way};
use crate::mesh::hop::Hop;
use crate::mesh::upgrade::Api;

/// A way whose link ended sooner is tried last, since it may pass handshakes and nothing else.
const LASTING: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct LinkSettings {
    /// The API's address. A node that reaches only hops has none.
    pub control_plane: Option<Url>,
    /// A PEM file with authorities to trust besides the system's, for an `https` address.
    pub ca: Option<PathBuf>,
    pub token: SecretString,
    /// Where the control plane's key is pinned.
    pub data: PathBuf,
    pub mesh: MeshSettings,
}

#[derive(Clone, Default)]
pub struct MeshSettings {
    /// Hops, or the control plane's mesh port, in order of preference.
    pub peers: Vec<PeerAddress>,
    /// Makes the node a hop.
    pub listen: Option<SocketAddr>,
    /// Makes the node a hop even if it does not listen.
    pub is_hop: bool,
    /// Takes the place of the key that is pinned at first contact.
    pub control_plane_key: Option<PublicKey>,
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("the node has no way to the control plane; give --control-plane, --mesh-peer or --mesh-listen")]
    NoWay,
    #[error("the control plane's address must be a URL such as https://pult.example.com")]
    Url,
    #[error("cannot read the control plane's key from {}: {cause}", path.display())]
    Pin { path: PathBuf, cause: String },
    #[error("cannot listen on {address} (--mesh-listen): {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error(transparent)]
    Authorities(#[from] pult_net::TlsError),
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("the control plane refuses this node: {0}")]
    Refused(String),
    #[error("{0}")]
    Unreachable(String),
}

impl DialError {
    /// Whether the control plane answered, and does not take the token.
    pub const fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused(_))
    }
}

impl From<io::Error> for DialError {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error.to_string())
    }
}

pub struct Dialer {
    greeter: Arc<Greeter>,
    edges: Arc<Edges>,
    /// A hop names itself in the circuits that it opens, so that none comes back through it.
    origin: Option<PublicKey>,
    /// The edges of the latest links and when those began, oldest first.
    recent: Mutex<Vec<(Arc<Edge>, Instant)>>,
    _hop: DropGuard,
}

impl Dialer {
    /// If the settings ask for a hop, it runs on the current runtime until the dialer is dropped.
    pub fn new(settings: &LinkSettings) -> Result<Self, SetupError> {
        let LinkSettings { control_plane, ca, token, data, mesh } = settings;
        let api = control_plane.as_ref().map(|url| Api::new(url, ca.as_deref())).transpose()?;
        let peers = mesh.peers.iter().cloned().map(Way::Peer);
        let ways: Vec<_> = api.map(Way::Api).into_iter().chain(peers).collect();
        if ways.is_empty() && mesh.listen.is_none() {
            return Err(SetupError::NoWay);
        }
        let greeter = Arc::new(Greeter::new(Identity::of(token)?, Pin::open(data, mesh.control_plane_key)?)?);
        let (edges, stop) = (Arc::new(Edges::new(ways)), CancellationToken::new());
        let is_hop = mesh.is_hop || mesh.listen.is_some();
        if is_hop {
            Hop::start(mesh, Arc::clone(&greeter), Arc::clone(&edges), stop.clone())?;
        }
        let origin = is_hop.then(|| greeter.identity.public());
        Ok(Self { greeter, edges, origin, recent: Mutex::default(), _hop: stop.drop_guard() })
    }

    /// Tries each way once, and gives the first link that comes of it.
    pub async fn dial(&self) -> Result<Stream, DialError> {
        let trail = Trail { origin: self.origin, hops: Vec::new() };
        let mut race = Race::new(self.in_order(self.edges.for_own_link().await), &trail);
        let mut refusal = None;
        while let Some((edge, opened)) = race.next().await {
            let greeting = async { self.greeter.greet(opened.end_here().await?, Purpose::Work).await };
            match Box::pin(greeting).await {
                Ok((stream, _)) => {
                    let mut recent = self.recent.lock();
                    recent.retain(|(other, _)| !Arc::ptr_eq(other, &edge));
                    recent.push((edge, Instant::now()));
                    return Ok(stream);
                }
                // Before the key is pinned, a refusal could be any hop's.
                Err(error @ DialError::Refused(_))
                    if self.greeter.is_pinned() || matches!(edge.way, Way::Api(_)) =>
                {
                    refusal = Some(error);
                }
                Err(error) => race.note_failure(&edge, &error),
            }
        }
        Err(refusal.unwrap_or_else(|| {
            DialError::Unreachable(race.failures().unwrap_or_else(|| "no peer has dialled this node".into()))
        }))
    }

    fn in_order(&self, mut edges: Vec<Arc<Edge>>) -> Vec<Arc<Edge>> {
        let mut recent = self.recent.lock();
        if recent.last().is_some_and(|(_, began)| began.elapsed() > LASTING) {
            recent.clear();
        }
        edges.sort_by_key(|edge| recent.iter().position(|(used, _)| Arc::ptr_eq(used, edge)));
        edges
    }
}
