//! Finds out which files a script's processes use, by tracing their system calls. It knows nothing of Rush.

mod trace;

pub use trace::{FileKind, Found, Hindrance, Observed, Trace, TraceGap, TracedPath};
