//! The system calls of x86-64 at which a tracee stops, and what each means. The filter is made from this table.

use std::io;

use nix::libc::{self, c_int};

use super::call::{Call, CallPath, OpenFlags};
use super::tracee::Tracee;

/// `AUDIT_ARCH_X86_64`.
pub const ARCHITECTURE: u32 = 0xC000_003E;

/// Later calls are newer than this table, or belong to the x32 ABI.
pub const LAST_KNOWN_NUMBER: u32 = 469;

/// Through io_uring, a process would use files without any call.
pub const IO_URING_NUMBERS: [u32; 3] = [425, 426, 427];

/// `sched_get_priority_max`, which has no effect.
pub const PROBE_NUMBER: u32 = 146;

pub struct Row {
    pub number: u32,
    pub name: &'static str,
    pub stops: Stops,
    meaning: Meaning,
}

type Meaning = fn(&Arguments) -> io::Result<Call>;

/// A filter sees a call's arguments, but not the memory that they point to.
#[derive(Clone, Copy)]
pub enum Stops {
    Always,
    IfAnyBit {
        argument: u32,
        bits: c_int,
    },
    IfEqual {
        argument: u32,
        value: c_int,
    },
    IfNotNull {
        argument: u32,
    },
    /// Unless it has a descriptor and `AT_EMPTY_PATH`, which is how C libraries spell `fstat`.
    UnlessFstat {
        flags_argument: u32,
    },
}

const fn row(number: u32, name: &'static str, meaning: Meaning) -> Row {
    Row {
        number,
        name,
        stops: Stops::Always,
        meaning,
    }
}

const fn unknown(number: u32, name: &'static str) -> Row {
    row(number, name, |call| Ok(Call::Unknown(call.name.to_owned())))
}

impl Row {
    const fn when(self, stops: Stops) -> Self {
        Self { stops, ..self }
    }
}

/// The most frequent come first, because [`interpret`] goes through them in order.
#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    row(332, "statx", |call| call.path_at(0).map(call.flags(2)).map(Call::Look))
        .when(Stops::UnlessFstat { flags_argument: 2 }),
    row(262, "newfstatat", |call| call.path_at(0).map(call.flags(3)).map(Call::Look))
        .when(Stops::UnlessFstat { flags_argument: 3 }),
    row(257, "openat", |call| Ok(open(call.path_at(0)?, call.int(2)))),
    row(217, "getdents64", |call| call.descriptor(0).map(Call::List)),
    row(78, "getdents", |call| call.descriptor(0).map(Call::List)),
    row(2, "open", |call| Ok(open(call.path(0)?, call.int(1)))),
    row(85, "creat", |call| Ok(open(call.path(0)?, libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC))),
    row(437, "openat2", open_with_struct),
    row(59, "execve", |call| call.path(0).map(Call::Execute)),
    row(322, "execveat", |call| call.path_at(0).map(call.flags(4)).map(Call::Execute)),

    row(4, "stat", |call| call.path(0).map(Call::Look)),
    row(6, "lstat", |call| call.path(0).map(unfollowed).map(Call::Look)),
    row(21, "access", |call| call.path(0).map(Call::Look)),
    row(269, "faccessat", |call| call.path_at(0).map(Call::Look)),
    row(439, "faccessat2", |call| call.path_at(0).map(call.flags(3)).map(Call::Look)),
    row(89, "readlink", |call| call.path(0).map(unfollowed).map(Call::Look)),
    row(267, "readlinkat", |call| call.path_at(0).map(unfollowed).map(Call::Look)),
    row(80, "chdir", |call| call.path(0).map(Call::Look)),
    row(137, "statfs", |call| call.path(0).map(Call::Look)),
    row(191, "getxattr", |call| call.path(0).map(Call::Look)),
    row(192, "lgetxattr", |call| call.path(0).map(unfollowed).map(Call::Look)),
    row(194, "listxattr", |call| call.path(0).map(Call::Look)),
    row(195, "llistxattr", |call| call.path(0).map(unfollowed).map(Call::Look)),
    row(464, "getxattrat", |call| call.path_at(0).map(call.flags(2)).map(Call::Look)),
    row(465, "listxattrat", |call| call.path_at(0).map(call.flags(2)).map(Call::Look)),
    row(468, "file_getattr", |call| call.path_at(0).map(call.flags(4)).map(Call::Look)),
    row(254, "inotify_add_watch", |call| call.path(1).map(Call::Look)),
    row(303, "name_to_handle_at", |call| call.path_at(0).map(Call::Look)),

    row(83, "mkdir", |call| call.path(0).map(Call::Create)),
    row(258, "mkdirat", |call| call.path_at(0).map(Call::Create)),
    row(133, "mknod", |call| call.path(0).map(Call::Create)),
    row(259, "mknodat", |call| call.path_at(0).map(Call::Create)),
    row(88, "symlink", |call| call.path(1).map(Call::Create)),
    row(266, "symlinkat", |call| call.path_at(1).map(Call::Create)),
    row(84, "rmdir", |call| call.path(0).map(unfollowed).map(Call::Remove)),
    row(87, "unlink", |call| call.path(0).map(unfollowed).map(Call::Remove)),
    row(263, "unlinkat", |call| call.path_at(0).map(unfollowed).map(Call::Remove)),
    row(82, "rename", |call| Ok(rename(call.path(0)?, call.path(1)?, 0))),
    row(264, "renameat", |call| Ok(rename(call.path_at(0)?, call.path_at(2)?, 0))),
    row(316, "renameat2", |call| Ok(rename(call.path_at(0)?, call.path_at(2)?, call.int(4)))),
    row(86, "link", |call| Ok(hard_link(call.path(0)?, call.path(1)?, 0))),
    row(265, "linkat", |call| Ok(hard_link(call.path_at(0)?, call.path_at(2)?, call.int(4)))),
    row(76, "truncate", |call| Ok(Call::Truncate { path: call.path(0)?, length: call.values[1] })),
    row(77, "ftruncate", |call| Ok(Call::Truncate { path: call.descriptor(0)?, length: call.values[1] })),

    row(90, "chmod", |call| call.path(0).map(Call::SetAttributes)),
    row(91, "fchmod", |call| call.descriptor(0).map(Call::SetAttributes)),
    row(268, "fchmodat", |call| call.path_at(0).map(Call::SetAttributes)),
    row(452, "fchmodat2", |call| call.path_at(0).map(call.flags(3)).map(Call::SetAttributes)),
    row(92, "chown", |call| call.path(0).map(Call::SetAttributes)),
    row(93, "fchown", |call| call.descriptor(0).map(Call::SetAttributes)),
    row(94, "lchown", |call| call.path(0).map(unfollowed).map(Call::SetAttributes)),
    row(260, "fchownat", |call| call.path_at(0).map(call.flags(4)).map(Call::SetAttributes)),
    row(132, "utime", |call| call.path(0).map(Call::SetTimes)),
    row(235, "utimes", |call| call.path(0).map(Call::SetTimes)),
    row(261, "futimesat", |call| call.path_at(0).map(Call::SetTimes)),
    row(280, "utimensat", |call| call.path_at(0).map(call.flags(3)).map(Call::SetTimes)),
    row(188, "setxattr", |call| call.path(0).map(Call::SetAttributes)),
    row(189, "lsetxattr", |call| call.path(0).map(unfollowed).map(Call::SetAttributes)),
    row(190, "fsetxattr", |call| call.descriptor(0).map(Call::SetAttributes)),
    row(463, "setxattrat", |call| call.path_at(0).map(call.flags(2)).map(Call::SetAttributes)),
    row(197, "removexattr", |call| call.path(0).map(Call::SetAttributes)),
    row(198, "lremovexattr", |call| call.path(0).map(unfollowed).map(Call::SetAttributes)),
    row(199, "fremovexattr", |call| call.descriptor(0).map(Call::SetAttributes)),
    row(466, "removexattrat", |call| call.path_at(0).map(call.flags(2)).map(Call::SetAttributes)),
    row(469, "file_setattr", |call| call.path_at(0).map(call.flags(4)).map(Call::SetAttributes)),

    row(49, "bind", |call| Ok(Call::Bind(call.socket()?, call.address(1)?))),
    row(50, "listen", |call| call.socket().map(Call::Listen)),
    row(42, "connect", |call| Ok(Call::Connect(call.socket()?, call.address(1)?))),
    row(44, "sendto", |call| Ok(Call::Send(call.socket()?, vec![call.address(4)?])))
        .when(Stops::IfNotNull { argument: 4 }),
    row(46, "sendmsg", |call| send_messages(call, 1)),
    row(307, "sendmmsg", |call| send_messages(call, call.int(2))),
    row(55, "getsockopt", get_socket_option).when(Stops::IfEqual { argument: 2, value: libc::SO_ERROR }),

    row(101, "ptrace", |_| Ok(Call::Trace)),
    // LeakSanitizer starts its tracer so. Such a process has our filter and no tracer, so its calls fail.
    row(56, "clone", |_| Ok(Call::Trace)).when(Stops::IfAnyBit { argument: 0, bits: libc::CLONE_UNTRACED }),

    unknown(272, "unshare").when(Stops::IfAnyBit { argument: 0, bits: libc::CLONE_NEWNS }),
    unknown(308, "setns"),
    unknown(161, "chroot"),
    unknown(155, "pivot_root"),
    unknown(165, "mount"),
    unknown(166, "umount2"),
    unknown(428, "open_tree"),
    unknown(467, "open_tree_attr"),
    unknown(429, "move_mount"),
    unknown(430, "fsopen"),
    unknown(433, "fspick"),
    unknown(442, "mount_setattr"),
    unknown(304, "open_by_handle_at"),
    unknown(438, "pidfd_getfd"),
    unknown(301, "fanotify_mark"),
    unknown(134, "uselib"),
    unknown(163, "acct"),
    unknown(167, "swapon"),
    unknown(168, "swapoff"),
    unknown(179, "quotactl"),
];

/// The error names a call whose arguments we may not read.
pub fn interpret(tracee: Tracee, number: u64, values: [u64; 6]) -> Result<Call, &'static str> {
    // The kernel ignores the upper half.
    let number = number as u32;
    let Some(row) = ROWS.iter().find(|row| row.number == number) else {
        return Ok(Call::Unknown(format!("system call {number}")));
    };
    let name = row.name;
    match (row.meaning)(&Arguments { tracee, name, values }) {
        Ok(call) => Ok(call),
        // A bad address or descriptor fails the call too, and a tracee that was killed does not make it.
        Err(error) if matches!(error.raw_os_error(), Some(libc::EFAULT | libc::ENOENT | libc::ESRCH)) => {
            Ok(Call::Harmless)
        }
        Err(_) if tracee.is_exiting() => Ok(Call::Harmless),
        Err(_) => Err(name),
    }
}

/// Its methods take the index of an argument.
struct Arguments {
    tracee: Tracee,
    name: &'static str,
    values: [u64; 6],
}

impl Arguments {
    fn int(&self, index: usize) -> c_int {
        self.values[index] as c_int
    }

    fn path(&self, index: usize) -> io::Result<CallPath> {
        self.tracee.read_path(libc::AT_FDCWD, self.values[index])
    }

    /// A folder's descriptor, and the path in the argument after it.
    fn path_at(&self, index: usize) -> io::Result<CallPath> {
        self.tracee.read_path(self.int(index), self.values[index + 1])
    }

    fn descriptor(&self, index: usize) -> io::Result<CallPath> {
        self.tracee.read_path(self.int(index), 0)
    }

    /// Applies `AT_SYMLINK_NOFOLLOW` to a path.
    fn flags(&self, index: usize) -> fn(CallPath) -> CallPath {
        if self.int(index) & libc::AT_SYMLINK_NOFOLLOW == 0 {
            std::convert::identity
        } else {
            unfollowed
        }
    }

    fn socket(&self) -> io::Result<super::SocketId> {
        self.tracee.socket(self.int(0))
    }

    /// With its length in the argument after it.
    fn address(&self, index: usize) -> io::Result<super::SocketAddress> {
        self.tracee.read_socket_address(self.values[index], self.int(index + 1))
    }
}

fn unfollowed(mut path: CallPath) -> CallPath {
    path.follows_link = false;
    path
}

fn open(mut path: CallPath, flags: c_int) -> Call {
    let flags = OpenFlags(flags);
    path.follows_link = flags.follows_link();
    Call::Open(path, flags)
}

/// `struct open_how` has the flags, the mode, and rules for resolving the path, in 8 bytes each.
fn open_with_struct(call: &Arguments) -> io::Result<Call> {
    const RESOLVE_IN_ROOT: u64 = 0x10;
    let flags = call.tracee.read_bytes(call.values[2])?;
    let rules = call.tracee.read_bytes(call.values[2].wrapping_add(16))?;
    if u64::from_ne_bytes(rules) & RESOLVE_IN_ROOT != 0 {
        return Ok(Call::Unknown(call.name.to_owned()));
    }
    Ok(open(call.path_at(0)?, u64::from_ne_bytes(flags) as c_int))
}

fn rename(from: CallPath, to: CallPath, flags: c_int) -> Call {
    Call::Rename {
        from: unfollowed(from),
        to: unfollowed(to),
        is_exchange: flags & libc::RENAME_EXCHANGE as c_int != 0,
    }
}

fn hard_link(mut from: CallPath, to: CallPath, flags: c_int) -> Call {
    from.follows_link = flags & libc::AT_SYMLINK_FOLLOW != 0;
    Call::HardLink {
        from,
        to: unfollowed(to),
    }
}

/// Each header starts with a pointer to the address, and that address's length.
fn send_messages(call: &Arguments, count: c_int) -> io::Result<Call> {
    const HEADER_BYTES: u64 = 64;
    let mut addresses = Vec::new();
    for index in 0..count.cast_unsigned().min(libc::UIO_MAXIOV as u32) {
        let header = call.values[1].wrapping_add(u64::from(index) * HEADER_BYTES);
        let pointer = u64::from_ne_bytes(call.tracee.read_bytes(header)?);
        if pointer != 0 {
            let length = c_int::from_ne_bytes(call.tracee.read_bytes(header.wrapping_add(8))?);
            addresses.push(call.tracee.read_socket_address(pointer, length)?);
        }
    }
    if addresses.is_empty() {
        return Ok(Call::Harmless);
    }
    Ok(Call::Send(call.socket()?, addresses))
}

fn get_socket_option(call: &Arguments) -> io::Result<Call> {
    if call.int(1) != libc::SOL_SOCKET {
        return Ok(Call::Harmless);
    }
    Ok(Call::GetSocketError {
        socket: call.socket()?,
        answer_address: call.values[3],
    })
}
