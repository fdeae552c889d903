//! Where an outgoing webhook may go. No message here holds an address.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use url::{Host, Url};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reach {
    Public,
    Private,
    /// Link-local addresses, where clouds hand out a machine's credentials, and those of no single host.
    Never,
}

fn reach(address: IpAddr) -> Reach {
    match address.to_canonical() {
        IpAddr::V4(address) => match address.octets() {
            [0 | 224.., ..] | [169, 254, ..] => Reach::Never,
            [10 | 127, ..] | [172, 16..=31, ..] | [192, 168, ..] => Reach::Private,
            [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..] => Reach::Private,
            _ => Reach::Public,
        },
        IpAddr::V6(address) => match address.segments() {
            [0, 0, 0, 0, 0, 0, 0, 0] | [0xfe80..=0xfebf | 0xff00.., ..] => Reach::Never,
            // NAT64 and 6to4 lead to the IPv4 address that they hold.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                reach(Ipv4Addr::from((u32::from(high) << 16) | u32::from(low)).into())
            }
            [0x2000..=0x3fff, ..] => Reach::Public,
            _ => Reach::Private,
        },
    }
}

fn check(address: IpAddr, allows_private: bool) -> Result<(), &'static str> {
    match reach(address) {
        Reach::Never => Err("leads to a link-local or reserved address, which no webhook may"),
        Reach::Private if !allows_private => {
            Err("leads to a private address; an admin of the installation can set webhook.allowPrivate")
        }
        Reach::Public | Reach::Private => Ok(()),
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
        for host in ["169.254.0.1", "0.0.0.0", "[fe80::1]", "[::]", "user:password@example.com"] {
            assert!(parse(&format!("http://{host}/"), true).is_err(), "{host}");
        }
        for host in ["203.0.113.7", "[2001:db8::1]", "example.com"] {
            assert!(parse(&format!("https://{host}/"), false).is_ok(), "{host}");
        }
    }
}
