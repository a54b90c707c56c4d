//! Applies a umask to one call. The kernel keeps only one for the whole process.

use std::sync::{Mutex, PoisonError};

use nix::sys::stat::{self, Mode};

use crate::base::Umask;

/// The daemon has one thread, but tests have many, and two that overlapped could put back each other's umask.
static UMASK_IN_USE: Mutex<()> = Mutex::new(());

/// Sets the umask of everything that does not go through [`with_umask`]. The daemon does so once, as it starts.
pub fn set_process_umask(umask: Umask) {
    let _guard = UMASK_IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
    stat::umask(Mode::from_bits_truncate(umask.bits()));
}

pub fn process_umask() -> Umask {
    let _guard = UMASK_IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
    // The call that tells the umask also sets it.
    let current = stat::umask(Mode::all());
    stat::umask(current);
    Umask::from_bits(current.bits())
}

/// Runs `create`, which makes files or starts a child, under `umask`. Calls must not be nested.
///
/// Setting a child's umask in `pre_exec` instead would take std off its `posix_spawn` path.
pub fn with_umask<T>(umask: Umask, create: impl FnOnce() -> T) -> T {
    let _guard = UMASK_IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
    let wanted = Mode::from_bits_truncate(umask.bits());
    let previous = stat::umask(wanted);

    let created = create();

    if previous != wanted {
        stat::umask(previous);
    }
    created
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::process_attributes::ProcessAttributes;

    fn current_umask() -> Umask {
        ProcessAttributes::of(std::process::id()).unwrap().umask
    }

    fn umask_between_calls() -> Umask {
        let _guard = UMASK_IN_USE.lock().unwrap();
        current_umask()
    }

    #[test]
    fn a_umask_lasts_for_one_call() {
        let before = umask_between_calls();
        let unusual = Umask::from_bits(0o053);
        assert_eq!(with_umask(unusual, current_umask), unusual);
        assert_eq!(umask_between_calls(), before);
    }
}
