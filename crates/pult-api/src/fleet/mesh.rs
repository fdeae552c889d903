//! The mesh's topology, and the addresses of its peers.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::Time;

pub const MESH_PORT: u16 = 27199;

/// How each machine reaches the control plane.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Mesh {
    /// The public key that the control plane proves to nodes.
    pub key: String,
    /// Every machine, by id.
    pub nodes: Vec<MeshNode>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MeshNode {
    pub machine_id: String,
    /// It is admitted as a hop.
    pub is_hop: bool,
    /// Absent while its node has no link.
    pub connected_since: Option<Time>,
    /// The hops that its link passes, the nearest to it first.
    pub via: Vec<String>,
    /// The ways by which a hop can relay now, shortest first. Without one it relays nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<MeshRoute>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MeshRoute {
    /// The hops further on, the nearest first.
    pub via: Vec<String>,
    /// Whether the hop dialled its neighbour on this route. Otherwise the neighbour dialled the hop.
    pub has_dialled: bool,
}

impl MeshRoute {
    pub fn neighbour(&self) -> &str {
        self.via.first().map_or("the control plane", String::as_str)
    }
}

/// A connected node at its place in the tree of links.
pub struct Branch<'a> {
    pub node: &'a MeshNode,
    pub behind: Vec<Branch<'a>>,
}

impl Mesh {
    /// Each connected node under the first hop of its link, hops before others. A hop that relays while it
    /// has no link of its own is there too. Every node appears once, however the links have moved meanwhile.
    pub fn tree(&self) -> Vec<Branch<'_>> {
        let mut unplaced: Vec<_> = self.nodes.iter().filter(|node| node.is_in_touch()).collect();
        unplaced.sort_by_key(|node| !node.is_hop);
        let mut roots = take_behind(None, &mut unplaced);
        while !unplaced.is_empty() {
            let node = unplaced.remove(0);
            roots.push(Branch { node, behind: take_behind(Some(&node.machine_id), &mut unplaced) });
        }
        roots
    }

    pub fn absent(&self) -> impl Iterator<Item = &MeshNode> {
        self.nodes.iter().filter(|node| !node.is_in_touch())
    }
}

fn take_behind<'a>(hop: Option<&str>, unplaced: &mut Vec<&'a MeshNode>) -> Vec<Branch<'a>> {
    let taken: Vec<_> = unplaced.extract_if(.., |node| node.first_hop() == hop).collect();
    let branch = |node: &'a MeshNode| Branch {
        node,
        behind: if node.is_hop { take_behind(Some(&node.machine_id), unplaced) } else { Vec::new() },
    };
    taken.into_iter().map(branch).collect()
}

impl MeshNode {
    fn is_in_touch(&self) -> bool {
        self.connected_since.is_some() || !self.routes.is_empty()
    }

    /// None where it reaches the control plane directly.
    pub fn first_hop(&self) -> Option<&str> {
        let route = self.routes.first().filter(|_| self.connected_since.is_none());
        route.map_or(&self.via, |route| &route.via).first().map(String::as_str)
    }
}

/// `HOST` or `HOST:PORT`, where an IPv6 address before a port is in brackets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PeerAddress {
    host: String,
    port: u16,
}

#[derive(Debug, thiserror::Error)]
#[error("must be HOST or HOST:PORT without a scheme, such as hop.example.com or 10.0.0.5:27199")]
pub struct InvalidPeerAddress;

impl PeerAddress {
    pub fn host(&self) -> &str {
        &self.host
    }

    pub const fn port(&self) -> u16 {
        self.port
    }
}

impl FromStr for PeerAddress {
    type Err = InvalidPeerAddress;

    fn from_str(text: &str) -> Result<Self, InvalidPeerAddress> {
        let text = text.trim();
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                (host, port.parse().ok().filter(|&port| port != 0).ok_or(InvalidPeerAddress)?)
            }
            _ => (text, MESH_PORT),
        };
        let bare = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        if bare.parse::<Ipv6Addr>().is_ok()
            || host.len() <= 253 && host.strip_suffix('.').unwrap_or(host).split('.').all(is_label)
        {
            return Ok(Self { host: bare.to_ascii_lowercase(), port });
        }
        Err(InvalidPeerAddress)
    }
}

impl fmt::Display for PeerAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(formatter, "[{host}]:{port}")
        } else {
            write!(formatter, "{host}:{port}")
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_address_gets_the_mesh_port_unless_it_names_one() {
        for (text, read) in [
            ("Hop.example.com", "hop.example.com:27199"),
            (" 10.0.0.5:443\r\n", "10.0.0.5:443"),
            ("fd00::1", "[fd00::1]:27199"),
            ("[fd00::1]", "[fd00::1]:27199"),
            ("[fd00::1]:7", "[fd00::1]:7"),
        ] {
            assert_eq!(text.parse::<PeerAddress>().unwrap().to_string(), read);
        }
        for text in ["", ":1", "a:", "a:0", "a:65536", "https://a", "a/b", "a b", "[a]:1", "a..b", "u@a"] {
            assert!(text.parse::<PeerAddress>().is_err(), "{text}");
        }
    }

    fn count(branches: &[Branch<'_>]) -> usize {
        branches.iter().map(|branch| 1 + count(&branch.behind)).sum()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_tree_has_each_node_once_even_where_links_form_a_ring(
            links in prop::collection::vec((any::<bool>(), any::<bool>(), prop::option::of(0..8_usize)), 0..8),
        ) {
            let node = |(index, &(is_hop, is_up, hop)): (usize, &(bool, bool, Option<usize>))| MeshNode {
                machine_id: index.to_string(),
                is_hop,
                connected_since: is_up.then_some(Time::NEVER),
                via: hop.iter().map(usize::to_string).collect(),
                routes: Vec::new(),
            };
            let mesh = Mesh { key: String::new(), nodes: links.iter().enumerate().map(node).collect() };
            prop_assert_eq!(count(&mesh.tree()) + mesh.absent().count(), links.len());
        }
    }
}
