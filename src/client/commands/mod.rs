//! Carries out what the command line asks for.

pub mod daemon;
pub mod run;
