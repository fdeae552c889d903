use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::guid::{Guid, guid_claim};
use super::{Settings, validate_settings};
use crate::access::tidy_name;
use crate::error::Findings;
use crate::model::{About, Claim, Kind, Nothing, Scope, Typed};

pub struct Network;

/// A network that machines' NICs are on.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NetworkSpec {
    /// Left out, it is the id.
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub purpose: Purpose,
    /// Such as `10.0.0.0/24`.
    pub cidr: Option<String>,
    /// An address within `cidr`.
    pub gateway: Option<String>,
    pub vlan: Option<u32>,
    /// Free values for templates.
    #[serde(default)]
    pub settings: Settings,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    #[default]
    Private,
    Public,
    Management,
    Storage,
}

/// The addresses that share their first bits.
#[derive(Clone, Copy)]
pub struct Subnet {
    first: IpAddr,
    prefix: u32,
}

/// Aligned to the left, so that one mask serves both families.
fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
        IpAddr::V6(address) => address.to_bits(),
    }
}

impl Subnet {
    pub fn parse(cidr: &str) -> Option<Self> {
        let (first, prefix) = cidr.split_once('/')?;
        let subnet = Self { first: first.parse().ok()?, prefix: prefix.parse().ok()? };
        let fits = subnet.prefix <= if subnet.first.is_ipv4() { 32 } else { 128 };
        (fits && subnet.contains(subnet.first)).then_some(subnet)
    }

    pub fn contains(self, address: IpAddr) -> bool {
        let mask = u128::MAX.checked_shl(128 - self.prefix).unwrap_or(0);
        address.is_ipv4() == self.first.is_ipv4() && bits(address) & mask == bits(self.first)
    }
}

impl Kind for Network {
    const ABOUT: About = About {
        names: &["/name"],
        columns: &[("PURPOSE", "/purpose"), ("CIDR", "/cidr"), ("GATEWAY", "/gateway"), ("VLAN", "/vlan")],
        ..About::new("Network", "networks", "network", Scope::Installation)
    };

    type Spec = NetworkSpec;
    type State = Nothing;
    type Private = Nothing;
    type Derived = Guid;

    fn validate(network: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        let spec = &mut network.spec;
        tidy_name(&mut spec.name, &network.address.id, "name", findings);
        let subnet = spec.cidr.as_deref().and_then(Subnet::parse);
        findings.require(
            subnet.is_some() == spec.cidr.is_some(),
            "cidr",
            "must be a network's first address and its prefix length, such as 10.0.0.0/24",
        );
        let is_within = |address| subnet.is_none_or(|subnet| subnet.contains(address));
        let is_gateway = spec.gateway.as_ref().is_none_or(|text| text.parse().is_ok_and(is_within));
        findings.require(is_gateway, "gateway", "must be an IP address within cidr");
        findings.require(
            spec.vlan.is_none_or(|vlan| (1..=4094).contains(&vlan)),
            "vlan",
            "must be 1 to 4094",
        );
        validate_settings(&spec.settings, findings);
    }

    fn derived(network: &Typed<Self>) -> Guid {
        Guid::of(&network.address)
    }

    fn claims(network: &Typed<Self>) -> Vec<Claim> {
        vec![guid_claim(&network.address)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subnets() {
        let contains = |cidr, address: &str| Subnet::parse(cidr).unwrap().contains(address.parse().unwrap());
        assert!(contains("10.0.0.0/23", "10.0.1.255") && !contains("10.0.0.0/23", "10.0.2.0"));
        assert!(contains("0.0.0.0/0", "8.8.8.8") && !contains("0.0.0.0/0", "::1"));
        assert!(contains("fd00::1/128", "fd00::1") && !contains("fd00::/64", "fd00:0:0:1::"));
        for cidr in ["10.0.0.1/24", "10.0.0.0/33", "10.0.0.0", "::/129", "x/8"] {
            assert!(Subnet::parse(cidr).is_none(), "{cidr}");
        }
    }
}
