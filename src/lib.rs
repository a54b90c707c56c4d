//! A build daemon for Rush monorepos. The library exists to share code between the two programs, and has no other API.

mod base;
mod cache;
mod client;
mod engine;
mod exec;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod helpers;
mod history;
mod inputs;
mod observation;
mod observer;
mod plan;
mod platform;
mod protocol;
mod reactor;
mod report;
mod server;
#[cfg(test)]
mod source_rules;
mod store;
mod workspace;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

/// The `rushd-client` program. Under the name `rushd` it is the daemon, so that one file is a whole installation.
pub fn client_main() -> ExitCode {
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    match program.file_name().and_then(|name| name.to_str()) {
        Some("rushd") => daemon_main(),
        name => finish("ERROR", client::main(name)),
    }
}

/// The `rushd` program.
pub fn daemon_main() -> ExitCode {
    finish("rushd", server::main())
}

fn finish(label: &str, result: base::Result<u8>) -> ExitCode {
    ExitCode::from(result.unwrap_or_else(|error| {
        let _ = writeln!(
            io::stderr(),
            "{label}: {}",
            protocol::wording::printable(&error.to_string())
        );
        1
    }))
}
