//! Runs a test once for each way in which the daemon can learn of a child's exit.

use std::thread;

use nix::libc::{EPERM, SYS_pidfd_open};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::workspace::Workspace;

/// The second run is in a sandbox that forbids `pidfd_open`. The test must make the daemon start a child.
pub fn on_both_exit_paths(create: impl Fn() -> Workspace + Sync, test: impl Fn(&Workspace) + Sync) {
    test(&create());
    // A filter binds one thread, and whatever that thread starts.
    let sandboxed = || {
        eprintln!("again, without pidfd_open");
        forbid_pidfd_open();
        let workspace = create();
        test(&workspace);
        workspace.run("daemon logs").stdout_has("using SIGCHLD");
    };
    thread::scope(|scope| scope.spawn(sandboxed).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

fn forbid_pidfd_open() {
    let rules = [(SYS_pidfd_open, Vec::new())].into();
    let refusal = SeccompAction::Errno(EPERM.cast_unsigned());
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        refusal,
        std::env::consts::ARCH.try_into().unwrap(),
    );
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}
