//! Follows the file and socket calls of a process tree, with ptrace and a seccomp filter.
//!
//! It compiles for any processor, but knows only the calls of x86-64.

mod call;
mod call_table;
mod filter;
mod kernel_paths;
mod rights;
mod sockets;
mod start;
mod stops;
mod tracee;

pub use call::{Call, CallPath, OpenFlags, SocketAddress, SocketId};
pub use filter::{install_filter, is_filtered};
pub use kernel_paths::{is_kernel_path, read_link_as};
pub use rights::{gains_rights, may_gain_rights};
pub use sockets::sockets_at_port;
pub use start::{allow_tracer, check_traceable, detach, empty_stdin, execute, fork_sibling};
pub use stops::{Stop, wait_for_stop};
pub use tracee::Tracee;

pub const IS_SUPPORTED: bool = cfg!(all(target_arch = "x86_64", target_pointer_width = "64"));
