//! Attaches to a process, waits for its tree's stops, and resumes it. See ptrace(2).

use std::io;

use nix::errno::Errno;
use nix::libc::{self, c_int, c_long};

use super::call::Call;
use super::call_table::{ARCHITECTURE, interpret};
use super::tracee::Tracee;

// From <linux/ptrace.h>. The libc crate gives them another type for each C library.
const PTRACE_CONT: c_long = 7;
const PTRACE_SYSCALL: c_long = 24;
const PTRACE_GETEVENTMSG: c_long = 0x4201;
const PTRACE_SEIZE: c_long = 0x4206;
const PTRACE_LISTEN: c_long = 0x4208;
const PTRACE_GET_SYSCALL_INFO: c_long = 0x420e;
const PTRACE_EVENT_STOP: c_int = 128;

/// The signal of a stop at a call's end, given `PTRACE_O_TRACESYSGOOD`.
const CALL_END_SIGNAL: c_int = libc::SIGTRAP | 0x80;

#[derive(Clone, Copy)]
pub enum Stop {
    /// The filter has stopped it before a call.
    CallStart,
    /// Only after [`Tracee::resume_until_call_end`].
    CallEnd,
    /// It has started this process or thread, which is traced too.
    Forked(Tracee),
    /// It runs a new program. A thread that does so takes over the id of its process.
    Executed {
        former: Tracee,
    },
    /// This signal is about to be delivered.
    Signal(c_int),
    /// A signal such as SIGSTOP has stopped its process.
    Suspended,
    /// It is new, or SIGCONT has ended its suspension.
    Ready,
    Gone,
}

/// `struct ptrace_syscall_info`.
#[derive(Default)]
#[repr(C)]
struct CallInfo {
    _kind: u32,
    architecture: u32,
    _instruction_and_stack: [u64; 2],
    number_or_result: u64,
    arguments: [u64; 6],
}

/// `None` once no tracee is left. nix's `waitpid` fails on real-time signals.
pub fn wait_for_stop() -> Option<(Tracee, Stop)> {
    let mut status = 0;
    let tracee = loop {
        // SAFETY: The call writes one `int`, and `status` is one.
        match Errno::result(unsafe { libc::waitpid(-1, &raw mut status, libc::__WALL) }) {
            Ok(id) => break Tracee(id),
            Err(Errno::EINTR) => {}
            Err(_) => return None,
        }
    };
    if !libc::WIFSTOPPED(status) {
        return Some((tracee, Stop::Gone));
    }

    let signal = libc::WSTOPSIG(status);
    let stop = match status >> 16 {
        0 if signal == CALL_END_SIGNAL => Stop::CallEnd,
        0 => Stop::Signal(signal),
        libc::PTRACE_EVENT_SECCOMP => Stop::CallStart,
        libc::PTRACE_EVENT_EXEC => Stop::Executed {
            former: tracee.other_of_event(),
        },
        PTRACE_EVENT_STOP if signal == libc::SIGTRAP => Stop::Ready,
        PTRACE_EVENT_STOP => Stop::Suspended,
        _ => Stop::Forked(tracee.other_of_event()),
    };
    Some((tracee, stop))
}

impl Tracee {
    /// Traces the process and all that it starts. If we die they are killed, since their calls would fail.
    pub fn seize(pid: u32) -> io::Result<()> {
        let options = libc::PTRACE_O_TRACESECCOMP
            | libc::PTRACE_O_TRACESYSGOOD
            | libc::PTRACE_O_TRACEFORK
            | libc::PTRACE_O_TRACEVFORK
            | libc::PTRACE_O_TRACECLONE
            | libc::PTRACE_O_TRACEEXEC
            | libc::PTRACE_O_EXITKILL;
        Ok(Self(pid as i32).request(PTRACE_SEIZE, options)?)
    }

    /// Lets it go on from `stop` as it would have without us.
    pub fn resume(self, stop: Stop) {
        // It fails only for a tracee that was killed, which the next wait tells.
        let _ = match stop {
            Stop::Gone => return,
            Stop::Signal(signal) => self.request(PTRACE_CONT, signal),
            Stop::Suspended => self.request(PTRACE_LISTEN, 0),
            _ => self.request(PTRACE_CONT, 0),
        };
    }

    pub fn resume_until_call_end(self) {
        let _ = self.request(PTRACE_SYSCALL, 0);
    }

    /// At [`Stop::CallStart`]. The error names what we may not read.
    pub fn call(self) -> Result<Call, &'static str> {
        match self.call_info() {
            Ok(info) if info.architecture == ARCHITECTURE => interpret(self, info.number_or_result, info.arguments),
            Ok(_) => Ok(Call::Foreign),
            Err(Errno::ESRCH) => Ok(Call::Harmless),
            Err(_) => Err("system calls"),
        }
    }

    /// At [`Stop::CallEnd`]. `None` if it was killed meanwhile.
    pub fn call_result(self) -> Option<Result<(), Errno>> {
        match self.call_info().ok()?.number_or_result.cast_signed() {
            // The kernel's own codes for a call that a signal has interrupted.
            -516..=-512 => Some(Err(Errno::EINTR)),
            error @ -4095..0 => Some(Err(Errno::from_raw(-error as i32))),
            _ => Some(Ok(())),
        }
    }

    fn call_info(self) -> Result<CallInfo, Errno> {
        let mut info = CallInfo::default();
        let size = size_of::<CallInfo>();
        // SAFETY: The kernel writes at most `size` bytes to `info`, for which any bytes are valid.
        Errno::result(unsafe {
            libc::syscall(
                libc::SYS_ptrace,
                PTRACE_GET_SYSCALL_INFO,
                self.id(),
                size,
                &raw mut info,
            )
        })?;
        Ok(info)
    }

    /// The other thread that a fork or an exec concerns. Itself, if it was killed meanwhile.
    fn other_of_event(self) -> Self {
        let mut id = self.id();
        // SAFETY: The kernel writes one `long`, and `id` is one.
        unsafe { libc::syscall(libc::SYS_ptrace, PTRACE_GETEVENTMSG, self.id(), 0_usize, &raw mut id) };
        Self(id as i32)
    }

    fn request(self, request: c_long, data: c_int) -> Result<(), Errno> {
        // SAFETY: Each request that comes here takes an integer and touches no memory.
        Errno::result(unsafe { libc::syscall(libc::SYS_ptrace, request, self.id(), 0_usize, c_long::from(data)) })?;
        Ok(())
    }

    fn id(self) -> c_long {
        self.0.into()
    }
}
