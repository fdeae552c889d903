//! The control plane's end of the mesh: taking links, admitting hops, and showing the topology.

mod admission;
mod board;
mod hop;
mod linking;
mod peers;
mod severance;
mod topology;

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

pub use admission::are_admitted;
use futures_util::FutureExt as _;
use futures_util::future::{OptionFuture, join3};
pub use hop::Hop;
pub use linking::router;
use pult_api::fleet::mesh::PeerAddress;
use pult_node::link::{Acceptor, Identity};
use pult_node::mesh::Port;
pub use severance::await_severance;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
pub use topology::endpoints;

use crate::error::{Error, Result};
use crate::plane::{ControlPlane, Plane};
use crate::vault::Vault;

/// Anyone can begin a handshake. Past this many at a time, nodes have to try again.
const MOST_HANDSHAKES: usize = 4096;

pub struct MeshState {
    acceptor: OnceLock<Acceptor>,
    handshakes: Arc<Semaphore>,
    passes: admission::Passes,
    board: board::Board,
}

impl Default for MeshState {
    fn default() -> Self {
        Self {
            acceptor: OnceLock::new(),
            handshakes: Arc::new(Semaphore::new(MOST_HANDSHAKES)),
            passes: admission::Passes::default(),
            board: board::Board::default(),
        }
    }
}

/// It follows from the data key, so it is the same in every process, under a new master key and after a restore.
pub fn control_plane_identity(vault: &Vault) -> Result<Identity> {
    Identity::of(&vault.derive("", "mesh identity")).map_err(Error::internal)
}

/// The value of `pult node --control-plane-key`. It is empty if the key cannot be made, which is logged.
pub fn control_plane_key(plane: &Plane) -> String {
    control_plane_identity(&plane.vault).map(|identity| identity.public().to_string()).unwrap_or_default()
}

impl ControlPlane {
    /// Takes links on a mesh port, and dials `peers` and the hops that have an address, until `stop`.
    /// Gives the address that it listens on.
    pub fn start_mesh(
        &self,
        listen: Option<SocketAddr>,
        peers: Vec<PeerAddress>,
        stop: CancellationToken,
    ) -> io::Result<Option<SocketAddr>> {
        let port = listen.map(Port::bind).transpose()?;
        let address = port.as_ref().map(Port::address).transpose()?;
        let (plane, taker) = (Arc::clone(self.plane()), Arc::clone(self.plane()));
        let listening = port.map(|port| port.serve(move |stream, _| linking::take(&taker, stream)).boxed());
        tokio::spawn(stop.run_until_cancelled_owned(async move {
            let dialling = peers::keep_dialling(&plane, &peers).boxed();
            join3(OptionFuture::from(listening), dialling, board::keep_shared(&plane).boxed()).await;
        }));
        Ok(address)
    }
}
