//! Tells whether a socket address leads to a process of the tree, or to one outside it.

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::path::Path;

use nix::errno::Errno;

use super::path_table::ResolvedPath;
use crate::platform::tracing::{SocketId, Tracee, sockets_at_port};

/// Where the C library asks for users and groups. `/var/run` is a link to `/run` on most systems.
const USER_DATABASES: [&str; 5] = [
    "/run/nscd",
    "/var/run/nscd",
    "/var/lib/sss/pipes",
    "/run/systemd/userdb",
    "/run/nslcd",
];

#[derive(Default)]
pub struct Network {
    own_sockets: HashSet<SocketId>,
    own_abstract_names: HashSet<Vec<u8>>,
    /// Ports on this machine at which the tree was found to receive. The kernel's tables are slow to read.
    own_ports: HashSet<u16>,
    has_bound: bool,
    /// The outside addresses of connection attempts that have neither succeeded nor failed, as far as we know.
    attempts: BTreeMap<SocketId, String>,
}

impl Network {
    pub fn note_bound(&mut self, socket: SocketId) {
        self.has_bound = true;
        self.own_sockets.insert(socket);
    }

    /// A socket that sends is given a port, at which it may get an answer.
    pub fn note_sender(&mut self, socket: SocketId) {
        self.own_sockets.insert(socket);
    }

    pub fn note_abstract_name(&mut self, name: Vec<u8>) {
        self.own_abstract_names.insert(name);
    }

    pub fn is_own_abstract_name(&self, name: &[u8]) -> bool {
        self.own_abstract_names.contains(name)
    }

    pub fn is_outside(&mut self, tracee: Tracee, address: SocketAddr) -> bool {
        // Nobody receives there. `getaddrinfo` connects to it to learn a route.
        if address.port() == 0 {
            return false;
        }
        let is_this_machine = address.ip().is_loopback() || address.ip().is_unspecified();
        if !is_this_machine || !self.has_bound {
            return true;
        }
        if self.own_ports.contains(&address.port()) {
            return false;
        }

        let receivers = sockets_at_port(tracee, address.port());
        if receivers.is_empty() || !receivers.iter().all(|socket| self.own_sockets.contains(socket)) {
            return true;
        }
        self.own_ports.insert(address.port());
        false
    }

    /// Takes the result of a `connect` to the outside, and gives the address back if it was reached.
    pub fn end_connect(&mut self, socket: SocketId, address: String, result: Result<(), Errno>) -> Option<String> {
        self.attempts.remove(&socket);
        match result {
            Ok(()) | Err(Errno::EISCONN) => return Some(address),
            Err(Errno::EINPROGRESS | Errno::EALREADY | Errno::EINTR) => {
                self.attempts.insert(socket, address);
            }
            Err(_) => {}
        }
        None
    }

    pub fn is_connecting(&self, socket: SocketId) -> bool {
        self.attempts.contains_key(&socket)
    }

    pub fn note_connect_failed(&mut self, socket: SocketId) {
        self.attempts.remove(&socket);
    }

    /// An attempt counts as a success unless the run has seen it fail.
    pub fn first_unfailed_attempt(&self) -> Option<String> {
        self.attempts.values().next().cloned()
    }
}

pub fn is_user_database(socket: &ResolvedPath) -> bool {
    let is_in = |folder| socket.path.starts_with(Path::new(folder));
    USER_DATABASES.into_iter().any(is_in)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_sockets_of_user_databases_are_exempt() {
        let is_exempt = |path: &str| is_user_database(&ResolvedPath::at(path.into()));
        assert!(is_exempt("/run/nscd/socket"));
        assert!(is_exempt("/run/systemd/userdb/io.systemd.DynamicUser"));
        assert!(!is_exempt("/run/nscd-proxy.sock"));
        assert!(!is_exempt("/run/docker.sock"));
    }
}
