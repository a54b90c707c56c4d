//! Sends a running daemon one message and waits for the answer. It never starts a daemon.

use std::time::{Duration, Instant};

use super::connection::{DaemonConnection, Received};
use crate::base::{Error, Result, error};
use crate::protocol::{DaemonStatus, Endpoint, Message};

/// A daemon answers within a turn, and ends its children within their grace period.
pub const ANSWER_TIME_MAX: Duration = Duration::from_secs(15);

/// Returns the connection and the answer. `None` if no daemon runs, or if it exits before it answers.
pub fn ask(endpoint: &Endpoint, question: &Message) -> Result<Option<(DaemonConnection, Message)>> {
    let Some(socket) = endpoint.connect()? else {
        return Ok(None);
    };

    let mut connection = DaemonConnection::open(socket, question)?;
    match connection.receive_message(Some(Instant::now() + ANSWER_TIME_MAX))? {
        Received::Message(answer) => Ok(Some((connection, answer))),
        Received::Closed => Ok(None),
        Received::TimedOut => Err(no_answer_error(endpoint, &connection)),
    }
}

pub fn no_answer_error(endpoint: &Endpoint, connection: &DaemonConnection) -> Error {
    error!(
        "the daemon (pid {}) does not answer. See {}, or end that process.",
        connection.daemon_pid(),
        endpoint.log_path().display()
    )
}

/// `None` if no daemon runs.
pub fn get_status(endpoint: &Endpoint) -> Result<Option<Box<DaemonStatus>>> {
    match ask(endpoint, &Message::GetStatus { watch: false })? {
        Some((_, Message::Status(status))) => Ok(Some(status)),
        _ => Ok(None),
    }
}

/// Returns the present status, and a connection on which each later one arrives. `None` if no daemon runs.
pub fn subscribe_to_status(endpoint: &Endpoint) -> Result<Option<(DaemonConnection, Box<DaemonStatus>)>> {
    match ask(endpoint, &Message::GetStatus { watch: true })? {
        Some((connection, Message::Status(status))) => Ok(Some((connection, status))),
        _ => Ok(None),
    }
}

/// The first status that meets `condition`, or the last before `deadline`. `None` if there is no daemon any more.
pub fn wait_for_status(
    endpoint: &Endpoint,
    deadline: Option<Instant>,
    condition: impl Fn(&DaemonStatus) -> bool,
) -> Result<Option<Box<DaemonStatus>>> {
    let Some((mut connection, mut status)) = subscribe_to_status(endpoint)? else {
        return Ok(None);
    };

    while !condition(&status) {
        match connection.receive_message(deadline)? {
            Received::Message(Message::Status(next_status)) => status = next_status,
            Received::Message(_) => {}
            Received::TimedOut => break,
            Received::Closed => return Ok(None),
        }
    }
    Ok(Some(status))
}
