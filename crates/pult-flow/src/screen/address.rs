//! Recognising an internal address in free text. It reads the text alone, and resolves no name.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use url::Host;

/// Endings that mean a host even in the middle of a sentence.
const PLAIN_SUFFIXES: &[&str] = &[".cluster.local", ".internal", ".home.arpa"];
/// Endings that files and code have too, as in `.env.local`.
const AMBIGUOUS_SUFFIXES: &[&str] = &[".local", ".svc", ".localdomain", ".lan", ".corp", ".intranet"];
const MAX_HOST_BYTES: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    Loopback,
    LinkLocal,
    Private,
    InternalName,
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Loopback => "loopback",
            Self::LinkLocal => "link-local",
            Self::Private => "a private network",
            Self::InternalName => "a name in an internal domain",
        })
    }
}

/// The scope of each internal address in the text.
pub(super) fn find(text: &str) -> impl Iterator<Item = Scope> {
    let words = text.split(|character| !matches!(character, 'a'..='z' | 'A'..='Z' | '0'..='9' | '.' | '-' | '_' | ':' | '/' | '@' | '%' | '[' | ']'));
    words.filter(|word| word.contains(['.', ':'])).flat_map(|word| {
        let mut parts = word.split("://");
        // What comes before a colon may be a label, as in `host:10.1.2.3`.
        let bare = parts.next().and_then(|word| in_prose(word).or_else(|| in_prose(word.split_once(':')?.1)));
        bare.into_iter().chain(parts.filter_map(in_url))
    })
}

/// `rest` follows a scheme. Hosts are read as a browser reads them, so `0x7f.1` is loopback.
fn in_url(rest: &str) -> Option<Scope> {
    let (host, has_port) = host_of(rest)?;
    match Host::parse(host).ok()? {
        Host::Ipv4(address) => of_ip(address.into()),
        Host::Ipv6(address) => of_ip(address.into()),
        // `http://billing:8080` is a service, and `s3://bucket` is not.
        Host::Domain(name) => {
            of_name(&name).or((has_port && !name.contains('.')).then_some(Scope::InternalName))
        }
    }
}

/// Without a scheme or a port, only what can hardly be anything but somebody's host counts.
fn in_prose(word: &str) -> Option<Scope> {
    let is_range =
        word.split_once('/').is_some_and(|(_, bits)| bits.trim_end_matches('.').parse::<u8>().is_ok());
    let (host, has_port) = host_of(word)?;
    let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
    match host.parse() {
        Ok(address) => of_ip(address).filter(|&scope| has_port || (scope != Scope::Loopback && !is_range)),
        // What is left of a pattern such as `<service>.svc.cluster.local`.
        Err(_) if host.starts_with('.') => None,
        Err(_) => of_name(&host).filter(|_| has_port || has_suffix(&host, PLAIN_SUFFIXES)),
    }
}

/// The host at the start of `[user@]host[:port][/path]`, and whether a port follows it.
fn host_of(text: &str) -> Option<(&str, bool)> {
    let authority = text.split('/').next()?.rsplit('@').next()?.trim_end_matches(['.', ':']);
    // Brackets belong to an IPv6 address, or else to the sentence around.
    let authority = if authority.starts_with('[') { authority } else { authority.trim_end_matches(']') };
    let with_port = authority.rsplit_once(':').filter(|(host, port)| {
        port.bytes().all(|byte| byte.is_ascii_digit()) && (host.ends_with(']') || !host.contains(':'))
    });
    let host = with_port.map_or(authority, |(host, _)| host).trim_end_matches('.');
    (host.len() <= MAX_HOST_BYTES).then_some((host, with_port.is_some()))
}

fn has_suffix(name: &str, suffixes: &[&str]) -> bool {
    suffixes.iter().any(|suffix| name.strip_suffix(suffix).is_some_and(|rest| !rest.is_empty()))
}

fn of_name(name: &str) -> Option<Scope> {
    if name == "localhost" || name.ends_with(".localhost") {
        return Some(Scope::Loopback);
    }
    (has_suffix(name, PLAIN_SUFFIXES) || has_suffix(name, AMBIGUOUS_SUFFIXES)).then_some(Scope::InternalName)
}

fn of_ip(address: IpAddr) -> Option<Scope> {
    match address.to_canonical() {
        address if address.is_loopback() || address.is_unspecified() => Some(Scope::Loopback),
        IpAddr::V4(address) if address.is_link_local() => Some(Scope::LinkLocal),
        IpAddr::V6(address) if address.is_unicast_link_local() => Some(Scope::LinkLocal),
        IpAddr::V4(address) if address.is_private() || is_shared(address) => Some(Scope::Private),
        IpAddr::V6(address) if address.is_unique_local() => Some(Scope::Private),
        _ => None,
    }
}

/// 100.64.0.0/10, which clusters and overlay networks use.
fn is_shared(address: Ipv4Addr) -> bool {
    matches!(address.octets(), [100, 64..128, ..])
}
