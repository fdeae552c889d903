//! Whether a flow may reach a host. It decides, and neither resolves nor dials.

use std::net::{IpAddr, SocketAddr};

use url::{Host, Url};

use super::address::{Reach, reach};
use super::pattern::{Hosts, Pattern};

/// Each follows the host that was asked for. None tells what a name resolved to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("is not allowed; an admin can add it to the policy's allowedHosts")]
    NotListed,
    #[error("is not at a public address; an admin can add its address or range to the policy's allowedHosts")]
    NotPublic,
    #[error("is a cloud's metadata service, which no entry of the policy's allowedHosts opens")]
    Metadata,
    #[error("is not asked over http or https")]
    NotHttp,
}

#[derive(Debug)]
pub(crate) struct Guard {
    patterns: Vec<Pattern>,
}

impl Guard {
    /// An entry that is not a pattern allows nothing.
    pub fn new(allowed_hosts: &[impl AsRef<str>]) -> Self {
        Self {
            patterns: allowed_hosts.iter().filter_map(|text| Pattern::parse(text.as_ref()).ok()).collect(),
        }
    }

    /// The check before DNS. A name must be listed as a name, since even a lookup carries data out.
    pub fn check_url(&self, url: &Url) -> Result<(), Refusal> {
        let ("http" | "https", Some(host), Some(port)) =
            (url.scheme(), url.host(), url.port_or_known_default())
        else {
            return Err(Refusal::NotHttp);
        };
        let address = match host {
            Host::Domain(name) => return self.check_name(name.strip_suffix('.').unwrap_or(name), port),
            Host::Ipv4(address) => address.into(),
            Host::Ipv6(address) => address.into(),
        };
        self.check_address(address, port)?;
        let listed = self.covers(address, port) || self.at(port).any(|hosts| matches!(hosts, Hosts::Any));
        listed.then_some(()).ok_or(Refusal::NotListed)
    }

    /// The check after DNS, for an address of a name that passed [`Self::check_url`].
    pub fn check_address(&self, address: IpAddr, port: u16) -> Result<(), Refusal> {
        match reach(address) {
            Reach::Metadata => Err(Refusal::Metadata),
            Reach::Internal if !self.covers(address, port) => Err(Refusal::NotPublic),
            Reach::Internal | Reach::Public => Ok(()),
        }
    }

    /// Those of a name's addresses that may be dialled. The name is refused only if it has some, and none passes.
    pub fn passing(&self, mut addresses: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, Refusal> {
        let mut refusal = None;
        addresses
            .retain(|it| self.check_address(it.ip(), it.port()).map_err(|why| refusal = Some(why)).is_ok());
        refusal.filter(|_| addresses.is_empty()).map_or(Ok(addresses), Err)
    }

    fn check_name(&self, name: &str, port: u16) -> Result<(), Refusal> {
        let listed = self.at(port).any(|hosts| match hosts {
            Hosts::Any => true,
            Hosts::Name(allowed) => name == allowed,
            Hosts::Below(ending) => name.len() > ending.len() && name.ends_with(ending),
            Hosts::Range(_) => false,
        });
        listed.then_some(()).ok_or(Refusal::NotListed)
    }

    fn covers(&self, address: IpAddr, port: u16) -> bool {
        self.at(port)
            .any(|hosts| matches!(hosts, Hosts::Range(range) if range.contains(&address.to_canonical())))
    }

    fn at(&self, port: u16) -> impl Iterator<Item = &Hosts> {
        let patterns =
            self.patterns.iter().filter(move |pattern| pattern.port.is_none_or(|only| only == port));
        patterns.map(|pattern| &pattern.hosts)
    }
}
