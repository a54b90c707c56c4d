//! Blocks until a file descriptor is ready or a deadline passes.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

#[derive(Clone, Copy)]
pub enum WaitFor<'a> {
    Readable(BorrowedFd<'a>),
    Writable(BorrowedFd<'a>),
}

/// Returns false if `deadline` came first. A broken descriptor counts as ready.
pub fn wait_for(source: WaitFor<'_>, deadline: Option<Instant>) -> bool {
    let [is_ready] = wait_for_any([Some(source)], deadline);
    is_ready
}

/// Sleeps until one of `sources` is ready or broken, or until `deadline`. Returns which are; a `None` never is.
pub fn wait_for_any<const N: usize>(sources: [Option<WaitFor<'_>>; N], deadline: Option<Instant>) -> [bool; N] {
    let mut descriptors = Vec::with_capacity(N);
    for source in sources.into_iter().flatten() {
        descriptors.push(match source {
            WaitFor::Readable(descriptor) => PollFd::new(descriptor, PollFlags::POLLIN),
            WaitFor::Writable(descriptor) => PollFd::new(descriptor, PollFlags::POLLOUT),
        });
    }

    loop {
        let result = poll(&mut descriptors, timeout_until(deadline));
        if result != Err(Errno::EINTR) {
            break;
        }
    }

    let mut is_ready = [false; N];
    let polled_indices = (0..N).filter(|&index| sources[index].is_some());
    for (index, descriptor) in polled_indices.zip(&descriptors) {
        is_ready[index] = descriptor.any().unwrap_or(true);
    }
    is_ready
}

/// Rounds up, so that the deadline has passed when the poll times out.
fn timeout_until(deadline: Option<Instant>) -> PollTimeout {
    let Some(deadline) = deadline else {
        return PollTimeout::NONE;
    };
    let remaining = deadline.saturating_duration_since(Instant::now());
    let milliseconds = remaining.as_micros().div_ceil(1000);
    PollTimeout::try_from(milliseconds).unwrap_or(PollTimeout::MAX)
}
