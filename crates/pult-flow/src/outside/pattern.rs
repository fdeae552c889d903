//! One entry of the policy's `allowedHosts`.

use std::net::IpAddr;

use ipnet::IpNet;
use url::Host;

const MAX_PATTERN_BYTES: usize = 300;
const SHAPES: &str =
    "is not a host, `*.domain`, `*`, an IP address or a CIDR range, each with an optional `:port`";

#[derive(Debug)]
pub(super) struct Pattern {
    pub hosts: Hosts,
    pub port: Option<u16>,
}

#[derive(Debug)]
pub(super) enum Hosts {
    Any,
    Name(String),
    /// The ending, with its leading dot.
    Below(String),
    Range(IpNet),
}

/// Says what is wrong with an entry of `allowedHosts`, in words that follow the entry.
pub fn check_host_pattern(pattern: &str) -> Result<(), &'static str> {
    Pattern::parse(pattern).map(drop)
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err("is too long for a host");
        }
        if text.contains("://") {
            return Err("is a URL; give its host alone, with an optional `:port`");
        }
        let (hosts, port) = split_port(text)?;
        let hosts = if hosts == "*" {
            Hosts::Any
        } else if let Some(domain) = hosts.strip_prefix("*.") {
            Hosts::Below(format!(".{}", name(domain)?))
        } else if let Some(range) = range(hosts)? {
            Hosts::Range(range)
        } else {
            Hosts::Name(name(hosts)?)
        };
        Ok(Self { hosts, port })
    }
}

fn split_port(text: &str) -> Result<(&str, Option<u16>), &'static str> {
    let ends_before_port = |hosts: &str| !hosts.contains(':') || hosts.ends_with(']') || hosts.contains('/');
    let Some((hosts, port)) = text.rsplit_once(':').filter(|(hosts, _)| ends_before_port(hosts)) else {
        return Ok((text, None));
    };
    match port.parse() {
        Ok(number @ 1..) if !port.starts_with('+') => Ok((hosts, Some(number))),
        _ => Err("has a port that is not a number from 1 to 65535"),
    }
}

fn range(text: &str) -> Result<Option<IpNet>, &'static str> {
    let text = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    let (address, bits) = text.split_once('/').map_or((text, None), |(address, bits)| (address, Some(bits)));
    let Ok(address) = address.parse::<IpAddr>() else { return Ok(None) };
    if address != address.to_canonical() {
        return Err("is an IPv4 address in IPv6 form; write it as IPv4");
    }
    let range = match bits {
        None => address.into(),
        Some(bits) => (bits.parse().ok())
            .and_then(|bits| IpNet::new(address, bits).ok())
            .ok_or("has a prefix length that does not fit its address")?,
    };
    if range != range.trunc() {
        return Err("has bits set beyond its prefix; write the first address of the range");
    }
    Ok(Some(range))
}

/// As a URL spells it: in lower case and Punycode. Forms such as `0x7f.1` are not names.
fn name(text: &str) -> Result<String, &'static str> {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
    };
    match Host::parse(text.strip_suffix('.').unwrap_or(text)) {
        Ok(Host::Domain(name)) if name.split('.').all(is_label) => Ok(name),
        _ => Err(SHAPES),
    }
}
