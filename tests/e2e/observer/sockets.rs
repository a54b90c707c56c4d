//! Tests which sockets and FIFOs count as reaching a process outside the tree.

use std::fs::File;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use nix::libc::{AF_UNIX, ECONNREFUSED, SOCK_STREAM, SYS_bind, SYS_connect, SYS_listen, SYS_socket};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, SockaddrIn, bind, getsockname, socket};
use serde_json::{Value, json};

use super::fixture::{Folder, check};

const CONNECTIONS: [&str; 2] = ["tcp", "tcp-nonblocking"];
const DATAGRAMS: [&str; 4] = ["udp", "sendto", "sendmsg", "sendmmsg"];

#[track_caller]
fn check_outside(folder: &Folder, script: &str, address: &str) {
    let observed = folder.observe(script);
    assert_eq!(observed.output.code(), 0, "{script}");
    let expected = json!({ "OutsideProcess": { "address": address } });
    assert_eq!(observed.end["opaque"], expected, "{script}");
}

/// The address and its length, for `call`.
fn unix_address(name: &str) -> String {
    let bytes: String = name.bytes().map(|byte| format!("{byte:02x}")).collect();
    format!("hex:0100{bytes} {}", name.len() + 2)
}

fn connect_to(name: &str) -> String {
    format!(
        "{SYS_socket} {AF_UNIX} {SOCK_STREAM} then {SYS_connect} %0 {}",
        unix_address(name)
    )
}

#[test]
fn a_server_outside_the_tree_makes_a_run_opaque() {
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    for (ways, address) in [(&CONNECTIONS[..], tcp.local_addr()), (&DATAGRAMS, udp.local_addr())] {
        let address = address.unwrap();
        for way in ways {
            let script = format!("call reach {way} 0 && call reach {way} {}", address.port());
            check_outside(&Folder::new(""), &script, &address.to_string());
        }
    }
}

#[test]
fn a_server_of_the_tree_does_not() {
    for way in CONNECTIONS.into_iter().chain(DATAGRAMS) {
        check(&format!("call reach {way} 0"), "");
    }
}

#[test]
fn a_refused_connection_does_not() {
    // Bound, so that nobody else gets the port, but not listening.
    let reserved = socket(AddressFamily::Inet, SockType::Stream, SockFlag::SOCK_CLOEXEC, None).unwrap();
    bind(reserved.as_raw_fd(), &SockaddrIn::new(127, 0, 0, 1, 0)).unwrap();
    let port = getsockname::<SockaddrIn>(reserved.as_raw_fd()).unwrap().port();
    for way in CONNECTIONS {
        check(&format!("call reach {way} {port}; [ $? = {ECONNREFUSED} ]"), "");
    }
    check(&format!("! call {}", connect_to("none")), "none absent looked_at");
}

#[test]
fn a_unix_socket_is_outside_unless_the_tree_has_bound_it() {
    let folder = Folder::new("");
    let path = folder.path.join("dir/socket");
    let _listener = UnixListener::bind(&path).unwrap();
    let script = format!("call {}", connect_to("dirlink/socket"));
    check_outside(&folder, &script, path.to_str().unwrap());

    let name = folder.path.to_str().unwrap();
    let _listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    let script = format!("call {}", connect_to(&format!("\0{name}")));
    check_outside(&folder, &script, "an abstract Unix socket");

    for (name, summary) in [("socket", "socket absent changed"), (&format!("\0{name}-own"), "")] {
        let address = unix_address(name);
        let socket = format!("{SYS_socket} {AF_UNIX} {SOCK_STREAM}");
        let server = format!("{socket} then {SYS_bind} %0 {address} then {SYS_listen} %0 1");
        check(
            &format!("call {server} then {socket} then {SYS_connect} %3 {address}"),
            summary,
        );
    }
}

#[test]
fn a_fifo_is_outside_unless_the_tree_has_made_it() {
    let folder = Folder::new("mkfifo fifo");
    let path = folder.path.join("fifo");
    let _both_ends = File::options().read(true).write(true).open(&path).unwrap();
    check_outside(&folder, "echo a >fifo", path.to_str().unwrap());
    assert_eq!(folder.observe("[ -p fifo ]").end["opaque"], Value::Null);
    check("mkfifo own; echo a >own & cat own", "own absent changed");
}
