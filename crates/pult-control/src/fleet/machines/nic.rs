use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::guid::Guid;
use super::{Machine, Network, Settings, parts, validate_settings};
use crate::error::Findings;
use crate::model::{About, Claim, Kind, Nothing, Reference, Scope, Typed};

const MOST_ADDRESSES: usize = 64;

pub struct Nic;

/// A network interface as it is meant to be. What the node sees is in the machine's facts.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NicSpec {
    pub machine_id: String,
    /// Such as `eth0`. Left out, it is the id, without `<machineId>.` before it.
    #[serde(default)]
    pub name: String,
    pub network_id: Option<String>,
    /// IP addresses, without prefix lengths. On a network, no two NICs have the same.
    #[serde(default)]
    pub addresses: Vec<String>,
    pub mac: Option<String>,
    pub mtu: Option<u32>,
    /// Free values for templates.
    #[serde(default)]
    pub settings: Settings,
}

/// Ethernet's six bytes, or the twenty of InfiniBand.
pub fn is_mac(text: &str) -> bool {
    let is_byte = |part: &str| part.len() == 2 && part.bytes().all(|digit| digit.is_ascii_hexdigit());
    matches!(text.split(':').count(), 6 | 20) && text.split(':').all(is_byte)
}

impl Kind for Nic {
    const ABOUT: About = About {
        immutable: &["machineId"],
        names: &["/name"],
        refers: &[("machineId", &["machines"]), ("networkId", &["networks"])],
        columns: &[
            ("MACHINE", "/machineId"),
            ("NAME", "/name"),
            ("NETWORK", "/networkId"),
            ("ADDRESSES", "/addresses"),
        ],
        ..About::new("Nic", "nics", "nic", Scope::Installation)
    };

    type Spec = NicSpec;
    type State = Nothing;
    type Private = Nothing;
    type Derived = Guid;

    fn validate(nic: &mut Typed<Self>, before: Option<&Typed<Self>>, findings: &mut Findings) {
        let spec = &mut nic.spec;
        parts::attach(&mut nic.parent, &spec.machine_id, before.is_none(), findings);
        parts::name_after_id(&mut spec.name, &nic.address.id, &spec.machine_id, findings);
        findings.require(
            spec.addresses.len() <= MOST_ADDRESSES,
            "addresses",
            "may hold at most 64 addresses",
        );
        for (index, text) in spec.addresses.iter_mut().enumerate().take(MOST_ADDRESSES) {
            match text.parse::<IpAddr>() {
                // One spelling, so that a claim finds its twin.
                Ok(address) => *text = address.to_string(),
                Err(_) => findings.add(
                    format!("addresses[{index}]"),
                    "must be an IP address such as 10.0.0.5; the prefix length is the network's",
                ),
            }
        }
        spec.mac = spec.mac.take().map(|mac| mac.to_ascii_lowercase().replace('-', ":"));
        findings.require(spec.mac.as_deref().is_none_or(is_mac), "mac", "must be like 02:00:5e:10:00:01");
        findings.require(
            spec.mtu.is_none_or(|mtu| (68..=65_536).contains(&mtu)),
            "mtu",
            "must be 68 to 65536",
        );
        validate_settings(&spec.settings, findings);
    }

    fn derived(nic: &Typed<Self>) -> Guid {
        Guid::of(&nic.address)
    }

    fn fixed_parent(_: &Typed<Self>) -> Option<&'static str> {
        Some("a NIC has its machine as its parent")
    }

    fn references(nic: &Typed<Self>) -> Vec<Reference> {
        let network = nic.spec.network_id.iter().map(|id| Reference::to::<Network>("networkId", id));
        network.chain([Reference::to::<Machine>("machineId", &nic.spec.machine_id)]).collect()
    }

    fn claims(nic: &Typed<Self>) -> Vec<Claim> {
        let NicSpec { machine_id, name, network_id, addresses, .. } = &nic.spec;
        let mut claims = parts::claims(&nic.address, machine_id, name);
        if let Some(network) = network_id {
            claims.extend(addresses.iter().map(|ip| Claim::new("address", "ip", format!("{network}/{ip}"))));
        }
        claims
    }
}
