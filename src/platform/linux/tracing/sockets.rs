//! Reads socket addresses from a tracee, and finds the sockets that receive at a port.

use std::io;
use std::net::{IpAddr, SocketAddr};

use nix::libc::{self, c_int};

use super::super::process_table::read_proc_file;
use super::call::{SocketAddress, SocketId};
use super::tracee::Tracee;

/// In the tables of `/proc/net`.
const TCP_LISTEN: &str = "0A";

impl Tracee {
    pub(super) fn read_socket_address(self, pointer: u64, length: c_int) -> io::Result<SocketAddress> {
        let mut storage = [0; size_of::<libc::sockaddr_storage>()];
        let length = usize::try_from(length).unwrap_or_default().min(storage.len());
        self.read_memory(pointer, &mut storage[..length])?;

        let family = u16::from_ne_bytes([storage[0], storage[1]]);
        let port = u16::from_be_bytes([storage[2], storage[3]]);
        let internet = |host: IpAddr| SocketAddress::Internet(SocketAddr::new(host.to_canonical(), port));
        Ok(match c_int::from(family) {
            libc::AF_UNSPEC | libc::AF_NETLINK | libc::AF_ALG => SocketAddress::Nobody,
            libc::AF_INET => internet(IpAddr::from(bytes_at::<4>(&storage, 4))),
            libc::AF_INET6 => internet(IpAddr::from(bytes_at::<16>(&storage, 8))),
            libc::AF_UNIX => match storage.get(2..length).unwrap_or_default() {
                [] => SocketAddress::Nobody,
                [0, name @ ..] => SocketAddress::Abstract(name.to_vec()),
                path => SocketAddress::Path(self.path(path.split(|&byte| byte == 0).next().unwrap_or(path))?),
            },
            _ => SocketAddress::OtherFamily(family),
        })
    }
}

fn bytes_at<const COUNT: usize>(bytes: &[u8], start: usize) -> [u8; COUNT] {
    std::array::from_fn(|index| bytes[start + index])
}

/// The TCP sockets that listen at that port in the tracee's network, and the UDP sockets that are bound to it.
pub fn sockets_at_port(tracee: Tracee, port: u16) -> Vec<SocketId> {
    let suffix = format!(":{port:04X}");
    let mut sockets = Vec::new();
    for table in ["net/tcp", "net/tcp6", "net/udp", "net/udp6"] {
        for line in read_proc_file(&tracee.file(table)).unwrap_or_default().lines() {
            let fields: Vec<_> = line.split_ascii_whitespace().collect();
            if let [_, local_address, _, state, _, _, _, _, _, inode, ..] = fields[..]
                && local_address.ends_with(&suffix)
                && (state == TCP_LISTEN || table.contains("udp"))
                && let Ok(inode) = inode.parse()
            {
                sockets.push(SocketId(inode));
            }
        }
    }
    sockets
}
