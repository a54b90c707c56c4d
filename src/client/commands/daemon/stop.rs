//! Stops a daemon, and waits until it has gone.

use std::os::fd::AsFd;
use std::time::Instant;

use super::{DaemonCommandResult, print_line, print_not_running};
use crate::base::Result;
use crate::client::connect::connection::{DaemonConnection, Received};
use crate::client::connect::query;
use crate::client::poll::{WaitFor, wait_for};
use crate::platform::process::ProcessExitWatch;
use crate::protocol::wording::counted;
use crate::protocol::{Endpoint, Message, trusted_peer};

pub(super) fn stop(endpoint: &Endpoint) -> DaemonCommandResult {
    shut_down(endpoint, false)
}

/// Its watches go on with the next daemon.
pub(super) fn stop_for_successor(endpoint: &Endpoint) -> DaemonCommandResult {
    shut_down(endpoint, true)
}

fn shut_down(endpoint: &Endpoint, has_successor: bool) -> DaemonCommandResult {
    let Some((connection, answer)) = query::ask(endpoint, &Message::Shutdown { has_successor })? else {
        return print_not_running();
    };
    let Message::ShutdownAck {
        active_requests,
        active_uploads,
    } = answer
    else {
        return print_not_running();
    };

    let deadline = Instant::now() + query::ANSWER_TIME_MAX;
    if let Some(count) = active_uploads {
        let uploads = counted(count.get(), "upload");
        print_line(&format!(
            "Waiting a moment for {uploads} to the remote cache; \"daemon logs\" tells of any that are lost."
        ))?;
    }
    wait_for_exit(endpoint, connection, deadline)?;

    if active_requests == 0 {
        print_line("The daemon has stopped.")?;
    } else if has_successor {
        let requests = counted(active_requests, "request");
        print_line(&format!(
            "The daemon has stopped, and cancelled {requests}. Any watch goes on with the next."
        ))?;
    } else {
        let requests = counted(active_requests, "request");
        print_line(&format!("The daemon has stopped, and cancelled {requests}."))?;
    }
    Ok(0)
}

fn wait_for_exit(endpoint: &Endpoint, mut connection: DaemonConnection, deadline: Instant) -> Result<()> {
    let exit_watch = trusted_peer(&connection).and_then(ProcessExitWatch::open);

    let received = connection.receive_message(Some(deadline))?;
    if !matches!(received, Received::Closed) {
        return Err(query::no_answer_error(endpoint, &connection));
    }

    // The socket closes a moment before the process is gone.
    if let Ok(exit_watch) = exit_watch {
        wait_for(WaitFor::Readable(exit_watch.as_fd()), Some(deadline));
    }
    Ok(())
}
