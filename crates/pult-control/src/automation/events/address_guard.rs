//! Where an outgoing webhook may go. No message here holds an address.

use std::net::{IpAddr, SocketAddr};

use pult_flow::{Reach, destination, reach};
use url::{Host, Url};

fn check(address: IpAddr, allows_private: bool) -> Result<(), &'static str> {
    let is_reserved = match destination(address) {
        IpAddr::V4(address) => matches!(address.octets(), [0 | 224.., ..] | [169, 254, ..]),
        IpAddr::V6(address) => {
            // A network's own NAT64 prefix, and the old IPv4-compatible form.
            matches!(address.segments(), [0x64, 0xff9b, .., 0xa9fe, _] | [0, 0, 0, 0, _, 0, 0xa9fe, _])
                || address.is_unspecified()
                || address.is_multicast()
                || address.is_unicast_link_local()
        }
    };
    match reach(address) {
        _ if is_reserved => Err("leads to a link-local or reserved address, which no webhook may"),
        Reach::Metadata => Err("leads to a cloud's metadata service, which no webhook may"),
        Reach::Internal if !allows_private => {
            Err("leads to a private address; an admin of the installation can set webhook.allowPrivate")
        }
        Reach::Public | Reach::Internal => Ok(()),
    }
}

pub fn parse(text: &str, allows_private: bool) -> Result<Url, &'static str> {
    let url = Url::parse(text.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && text.len() <= 2048);
    let url = url.ok_or("must be an http or https URL of at most 2,048 bytes")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("must hold no user or password; use webhook.secretId");
    }
    match url.host() {
        Some(Host::Ipv4(address)) => check(address.into(), allows_private)?,
        Some(Host::Ipv6(address)) => check(address.into(), allows_private)?,
        Some(Host::Domain(_)) | None => {}
    }
    Ok(url)
}

/// The request must go to these very addresses, since the name may mean another a moment later.
pub fn check_resolved(addresses: &[SocketAddr], allows_private: bool) -> Result<(), &'static str> {
    addresses.iter().try_for_each(|address| check(address.ip(), allows_private))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_addresses_are_known_in_every_spelling() {
        let private = [
            "127.1",
            "2130706433",
            "0x7f.0.0.1",
            "10.0.0.1",
            "100.64.0.1",
            "[::1]",
            "[::ffff:10.0.0.1]",
            "[fd00::1]",
            "[64:ff9b::a00:1]",
        ];
        for url in private.map(|host| format!("http://{host}/")) {
            assert!(parse(&url, false).is_err() && parse(&url, true).is_ok(), "{url}");
        }
        let never =
            ["169.254.0.1", "0.0.0.0", "[fe80::1]", "[::]", "[fd00:ec2::1]", "user:password@example.com"];
        let wrapped = [
            "[::ffff:169.254.0.1]",
            "[64:ff9b::169.254.0.1]",
            "[64:ff9b:1::169.254.0.1]",
            "[::169.254.0.1]",
            "[2002:a9fe:1::]",
            "[64:ff9b::224.0.0.1]",
            "[64:ff9b::]",
        ];
        for host in never.into_iter().chain(wrapped) {
            assert!(parse(&format!("http://{host}/"), true).is_err(), "{host}");
        }
        for host in ["203.0.114.7", "[2001:db9::1]", "example.com"] {
            assert!(parse(&format!("https://{host}/"), false).is_ok(), "{host}");
        }
    }
}
