//! Observes a script in a temporary folder, talking to `rushd --observe` as the daemon does.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{DAEMON, Launch, Output, Process, WAIT_TIMEOUT};

/// `call.c`, linked statically where the C library allows that.
pub static CALL: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("call");
    let unfinished = program.with_extension(std::process::id().to_string());
    let compile = |options: &[&str]| {
        let mut compiler = Command::new("cc");
        compiler.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/observer/call.c"));
        compiler.args(options).args(["-pthread", "-o"]).arg(&unfinished).run()
    };
    if compile(&["-static"]).code() != 0 {
        compile(&[]).success();
    }
    fs::rename(&unfinished, &program).unwrap();
    program
});

pub struct Folder {
    pub path: PathBuf,
    _folder: TempDir,
}

impl Folder {
    /// It has the files `file` and `dir/inner`, and the links `link` and `dirlink` to `file` and `dir`.
    /// `preparation` then runs there, unobserved.
    pub fn new(preparation: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("rushd-o").tempdir_in("/tmp").unwrap();
        let path = folder.path().canonicalize().unwrap();
        let script = format!(
            "mkdir dir; echo text >file; echo text >dir/inner; ln -s file link; ln -s dir dirlink; {preparation}"
        );
        Command::new("sh")
            .args(["-ec", &script])
            .current_dir(&path)
            .run()
            .success();
        Self { path, _folder: folder }
    }

    pub fn start(&self, script: &str) -> RunningScript {
        let (mut socket, launchers) = UnixStream::pair().unwrap();
        socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        let search_path = format!("{}:/usr/bin:/bin", CALL.parent().unwrap().display());
        let launch = json!({
            "program": "/bin/sh",
            "arguments": ["sh", "-c", script],
            "environment": { "PATH": search_path },
        });
        writeln!(socket, "{launch}").unwrap();

        let mut command = Command::new(DAEMON);
        command.arg("--observe").current_dir(&self.path).process_group(0);
        command.stdin(OwnedFd::from(launchers));
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        RunningScript {
            process: Process::spawn(&mut command),
            socket,
            folder: self.path.clone(),
        }
    }

    pub fn observe(&self, script: &str) -> Observed {
        self.start(script).finish()
    }
}

pub struct RunningScript {
    pub process: Process,
    socket: UnixStream,
    folder: PathBuf,
}

impl RunningScript {
    /// Waits for the tracer too, so no process may be left.
    pub fn finish(self) -> Observed {
        let observed = self.finish_script();
        waitpid(observed.tracer, None).unwrap();
        observed
    }

    pub fn finish_script(self) -> Observed {
        let output = self.process.finish();
        self.socket.shutdown(Shutdown::Write).unwrap();
        let lines = BufReader::new(self.socket).lines();
        let messages: Vec<Value> = lines
            .map(|line| serde_json::from_str(&line.unwrap()).unwrap())
            .collect();
        let end = messages.last().unwrap()["End"].clone();
        assert!(end.is_object(), "{messages:?}");
        Observed {
            output,
            tracer: Pid::from_raw(messages[0]["TracerStarted"]["pid"].as_i64().unwrap() as i32),
            paths: messages
                .iter()
                .filter_map(|message| message.get("Path"))
                .cloned()
                .collect(),
            end,
            folder: self.folder,
        }
    }
}

pub struct Observed {
    pub output: Output,
    pub tracer: Pid,
    pub paths: Vec<Value>,
    /// With `opaque`, `opened_terminal` and `hindered`.
    pub end: Value,
    folder: PathBuf,
}

impl Observed {
    /// The paths below the folder, by name, as in `dir Folder looked_at listed, new absent changed`.
    pub fn summary(&self) -> String {
        let prefix = format!("{}/", self.folder.display());
        let mut lines = Vec::new();
        for entry in &self.paths {
            if let Some(name) = entry["path"].as_str().and_then(|path| path.strip_prefix(&prefix)) {
                let mut words = vec![name, entry["found"]["kind"].as_str().unwrap_or("absent")];
                let flags = ["looked_at", "opened", "listed", "changed"];
                words.extend(flags.into_iter().filter(|&flag| entry[flag] == true));
                lines.push(words.join(" "));
            }
        }
        lines.sort();
        lines.join(", ")
    }
}

/// The script must succeed in a new [`Folder`], not be opaque, and leave this [`Observed::summary`].
#[track_caller]
pub fn check(script: &str, expected: &str) {
    check_after("", script, expected);
}

#[track_caller]
pub fn check_after(preparation: &str, script: &str, expected: &str) {
    let observed = Folder::new(preparation).observe(script);
    assert_eq!(observed.output.code(), 0, "{script}: {}", observed.output.stderr);
    assert_eq!(observed.summary(), expected, "{script}");
    assert_eq!(observed.end["opaque"], Value::Null, "{script}");
}
