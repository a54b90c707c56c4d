//! Everything that is particular to the operating system, and every `unsafe` block.

mod linux;

pub use linux::*;
