//! Who is at the other end of a connection on loopback, which every user of a machine can reach.

use std::net::SocketAddr;

/// Whether the connection from `peer` to our `port` on 127.0.0.1 is known to be another user's, root aside.
/// Only Linux tells, and only while that end is open.
pub fn is_from_stranger(peer: SocketAddr, port: u16) -> bool {
    let us = rustix::process::geteuid().as_raw();
    owner(peer, port).is_some_and(|owner| ![us, 0].contains(&owner))
}

/// Asks as sock_diag(7) describes. `/proc/net/tcp` tells the same, but takes milliseconds to read.
#[cfg(target_os = "linux")]
fn owner(peer: SocketAddr, port: u16) -> Option<u32> {
    use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const NLM_F_REQUEST: u16 = 1;
    const IPV4_TCP: [u8; 4] = [2, 6, 0, 0];
    const REQUEST_LENGTH: u32 = 72;
    const UID_AT: usize = 80;

    let SocketAddr::V4(peer) = peer else { return None };
    let request: [&[u8]; _] = [
        // `nlmsghdr`, with no sequence number or sender.
        &REQUEST_LENGTH.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &[0; 8],
        // `inet_diag_req_v2`, for any state.
        &IPV4_TCP,
        &[0xff; 4],
        // Its `inet_diag_sockid`, with room for IPv6 addresses, on any interface and with no cookie.
        &peer.port().to_be_bytes(),
        &port.to_be_bytes(),
        &peer.ip().octets(),
        &[0; 12],
        &std::net::Ipv4Addr::LOCALHOST.octets(),
        &[0; 12 + 4],
        &[0xff; 8],
    ];
    let protocol = Some(netlink::SOCK_DIAG);
    let kernel =
        rustix::net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)
            .ok()?;
    rustix::net::send(&kernel, &request.concat(), SendFlags::empty()).ok()?;
    // The kernel has answered by the time that sending returns.
    let mut reply = [0; 512];
    let (length, _) = rustix::net::recv(&kernel, &mut reply, RecvFlags::DONTWAIT).ok()?;
    let uid = reply[..length].get(UID_AT..)?.first_chunk()?;
    (reply[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes()).then(|| u32::from_ne_bytes(*uid))
}

#[cfg(not(target_os = "linux"))]
fn owner(_: SocketAddr, _: u16) -> Option<u32> {
    None
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn finds_the_owner_of_a_connection_and_of_nothing_else() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let client = TcpStream::connect(address).unwrap();
        let peer = client.local_addr().unwrap();

        assert_eq!(owner(peer, address.port()), Some(rustix::process::geteuid().as_raw()));
        assert_eq!(owner(peer, address.port() - 1), None);
    }
}
