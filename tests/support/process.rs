//! Runs a command to its end or in the background.

use std::fmt;
use std::fs;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use super::stream::{Stream, WAIT_TIMEOUT, read_any};

/// Starts a command in a process group of its own, with stdout and stderr captured.
pub trait Launch {
    /// With `/dev/null` as stdin.
    fn start(&mut self) -> Process;
    /// With a pipe as stdin.
    fn start_with_input(&mut self) -> Process;

    #[track_caller]
    fn run(&mut self) -> Output {
        self.start().finish()
    }
}

impl Launch for Command {
    fn start(&mut self) -> Process {
        Process::spawn(
            self.stdin(Stdio::null())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .process_group(0),
        )
    }

    fn start_with_input(&mut self) -> Process {
        Process::spawn(
            self.stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .process_group(0),
        )
    }
}

/// A running command. Its output is read only while the test waits on it, so one that is left alone is a stalled
/// reader. Dropping it before it has finished kills its process group.
pub struct Process {
    description: String,
    child: Child,
    status: Option<ExitStatus>,
    pub(super) stdout: Stream,
    stderr: Stream,
    /// Ends when the child has exited.
    exit: Stream,
}

impl Process {
    /// The command must come to lead a process group. Its streams are left as the caller has set them.
    pub fn spawn(command: &mut Command) -> Self {
        let description = format!(
            "{:?} {:?}",
            command.get_program(),
            command.get_args().collect::<Vec<_>>()
        );
        let mut child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {description}: {error}"));
        let (exit_reader, exit_writer) = io::pipe().unwrap();
        let pid = Pid::from_raw(child.id().cast_signed());
        thread::spawn(move || {
            // Leaving the child unreaped keeps its pid ours, so that no signal can reach a stranger.
            while waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT) == Err(Errno::EINTR) {}
            drop(exit_writer);
        });
        let stdout = child.stdout.take().map(Stream::new).unwrap_or_default();
        let stderr = child.stderr.take().map(Stream::new).unwrap_or_default();
        Self {
            description,
            child,
            status: None,
            stdout,
            stderr,
            exit: Stream::new(exit_reader),
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub fn is_running(&self) -> bool {
        is_alive(self.pid())
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Signals the whole group, as a terminal does.
    pub fn signal_group(&self, signal: Signal) {
        killpg(self.pid(), signal).unwrap();
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.child
            .stdin
            .as_mut()
            .expect("no pipe to stdin")
            .write_all(bytes.as_ref())
            .unwrap();
    }

    /// Drop the result to send the end of input, or move it to a thread to write more than a pipe holds.
    pub fn take_stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("no pipe to stdin")
    }

    /// Goes away as `head` does.
    pub fn close_stdout(&mut self) {
        self.stdout.close();
    }

    #[track_caller]
    pub fn next_line(&mut self) -> String {
        self.wait_for("a line on stdout", |process| process.stdout.take_line())
    }

    /// Returns the next line of stdout that contains `text`, passing over those before it.
    #[track_caller]
    pub fn wait_for_stdout(&mut self, text: &str) -> String {
        self.wait_for(&format!("{text:?} on stdout"), |process| {
            find_line(&mut process.stdout, text)
        })
    }

    /// Returns the next line of stderr that contains `text`, passing over those before it.
    #[track_caller]
    pub fn wait_for_stderr(&mut self, text: &str) -> String {
        self.wait_for(&format!("{text:?} on stderr"), |process| {
            find_line(&mut process.stderr, text)
        })
    }

    /// Waits for the exit alone, for a command whose descendants may keep its streams open.
    #[track_caller]
    pub fn wait_for_exit(&mut self) {
        self.wait_for(
            "its exit",
            |process| if process.exit.has_ended() { Some(()) } else { None },
        );
    }

    /// Waits for the exit and for the end of both streams.
    #[track_caller]
    pub fn finish(self) -> Output {
        self.finish_within(WAIT_TIMEOUT)
            .unwrap_or_else(|output| panic!("did not finish in time: {output}"))
    }

    /// The error holds the output of a command that had to be killed.
    pub fn finish_within(mut self, timeout: Duration) -> Result<Output, Box<Output>> {
        drop(self.child.stdin.take());
        let deadline = Instant::now() + timeout;
        while self.read(deadline) {}
        let finished = self.exit.has_ended() && self.stdout.has_ended() && self.stderr.has_ended();
        let output = Output {
            status: if finished {
                *self.status.insert(self.child.wait().unwrap())
            } else {
                self.kill()
            },
            description: self.description.clone(),
            stdout: self.stdout.text(),
            stderr: self.stderr.text(),
            stdout_bytes: self.stdout.bytes().to_vec(),
            stderr_bytes: self.stderr.bytes().to_vec(),
        };
        if finished { Ok(output) } else { Err(Box::new(output)) }
    }

    #[track_caller]
    pub(super) fn wait_for<T>(&mut self, what: &str, mut find: impl FnMut(&mut Self) -> Option<T>) -> T {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        loop {
            if let Some(found) = find(self) {
                return found;
            }
            if !self.read(deadline) {
                let stdout = self.stdout.text();
                let stderr = self.stderr.text();
                panic!(
                    "waited in vain for {what}: {}\n--- stdout\n{stdout}--- stderr\n{stderr}",
                    self.description
                );
            }
        }
    }

    fn read(&mut self, deadline: Instant) -> bool {
        read_any(&mut [&mut self.stdout, &mut self.stderr, &mut self.exit], deadline)
    }

    fn kill(&mut self) -> ExitStatus {
        // The child may have yet to make its group, or be all that is left of it.
        let _ = killpg(self.pid(), Signal::SIGKILL);
        let _ = self.child.kill();
        *self.status.insert(self.child.wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.status.is_none() {
            self.kill();
        }
    }
}

fn find_line(stream: &mut Stream, text: &str) -> Option<String> {
    std::iter::from_fn(|| stream.take_line()).find(|line| line.contains(text))
}

/// A zombie counts as dead, because a container's first process may never reap it.
pub fn is_alive(pid: Pid) -> bool {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ")
        .is_some_and(|(_, fields)| !fields.starts_with(['Z', 'X']))
}

/// What a command left behind. Its assertions chain, and print everything when they fail.
pub struct Output {
    description: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub stdout_bytes: Vec<u8>,
    pub stderr_bytes: Vec<u8>,
}

impl Output {
    /// The exit code as a shell reports it: 128 plus the signal for a command that one ended.
    pub fn code(&self) -> i32 {
        self.status
            .code()
            .or(self.status.signal().map(|signal| 128 + signal))
            .unwrap()
    }

    #[track_caller]
    pub fn success(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code() == code, "expected exit code {code}: {self}");
        self
    }

    #[track_caller]
    pub fn stdout_has(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "expected {text:?} on stdout: {self}");
        self
    }

    #[track_caller]
    pub fn stderr_has(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} on stderr: {self}");
        self
    }

    #[track_caller]
    pub fn lacks(self, text: &str) -> Self {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "did not expect {text:?}: {self}"
        );
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            description,
            status,
            stdout,
            stderr,
            ..
        } = self;
        write!(
            formatter,
            "{description}, {status}\n--- stdout\n{stdout}--- stderr\n{stderr}"
        )
    }
}
