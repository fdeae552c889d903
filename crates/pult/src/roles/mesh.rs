//! The mesh's settings, for the control plane and for a node.

use std::net::{IpAddr, SocketAddr};

use anyhow::Context as _;
use pult_api::fleet::mesh::{MESH_PORT, PeerAddress};
use pult_control::ControlPlane;
use pult_node::link::{MeshSettings, PublicKey};
use tokio_util::sync::CancellationToken;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Mesh")]
pub struct MeshArgs {
    /// Also take nodes and hops on a port of their own; an IP address alone means port 27199
    #[arg(long, env = "PULT_MESH_LISTEN", value_name = "ADDR", value_parser = parse_listen)]
    mesh_listen: Option<SocketAddr>,
    /// Dial a hop that cannot dial the control plane; may be repeated
    #[arg(long, env = "PULT_MESH_PEER", value_name = "HOST[:PORT]", value_delimiter = ',')]
    mesh_peer: Vec<PeerAddress>,
}

impl MeshArgs {
    pub async fn start(&self, control: &ControlPlane, stop: CancellationToken) -> anyhow::Result<()> {
        let bound =
            control.start_mesh(self.mesh_listen, self.mesh_peer.clone(), stop).with_context(|| {
                let address = self.mesh_listen.map(|address| address.to_string()).unwrap_or_default();
                format!("cannot listen on {address} (--mesh-listen)")
            })?;
        if let Some(address) = bound {
            tracing::info!("the mesh listens on {address}");
        }
        Ok(())
    }
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Mesh")]
pub struct NodeMeshArgs {
    /// Dial a hop, or the control plane's mesh port; repeat it for failover, in order of preference
    #[arg(long, env = "PULT_MESH_PEER", value_name = "HOST[:PORT]", value_delimiter = ',')]
    mesh_peer: Vec<PeerAddress>,
    /// Be a hop, and listen here; an IP address alone means port 27199
    #[arg(long, env = "PULT_MESH_LISTEN", value_name = "ADDR", value_parser = parse_listen)]
    mesh_listen: Option<SocketAddr>,
    /// Be a hop that opens no port: it relays for the hops that it dials
    #[arg(long, env = "PULT_HOP")]
    hop: bool,
    /// Accept only this control plane, as `pult mesh key` prints it; otherwise the first one is pinned
    #[arg(long, env = "PULT_CONTROL_PLANE_KEY", value_name = "KEY")]
    control_plane_key: Option<PublicKey>,
}

impl NodeMeshArgs {
    pub fn settings(&self) -> MeshSettings {
        MeshSettings {
            peers: self.mesh_peer.clone(),
            listen: self.mesh_listen,
            is_hop: self.hop,
            control_plane_key: self.control_plane_key,
        }
    }
}

fn parse_listen(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(|ip| SocketAddr::new(ip, MESH_PORT)))
        .map_err(|_| "expected an IP address with or without a port, such as 0.0.0.0 or 10.0.0.5:27199")
}
