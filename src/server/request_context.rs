//! What a client has asked for, and how it wants to be served. Only `is_later_watch_pass` changes during the request.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use super::client_check::Inherited;
use super::clients::Peer;
use crate::base::{Context, Result};
use crate::engine::RequestId;
use crate::exec::ScriptOptions;
use crate::plan::Invocation;
use crate::protocol::wording::Palette;
use crate::protocol::{AdmissionOptions, ClientDetails, RequestStart};
use crate::reactor::Completion;

pub struct RequestContext {
    pub id: RequestId,
    pub peer: Peer,
    pub invocation: Rc<Invocation>,
    pub wait_options: AdmissionOptions,
    pub palette: Palette,
    pub columns: Option<u32>,
    /// Whether the client wants its result as soon as its build has failed.
    pub fails_early: bool,
    pub details: ClientDetails,
}

impl RequestContext {
    pub fn new(id: RequestId, peer: Peer, inherited: Inherited, start: RequestStart) -> Result<Self> {
        let cwd = Path::new(&start.cwd)
            .canonicalize()
            .context(|| format!("The folder {} cannot be used", start.cwd))?;
        let details = start.client.unwrap_or_default();
        let invocation = Invocation {
            kind: start.invocation_kind,
            argv: start.argv,
            cwd,
            environment: Rc::new(start.environment),
            fifo_variables: details.fifo_variables.clone(),
            umask: inherited.umask,
            limits: inherited.limits,
            is_dry_run: details.dry_run,
            resets_state: details.reset_state,
            is_later_watch_pass: false,
        };
        let palette = Palette {
            has_color: start.terminal.supports_color,
        };
        Ok(Self {
            id,
            peer,
            invocation: Rc::new(invocation),
            wait_options: start.admission,
            palette,
            columns: start.terminal.columns,
            fails_early: start.return_early_on_failure,
            details,
        })
    }

    /// How long it may wait for admission.
    pub fn wait_timeout(&self) -> Option<Duration> {
        if self.wait_options.no_wait {
            return Some(Duration::ZERO);
        }
        Some(Duration::from_millis(self.wait_options.wait_timeout_ms?.into()))
    }

    pub fn script_options(&self, completion: Completion) -> ScriptOptions {
        ScriptOptions {
            umask: self.invocation.umask,
            limits: self.invocation.limits.clone(),
            completion,
            has_input: self.peer.sends_input,
            merges_output: self.details.merges_output,
        }
    }

    /// In quotes, for messages to other clients.
    pub fn command_line(&self) -> String {
        format!("\"rush {}\"", self.invocation.argv.join(" "))
    }
}

/// Why a request breaks the protocol's rules, if it does.
pub fn invalid_request_reason(start: &RequestStart, root: &Path) -> Option<&'static str> {
    if RequestStart::command_name_of(&start.argv) != start.command_name {
        return Some("commandName is not the command in argv");
    }
    if let Ok(cwd) = Path::new(&start.cwd).canonicalize()
        && !cwd.starts_with(root)
    {
        return Some("cwd is outside the workspace");
    }
    let mut variables = start.environment.0.iter();
    if variables.any(|(name, value)| name.contains('\0') || value.contains('\0')) {
        return Some("a variable holds a NUL character");
    }
    None
}
