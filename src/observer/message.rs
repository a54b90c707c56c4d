//! What the daemon and the observer say to each other, as lines of JSON.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use super::trace::{Hindrance, TraceGap, TracedPath, any_path};
use crate::base::Environment;
use crate::platform::this_process;
use crate::reactor::{ChildInput, Spawn};

/// The daemon's only message. It then shuts down its side of the socket, once the script is complete.
///
/// As the launcher's own arguments and variables, these would affect it, and make the tracer look like the script.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    #[serde(with = "any_path")]
    pub program: PathBuf,
    /// The first is the program's name.
    pub arguments: Vec<String>,
    pub environment: Environment,
}

impl Launch {
    /// A child that becomes the program. Its events are for a [`super::TraceReader`].
    pub fn spawn_in(&self, folder: &Path) -> io::Result<Spawn> {
        let mut line = Vec::new();
        write_line(&mut line, self)?;
        let mut command = Command::new(this_process::executable());
        command.arg0("rushd").arg("--observe").env_clear().current_dir(folder);
        Ok(Spawn {
            input: ChildInput::Socket(line),
            ..Spawn::new(command)
        })
    }
}

#[derive(Serialize, Deserialize)]
pub enum ObserverMessage {
    /// The tracer is a child of the daemon, which must reap it.
    TracerStarted {
        pid: u32,
    },
    /// Why the program cannot be started under observation.
    Unavailable(String),
    /// Until this is sent, no code of the program has run.
    ProgramStarted,
    Path(TracedPath),
    /// The rest of the trace.
    End {
        opaque: Option<TraceGap>,
        opened_terminal: bool,
        hindered: Option<Hindrance>,
    },
}

impl ObserverMessage {
    /// The launcher and the tracer share the socket, so the line is written in one piece. The daemon may have gone.
    pub fn send(&self, mut daemon: impl Write) {
        let mut line = Vec::new();
        if write_line(&mut line, self).is_ok() {
            let _ = daemon.write_all(&line);
        }
    }
}

fn write_line(line: &mut Vec<u8>, message: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *line, message)?;
    line.push(b'\n');
    Ok(())
}
