//! What a system call means for files and sockets, whichever of its many forms was used.

use std::net::SocketAddr;
use std::path::PathBuf;

use nix::libc::{self, c_int};

pub enum Call {
    /// This form of the call touches nothing that we follow.
    Harmless,
    /// `stat`, `access`, `readlink`, `chdir` and the like.
    Look(CallPath),
    Open(CallPath, OpenFlags),
    Execute(CallPath),
    List(CallPath),
    /// Makes a folder, a link or a FIFO, and fails if the name is taken.
    Create(CallPath),
    Remove(CallPath),
    Rename {
        from: CallPath,
        to: CallPath,
        is_exchange: bool,
    },
    HardLink {
        from: CallPath,
        to: CallPath,
    },
    Truncate {
        path: CallPath,
        length: u64,
    },
    /// Sets the mode, the owner or an extended attribute.
    SetAttributes(CallPath),
    SetTimes(CallPath),
    Bind(SocketId, SocketAddress),
    Listen(SocketId),
    Connect(SocketId, SocketAddress),
    Send(SocketId, Vec<SocketAddress>),
    /// Asks how a connection attempt has ended. The call leaves an `int` at `answer_address`.
    GetSocketError {
        socket: SocketId,
        answer_address: u64,
    },
    /// Uses ptrace, or starts a process that is meant to.
    Trace,
    /// If it succeeds, we can no longer tell which files are used.
    Unknown(String),
    /// We may not read the arguments of the call with this name, as in a process that guards its memory.
    Unreadable(&'static str),
    /// A call of another ABI, such as a 32-bit program makes.
    Foreign,
}

pub struct CallPath {
    /// Absolute, but with any links and `..` still in it.
    pub path: PathBuf,
    /// Whether a link in the last place is followed.
    pub follows_link: bool,
}

/// The same for every descriptor of one socket, in any process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SocketId(pub(super) u64);

pub enum SocketAddress {
    /// None at all, or the kernel's own.
    Nobody,
    Path(CallPath),
    /// A Unix socket that is no file.
    Abstract(Vec<u8>),
    Internet(SocketAddr),
    OtherFamily(u16),
}

#[derive(Clone, Copy)]
pub struct OpenFlags(pub(super) c_int);

impl OpenFlags {
    fn has(self, flags: c_int) -> bool {
        self.0 & flags == flags
    }

    pub(super) fn follows_link(self) -> bool {
        !self.has(libc::O_NOFOLLOW) && !self.must_create()
    }

    /// Whether it gives no file's content. `O_TMPFILE` includes `O_DIRECTORY`, and makes a file that has no name.
    pub fn only_looks(self) -> bool {
        self.has(libc::O_PATH) || self.has(libc::O_DIRECTORY)
    }

    pub fn may_create(self) -> bool {
        self.has(libc::O_CREAT)
    }

    pub fn must_create(self) -> bool {
        self.has(libc::O_CREAT | libc::O_EXCL)
    }

    pub fn truncates(self) -> bool {
        self.has(libc::O_TRUNC)
    }

    pub fn only_appends(self) -> bool {
        self.has(libc::O_APPEND) && !self.reads() && !self.truncates()
    }

    pub fn reads(self) -> bool {
        self.0 & 3 != libc::O_WRONLY
    }

    pub fn writes(self) -> bool {
        self.0 & 3 != libc::O_RDONLY
    }

    /// bash opens `/dev/tty` in this way whenever it starts, and does not mind a failure.
    pub fn is_terminal_probe(self) -> bool {
        self.0 == libc::O_RDWR | libc::O_NONBLOCK
    }
}
