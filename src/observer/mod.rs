//! Finds out which files a script's processes use, by tracing their system calls. It knows nothing of Rush.
//!
//! The daemon starts the `launcher`, which forks the `tracer` and then becomes the script. Both talk to the daemon's
//! `TraceReader` over one socket.

mod launcher;
mod message;
mod network;
mod path_table;
mod probe;
mod reader;
mod recorder;
mod resolver;
mod trace;
mod tracer;

pub use launcher::launcher_main;
pub use message::Launch;
pub use probe::check_tracing_works;
pub use reader::{TraceReader, TraceResult};
pub use trace::{FileKind, Hindrance, Trace, TraceGap, TracedPath};
