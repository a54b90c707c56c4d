//! Writes the message that starts a request.

use std::io;
use std::os::fd::AsFd;

use super::RushInvocation;
use crate::client::connect::request_sender::REQUEST_ID;
use crate::platform::descriptor::{is_same_file, terminal_columns};
use crate::protocol::{ClientDetails, CommandOrigin, Executable, Message, RequestStart, Terminal, TerminalRequirement};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum RequestPurpose {
    RunInDaemon,
    RunInPrivateDaemon,
    /// The daemon runs nothing. It only keeps its own builds out of the repository while native Rush runs.
    AdmitNativeRush,
}

impl RushInvocation<'_> {
    pub(super) fn request(&self, purpose: RequestPurpose) -> Message {
        Message::RequestStart(Box::new(RequestStart {
            request_id: REQUEST_ID.to_owned(),
            argv: self.argv.clone(),
            command_name: self.command_name().to_owned(),
            command_origin: self.command_origin(purpose),
            invocation_kind: self.kind,
            cwd: self.cwd.to_string_lossy().into_owned(),
            environment: self.environment.clone(),
            terminal: self.terminal(),
            admission: self.options.admission,
            return_early_on_failure: self.fails_early(purpose),
            client: Some(self.client_details(purpose)),
        }))
    }

    fn command_origin(&self, purpose: RequestPurpose) -> CommandOrigin {
        let is_build = matches!(self.command_name(), "build" | "rebuild");
        if !self.is_rushx() && (is_build || purpose == RequestPurpose::AdmitNativeRush) {
            CommandOrigin::BuiltIn
        } else {
            CommandOrigin::Custom
        }
    }

    fn terminal(&self) -> Terminal {
        let columns = terminal_columns(io::stdout().as_fd());
        Terminal {
            is_tty: columns.is_some(),
            supports_color: self.style().palette.has_color,
            columns: columns.map(u32::from),
            accepts_stdin: true,
            terminal_requirement: TerminalRequirement::None,
        }
    }

    /// A private daemon ends with the client, so by default the client stays for the operations that still run.
    fn fails_early(&self, purpose: RequestPurpose) -> bool {
        match self.options.fail_early {
            Some(choice) => choice,
            None => purpose != RequestPurpose::RunInPrivateDaemon && !self.environment.is_ci(),
        }
    }

    fn client_details(&self, purpose: RequestPurpose) -> ClientDetails {
        // A running daemon may come from another build of rushd, and then must not run the command.
        let executable = match purpose {
            RequestPurpose::RunInDaemon => Some(Executable::of_this_process()),
            RequestPurpose::RunInPrivateDaemon | RequestPurpose::AdmitNativeRush => None,
        };
        ClientDetails {
            executable,
            runs_scripts: self.runs_scripts_in_client(),
            merges_output: !self.options.json && is_same_file(io::stdout().as_fd(), io::stderr().as_fd()),
            runs_native_rush: purpose == RequestPurpose::AdmitNativeRush,
            explain: self.options.explain,
            dry_run: self.options.dry_run,
            reset_state: self.options.reset_state,
            wants_short_report: self.style().is_short,
            wants_clock: self.event_log.is_enabled(),
            hides_quiet_stdout: !self.options.json,
            fifo_variables: self.fifo_variables.clone(),
        }
    }
}
