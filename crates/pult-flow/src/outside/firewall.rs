//! `allowedHosts` as a firewall can hold it. A firewall knows no names, so it lets through more than the guard.

use ipnet::IpNet;

use super::pattern::{Hosts, Pattern};

const INTERNAL: [&str; 9] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "224.0.0.0/3",
];
const METADATA: [&str; 9] = [
    "169.254.169.0/24",
    "169.254.170.0/24",
    "169.254.0.23/32",
    "169.254.42.42/32",
    "100.100.100.200/32",
    "168.63.129.16/32",
    "192.0.0.192/32",
    "fd00:ec2::/32",
    "fd20:ce::254/128",
];
/// IPv4, IPv6's global addresses, and NAT64.
const INTERNET: [&str; 3] = ["0.0.0.0/0", "2000::/3", "64:ff9b::/96"];

/// TCP to a range of addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Opening {
    pub range: IpNet,
    /// Each is a smaller part of `range`.
    pub except: Vec<IpNet>,
    /// `None` is every port.
    pub port: Option<u16>,
}

pub fn openings(allowed_hosts: &[String]) -> Vec<Opening> {
    let parsed = |texts: &[&str]| texts.iter().filter_map(|text| text.parse().ok()).collect::<Vec<IpNet>>();
    let mut openings = Vec::new();
    for Pattern { hosts, port } in allowed_hosts.iter().filter_map(|text| Pattern::parse(text).ok()) {
        let (ranges, closed) = match hosts {
            Hosts::Range(range) => (vec![range], parsed(&METADATA)),
            _ => (parsed(&INTERNET), [parsed(&INTERNAL), parsed(&METADATA)].concat()),
        };
        for range in ranges.into_iter().filter(|range| !closed.iter().any(|it| it.contains(range))) {
            let is_inside_another = |it: &IpNet| closed.iter().any(|other| other != it && other.contains(it));
            let except = closed.iter().filter(|it| range.contains(*it) && !is_inside_another(it));
            let opening = Opening { range, except: except.copied().collect(), port };
            if !openings.contains(&opening) {
                openings.push(opening);
            }
        }
    }
    openings
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::outside::{Guard, Refusal};

    fn is_open(allowed: &[&str], address: IpAddr, port: u16) -> bool {
        let allowed: Vec<_> = allowed.iter().map(ToString::to_string).collect();
        openings(&allowed).iter().any(|it| {
            it.range.contains(&address)
                && !it.except.iter().any(|closed| closed.contains(&address))
                && it.port.is_none_or(|only| only == port)
        })
    }

    #[test]
    fn a_name_opens_its_port_on_public_addresses_alone() {
        let allowed = ["example.com:443", "10.1.0.0/16"];
        for (address, port, expected) in
            [("8.8.8.8", 443, true), ("8.8.8.8", 80, false), ("10.2.0.1", 443, false), ("10.1.0.1", 80, true)]
        {
            assert_eq!(is_open(&allowed, address.parse().unwrap(), port), expected, "{address}:{port}");
        }
        assert_eq!(openings(&[]), []);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

        /// The decision alone: nothing is dialled.
        #[test]
        fn it_passes_what_the_guard_passes_and_no_metadata_service(
            start in prop::sample::select(vec![[8, 8, 8], [10, 1, 0], [10, 2, 0], [169, 254, 169], [169, 254, 1]]),
            last: u8,
            range in prop::sample::select(vec!["10.1.0.0/16", "0.0.0.0/0", "169.254.0.0/16", "169.254.169.128/25"]),
        ) {
            let (address, allowed) = (IpAddr::from([start[0], start[1], start[2], last]), ["*", range]);
            let verdict: Result<(), Refusal> = Guard::new(&allowed).check_address(address, 443);
            prop_assert_eq!(is_open(&allowed, address, 443), verdict.is_ok());
        }
    }
}
