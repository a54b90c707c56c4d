//! Runs a command on a real pseudo-terminal.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;

use nix::fcntl::OFlag;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};

use super::process::{Launch, Output, Process};
use super::stream::Stream;

/// A command that leads a session on a terminal of 24 rows and 80 columns. Job control needs a parent in the same
/// session, so to test Ctrl+Z start `sh -i` and type the command.
pub struct Terminal {
    /// Its stdout is the screen.
    pub process: Process,
    keyboard: File,
    device: String,
}

impl Terminal {
    pub fn start(command: &Command) -> Self {
        // Unlike `openpty`, this is close-on-exec from the start, so that no other test's child inherits it.
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).unwrap();
        unlockpt(&master).unwrap();
        let device = ptsname_r(&master).unwrap();
        let screen: OwnedFd = master.as_fd().try_clone_to_owned().unwrap();
        let keyboard = File::from(screen.try_clone().unwrap());
        let slave = File::options()
            .read(true)
            .write(true)
            .custom_flags(OFlag::O_NOCTTY.bits())
            .open(&device)
            .unwrap();
        resize(&device, 24, 80);

        let mut session = Command::new("setsid");
        // A shell that runs the tests in the background has them ignore Ctrl+C.
        session
            .args(["--ctty", "env", "--default-signal"])
            .arg(command.get_program())
            .args(command.get_args());
        session.env_clear().env("TERM", "xterm");
        session.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        session.current_dir(command.get_current_dir().expect("a working folder"));
        session
            .stdin(slave.try_clone().unwrap())
            .stdout(slave.try_clone().unwrap())
            .stderr(slave);
        let mut process = Process::spawn(&mut session);
        process.stdout = Stream::new(screen);
        Self {
            process,
            keyboard,
            device,
        }
    }

    /// Ctrl+C is `"\x03"`, Ctrl+D `"\x04"` and Ctrl+Z `"\x1a"`.
    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Returns all that appeared since the last wait, up to and including `text`, which need not end a line.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        self.process.wait_for(&format!("{text:?} on the terminal"), |process| {
            process.stdout.take_through(text)
        })
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        resize(&self.device, rows, columns);
    }

    /// Closes the terminal, as closing its window does.
    pub fn hang_up(mut self) -> Process {
        self.process.close_stdout();
        self.process
    }

    #[track_caller]
    pub fn finish(self) -> Output {
        self.process.finish()
    }
}

fn resize(device: &str, rows: u16, columns: u16) {
    Command::new("stty")
        .args(["-F", device, "rows", &rows.to_string(), "cols", &columns.to_string()])
        .run()
        .success();
}
