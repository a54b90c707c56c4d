//! The client's command line: parsing it, and completing it in a shell.

pub mod arguments;
pub mod completion;
