//! Network interfaces, from the kernel's routing socket: no file lists IPv4 addresses by interface.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;

use pult_api::fleet::facts::Interface;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with};

// From linux/netlink.h, rtnetlink.h, if_link.h and if_addr.h.
const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const RTM_GETLINK: u16 = 18;
const RTM_GETADDR: u16 = 22;
const REQUEST_DUMP: u16 = 0x301;
const IFLA_ADDRESS: u16 = 1;
const IFLA_IFNAME: u16 = 3;
const IFLA_MTU: u16 = 4;
const IFLA_LINKINFO: u16 = 18;
const IFA_ADDRESS: u16 = 1;
const IFA_LOCAL: u16 = 2;
const IFA_F_TEMPORARY: u8 = 1;
const IFF_LOOPBACK: u32 = 8;
const RT_SCOPE_LINK: u8 = 253;
const MESSAGE_HEAD: usize = 16;
const LINK_HEAD: usize = 16;
const ADDRESS_HEAD: usize = 8;

fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The bodies of the messages that answer one request for a whole table.
fn dump(table: u16, head: usize) -> io::Result<Vec<Vec<u8>>> {
    let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let length = u32::try_from(MESSAGE_HEAD + head).map_err(io::Error::other)?;
    let mut request = [&length.to_ne_bytes()[..], &table.to_ne_bytes(), &REQUEST_DUMP.to_ne_bytes()].concat();
    request.resize(MESSAGE_HEAD + head, 0);
    send(&socket, &request, SendFlags::empty())?;
    let (mut bodies, mut buffer) = (Vec::new(), vec![0; 32 << 10]);
    loop {
        let (count, _) = rustix::io::retry_on_intr(|| recv(&socket, &mut buffer[..], RecvFlags::empty()))?;
        let mut rest = &buffer[..count];
        while let Some(length) = u32_at(rest, 0).map(|length| length as usize) {
            match (u16_at(rest, 4), rest.get(MESSAGE_HEAD..length)) {
                (Some(NLMSG_DONE), _) => return Ok(bodies),
                (Some(NLMSG_ERROR), _) | (_, None) => return Err(io::ErrorKind::InvalidData.into()),
                (_, Some(body)) => bodies.push(body.to_vec()),
            }
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

fn attribute(body: &[u8], head: usize, wanted: u16) -> Option<&[u8]> {
    let mut rest = body.get(head..)?;
    loop {
        let length = usize::from(u16_at(rest, 0)?);
        let value = rest.get(4..length)?;
        // The two highest bits are flags.
        if u16_at(rest, 2)? & 0x3fff == wanted {
            return Some(value);
        }
        rest = rest.get(length.next_multiple_of(4)..)?;
    }
}

/// The interface's index and the address, unless it is good only on its link or only for a while.
fn address(body: &[u8]) -> Option<(u32, String)> {
    let [_, prefix, flags, scope] = *body.first_chunk()?;
    // On a point-to-point link the second is the peer's.
    let bytes =
        attribute(body, ADDRESS_HEAD, IFA_LOCAL).or_else(|| attribute(body, ADDRESS_HEAD, IFA_ADDRESS))?;
    let address = <[u8; 4]>::try_from(bytes)
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()?;
    let is_passing = address.is_ipv6() && flags & IFA_F_TEMPORARY != 0;
    (scope < RT_SCOPE_LINK && !is_passing).then_some((u32_at(body, 4)?, format!("{address}/{prefix}")))
}

/// Virtual ones count only with an address, or each container that starts would change the facts.
fn interface(body: &[u8], addresses: &mut BTreeMap<u32, Vec<String>>) -> Option<Interface> {
    let get = |wanted| attribute(body, LINK_HEAD, wanted);
    let addresses = addresses.remove(&u32_at(body, 4)?).unwrap_or_default();
    let is_virtual = get(IFLA_LINKINFO).is_some() || u32_at(body, 8)? & IFF_LOOPBACK != 0;
    let name = String::from_utf8_lossy(get(IFLA_IFNAME)?).trim_end_matches('\0').into();
    let mac = get(IFLA_ADDRESS)
        .map(|mac| mac.iter().map(|byte| hex::encode([*byte])).collect::<Vec<_>>().join(":"));
    let mtu = get(IFLA_MTU).and_then(|mtu| u32_at(mtu, 0));
    (!is_virtual || !addresses.is_empty()).then_some(Interface { name, mac, mtu, addresses })
}

pub fn all() -> io::Result<Vec<Interface>> {
    let mut addresses = BTreeMap::<_, Vec<_>>::new();
    for (index, address) in dump(RTM_GETADDR, ADDRESS_HEAD)?.iter().filter_map(|body| address(body)) {
        addresses.entry(index).or_default().push(address);
    }
    Ok(dump(RTM_GETLINK, LINK_HEAD)?.iter().filter_map(|body| interface(body, &mut addresses)).collect())
}
