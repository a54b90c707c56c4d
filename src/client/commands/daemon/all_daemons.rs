//! Carries out `daemon list` and `daemon stop --all`, which concern every daemon of this user.

use std::io::{self, Write};

use super::stop::stop;
use super::{DaemonCommandError, DaemonCommandResult, exit_code_of, print_line};
use crate::base::{Context, Environment, Error, Result};
use crate::client::connect::query;
use crate::client::render::status_text::list_line;
use crate::protocol::wording::printable;
use crate::protocol::{DaemonStatus, Endpoint};

/// Returns the exit code.
pub fn list_all(as_json: bool, environment: &Environment) -> Result<u8> {
    exit_code_of(for_each_daemon(environment, !as_json, |_, status| {
        if as_json {
            print_line(&serde_json::to_string(status).context(|| "cannot print")?)?;
        } else {
            print_line(&list_line(status))?;
        }
        Ok(0)
    }))
}

/// Returns the exit code.
pub fn stop_all(environment: &Environment) -> Result<u8> {
    exit_code_of(for_each_daemon(environment, true, |endpoint, status| {
        write!(io::stdout(), "{}: ", printable(&status.root))?;
        stop(endpoint)
    }))
}

/// In the order of their workspaces. One that fails does not keep the others from their turn.
fn for_each_daemon(
    environment: &Environment,
    says_if_none: bool,
    action: impl Fn(&Endpoint, &DaemonStatus) -> DaemonCommandResult,
) -> DaemonCommandResult {
    let mut errors: Vec<Error> = Vec::new();
    let mut daemons = Vec::new();
    for endpoint in Endpoint::all(Endpoint::runtime_folder(environment)) {
        match query::get_status(&endpoint) {
            Ok(Some(status)) => daemons.push((endpoint, status)),
            Ok(None) => {}
            Err(error) => errors.push(error),
        }
    }
    daemons.sort_by(|(_, one), (_, other)| one.root.cmp(&other.root));

    if daemons.is_empty() && errors.is_empty() && says_if_none {
        print_line("No daemon is running.")?;
    }
    for (endpoint, status) in &daemons {
        match action(endpoint, status) {
            Ok(_) => {}
            Err(DaemonCommandError::Failed(error)) => errors.push(error),
            Err(broken_pipe) => return Err(broken_pipe),
        }
    }
    if errors.is_empty() {
        return Ok(0);
    }
    let lines: Vec<_> = errors.iter().map(Error::to_string).collect();
    Err(Error::new(lines.join("\n")).into())
}
