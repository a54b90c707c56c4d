//! Carries out `daemon status` and `daemon wait-idle`.

use std::time::{Duration, Instant};

use super::{DaemonCommandContext, DaemonCommandResult, POLL_INTERVAL, print_line};
use crate::base::{Context, Result, bail};
use crate::client::cli::command::StatusOptions;
use crate::client::connect::connection::{DaemonConnection, Received};
use crate::client::connect::query;
use crate::client::render::status_text::{NOT_RUNNING, daemon_lines, is_free, stdout_columns, workspace_lines};
use crate::client::render::status_view::LiveStatusView;
use crate::protocol::{DaemonStatus, Endpoint, Message};
use crate::store::Lease;
use crate::workspace::temp_folder;

const NOT_RUNNING_JSON: &str = r#"{"state":"notRunning"}"#;

impl DaemonCommandContext<'_> {
    /// The exit code is 1 if no daemon runs.
    pub(super) fn print_status(&self, options: StatusOptions) -> DaemonCommandResult {
        let Some(status) = query::get_status(&self.endpoint)? else {
            if options.json {
                print_line(NOT_RUNNING_JSON)?;
            } else if let Some(lock_holder) = self.describe_lock_holder() {
                print_line(&format!("{NOT_RUNNING}\n{lock_holder}"))?;
            } else {
                print_line(NOT_RUNNING)?;
            }
            return Ok(1);
        };

        if options.json {
            print_line(&to_json(&status)?)?;
        } else {
            let workspace = workspace_lines(&status.workspace, Duration::ZERO, stdout_columns());
            print_line(&format!("{}\n{}", daemon_lines(&status), workspace.join("\n")))?;
        }
        Ok(0)
    }

    /// Once it has found a daemon, only an error or a signal ends this.
    pub(super) fn watch_status(&self, options: StatusOptions) -> DaemonCommandResult {
        let Some((connection, status)) = query::subscribe_to_status(&self.endpoint)? else {
            return self.print_status(options);
        };

        let subscription = StatusSubscription {
            endpoint: &self.endpoint,
            connection: Some(connection),
        };
        if options.json {
            watch_as_json(subscription, &status)
        } else {
            watch_as_text(subscription, *status)
        }
    }

    pub(super) fn wait_idle(&self, timeout: Option<Duration>) -> DaemonCommandResult {
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        loop {
            let status = query::wait_for_status(&self.endpoint, deadline, |status| is_free(&status.workspace))?;
            let still_in_use = match status {
                Some(status) if is_free(&status.workspace) => return Ok(0),
                Some(status) => workspace_lines(&status.workspace, Duration::ZERO, usize::MAX).join("\n"),
                None => match self.describe_lock_holder() {
                    Some(lock_holder) => lock_holder,
                    None => return Ok(0),
                },
            };

            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                bail!("the workspace is still in use.\n{still_in_use}");
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Looks at the lock itself, for when there is no daemon to ask. `None` if it is free.
    fn describe_lock_holder(&self) -> Option<String> {
        let holder = Lease::holder(&temp_folder(self.root, self.environment))?;
        Some(format!("The repository lock is held by {holder}."))
    }
}

fn watch_as_json(mut subscription: StatusSubscription<'_>, first_status: &DaemonStatus) -> DaemonCommandResult {
    print_line(&to_json(first_status)?)?;
    loop {
        match subscription.next_update(None)? {
            StatusUpdate::Changed(status) => print_line(&to_json(&status)?)?,
            StatusUpdate::DaemonExited => print_line(NOT_RUNNING_JSON)?,
            StatusUpdate::Unchanged => {}
        }
    }
}

fn watch_as_text(mut subscription: StatusSubscription<'_>, first_status: DaemonStatus) -> DaemonCommandResult {
    let mut view = LiveStatusView::new();
    view.update(Some(first_status.workspace))?;
    loop {
        match subscription.next_update(Some(view.draw_at()))? {
            StatusUpdate::Changed(status) => view.update(Some(status.workspace))?,
            StatusUpdate::DaemonExited => view.update(None)?,
            StatusUpdate::Unchanged => view.draw_if_due()?,
        }
    }
}

/// Receives the statuses of one daemon, and after its exit those of the next.
struct StatusSubscription<'a> {
    endpoint: &'a Endpoint,
    /// `None` while no daemon runs.
    connection: Option<DaemonConnection>,
}

enum StatusUpdate {
    Changed(Box<DaemonStatus>),
    DaemonExited,
    Unchanged,
}

impl StatusSubscription<'_> {
    fn next_update(&mut self, deadline: Option<Instant>) -> Result<StatusUpdate> {
        let Some(connection) = &mut self.connection else {
            std::thread::sleep(POLL_INTERVAL);
            return self.reconnect();
        };

        match connection.receive_message(deadline)? {
            Received::Message(Message::Status(status)) => Ok(StatusUpdate::Changed(status)),
            Received::Message(_) | Received::TimedOut => Ok(StatusUpdate::Unchanged),
            Received::Closed => {
                self.connection = None;
                Ok(StatusUpdate::DaemonExited)
            }
        }
    }

    fn reconnect(&mut self) -> Result<StatusUpdate> {
        let Some((connection, status)) = query::subscribe_to_status(self.endpoint)? else {
            return Ok(StatusUpdate::Unchanged);
        };
        self.connection = Some(connection);
        Ok(StatusUpdate::Changed(status))
    }
}

fn to_json(status: &DaemonStatus) -> Result<String> {
    serde_json::to_string(status).context(|| "cannot print the status")
}
