//! The fixture that the end-to-end tests, the parity suite and the benchmarks share.
//!
//! ```ignore
//! let workspace = Workspace::new("app -> lib");
//! let mut lib = workspace.gate("lib");
//! let build = workspace.start("build --to app");
//! lib.wait_for_arrival();
//! assert_eq!(workspace.status()["workspace"]["state"], "executing");
//! lib.release();
//! build.finish().success();
//! assert_eq!(workspace.take_ran(), ["lib", "app"]);
//! ```
//!
//! Scripts find the programs of `bin/` on their `PATH`: `step LABEL` records a run and obeys the gate and the behaviour
//! of that label, `compile` is a step that also writes an output, and `gate NAME` only waits.

#![allow(
    dead_code,
    unused_imports,
    reason = "each executable that includes this module uses a part of it"
)]

mod builder;
mod exit_paths;
mod gate;
pub mod injection;
pub mod inspection;
mod mount;
pub mod output_tree;
pub mod plugin;
mod process;
mod random;
pub mod redis;
mod runs;
pub mod servers;
mod status;
mod stream;
mod terminal;
pub mod tools;
mod workspace;

pub use builder::{Builder, Reuse};
pub use exit_paths::on_both_exit_paths;
pub use gate::Gate;
pub use mount::Mount;
pub use process::{Launch, Output, Process, is_alive};
pub use random::Random;
pub use runs::Run;
pub use status::StatusWatch;
pub use stream::WAIT_TIMEOUT;
pub use terminal::Terminal;
pub use workspace::{CLIENT, DAEMON, Workspace};

/// For a test that holds one operation while another runs. The daemon runs no more at once than there are cores.
#[track_caller]
pub fn require_two_cores() {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    assert!(
        cores >= 2,
        "this test runs two operations at once, which takes two cores"
    );
}
