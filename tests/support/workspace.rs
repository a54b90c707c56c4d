//! Provides a temporary Rush workspace with a home, an environment and a daemon of its own.

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::gate::Gate;
use super::process::{Launch, Output, Process, is_alive};
use super::runs::{self, Run};
use super::status::StatusWatch;
use super::tools;

pub const CLIENT: &str = env!("CARGO_BIN_EXE_rushd-client");
pub const DAEMON: &str = env!("CARGO_BIN_EXE_rushd");

/// Above the time that a daemon gives its scripts before it kills them.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

/// The two ages of `FileStamp::was_settled`.
const SETTLED_AGE: Duration = Duration::from_millis(20);
const SETTLED_AGE_WITH_WHOLE_SECONDS: Duration = Duration::from_secs(2);

/// Methods that take `arguments` split them at white space; add any other with `Command::arg`. Paths are relative to
/// the folder of rush.json.
pub struct Workspace {
    base: PathBuf,
    root: PathBuf,
    rush_version: String,
    pub(super) stores_learned_outputs: bool,
    taken_runs: AtomicUsize,
    _folder: TempDir,
}

impl Workspace {
    pub(super) fn empty(root: &str, rush_version: &str) -> Self {
        // TMPDIR can be too long for a socket's path.
        let mut parent = env::temp_dir();
        if parent.as_os_str().len() > 16 {
            parent = "/tmp".into();
        }
        let folder = tempfile::Builder::new().prefix("rushd-t").tempdir_in(parent).unwrap();
        let base = folder.path().canonicalize().unwrap();
        for name in [root, "behaviours", "bin", "gates", "home", "run", "runs"] {
            fs::create_dir_all(base.join(name)).unwrap();
        }
        for program in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/bin")).unwrap() {
            let program = program.unwrap();
            symlink(program.path(), base.join("bin").join(program.file_name())).unwrap();
        }
        fs::write(base.join("runs/order"), "").unwrap();
        let git_config = "[user]\nname = test\nemail = test@example.com\n[init]\ndefaultBranch = main\n\
                          [gc]\nauto = 0\n[maintenance]\nauto = false\n";
        fs::write(base.join("home/.gitconfig"), git_config).unwrap();
        let root = base.join(root);
        Self {
            base,
            root,
            rush_version: rush_version.to_owned(),
            stores_learned_outputs: false,
            taken_runs: AtomicUsize::new(0),
            _folder: folder,
        }
    }

    /// The temporary folder that holds the checkout (`repo`), `home`, the runtime folder (`run`) and `bin`.
    pub fn base(&self) -> &Path {
        &self.base
    }

    pub fn rush_version(&self) -> &str {
        &self.rush_version
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path)
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.path(path).exists()
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.path(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Replaces the file in one step, so that no watch can see half of it.
    pub fn save(&self, path: &str, content: &str) {
        self.write("../saved", content);
        fs::rename(self.path("../saved"), self.path(path)).unwrap();
    }

    /// Writes over the file without emptying it first, so that its inode and its folder stay as they are.
    pub fn overwrite(&self, path: &str, content: &str) {
        let mut file = fs::File::options().write(true).open(self.path(path)).unwrap();
        file.write_all(content.as_bytes()).unwrap();
        file.set_len(content.len() as u64).unwrap();
    }

    /// Makes a symbolic link, or points an existing one elsewhere in one step.
    pub fn link(&self, path: &str, target: impl AsRef<Path>) {
        let path = self.path(path);
        let new_link = self.base.join("new-link");
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        symlink(target, &new_link).unwrap();
        fs::rename(new_link, path).unwrap();
    }

    /// Waits until every change so far is old enough for the daemon to trust the file's stamp. A younger file is
    /// always read again, which would hide a missed change.
    pub fn wait_until_settled(&self) {
        // No earlier change has a later time than this file.
        let marker = self.base.join("latest-change");
        fs::write(&marker, "").unwrap();
        let changed_at = marker.metadata().unwrap().modified().unwrap();
        let has_whole_seconds = changed_at.duration_since(UNIX_EPOCH).unwrap().subsec_nanos() == 0;
        let age = if has_whole_seconds {
            SETTLED_AGE_WITH_WHOLE_SECONDS
        } else {
            SETTLED_AGE
        };
        while let Ok(remaining) = (changed_at + age).duration_since(SystemTime::now()) {
            thread::sleep(remaining);
        }
    }

    /// Removes a file or a whole folder.
    pub fn remove(&self, path: impl AsRef<Path>) {
        let path = self.path(path);
        if path.is_dir() {
            fs::remove_dir_all(path)
        } else {
            fs::remove_file(path)
        }
        .unwrap();
    }

    /// Creates a project whose `build` script is a step of that name, and lists it first in rush.json.
    pub fn add_project(&self, name: &str) {
        let package = json!({ "name": name, "version": "1.0.0", "scripts": { "build": format!("step {name}") } });
        self.write(format!("{name}/package.json"), package.to_string());
        self.write(format!("{name}/.rush/temp/shrinkwrap-deps.json"), "{}");
        let entry = json!({ "packageName": name, "projectFolder": name });
        self.edit_json("rush.json", |rush| {
            rush["projects"].as_array_mut().unwrap().insert(0, entry)
        });
    }

    /// Adds a line to the source file of the project in that folder.
    pub fn edit(&self, project_folder: &str) {
        let path = format!("{project_folder}/src/main.txt");
        self.write(&path, self.read(&path) + "edited\n");
    }

    /// Causes more file events than the kernel queues for a daemon that is not reading.
    pub fn overflow_event_queue(&self) {
        let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
        // Equal events in a row count as one.
        let files = ["noise-0", "noise-1"].map(|name| fs::File::create(self.path(name)).unwrap());
        for file in files.iter().cycle().take(limit.trim().parse::<usize>().unwrap() + 2) {
            file.set_len(0).unwrap();
        }
    }

    pub fn edit_json(&self, path: &str, change: impl FnOnce(&mut Value)) {
        let mut value = serde_json::from_str(&self.read(path)).unwrap();
        change(&mut value);
        self.write(path, format!("{value:#}\n"));
    }

    /// Puts a shell script first on the `PATH`.
    pub fn install_program(&self, name: &str, script: &str) -> PathBuf {
        let path = self.base.join("bin").join(name);
        // Written by a child: a descriptor of ours could leak into another test's fork and make the file busy.
        let write = r#"rm -f "$0" && printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#;
        self.command("sh")
            .args(["-c", write])
            .arg(&path)
            .arg(script)
            .run()
            .success();
        path
    }

    /// Any program, in the root and with a clean environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.root).env_clear();
        command.env(
            "PATH",
            format!("{}/bin:{}", self.base.display(), env::var("PATH").unwrap()),
        );
        command
            .env("HOME", self.base.join("home"))
            .env("GIT_CONFIG_NOSYSTEM", "1");
        command.env("RUSHD_RUNTIME_DIR", self.base.join("run"));
        // Whether a quick script gets an entry of learned outputs must not depend on the machine's load.
        let milliseconds_min = if self.stores_learned_outputs { 0 } else { u32::MAX };
        command.env("RUSHD_CACHE_MILLISECONDS_MIN", milliseconds_min.to_string());
        command.env("RUSHD_NATIVE_RUSH", self.base.join("bin/native-rush"));
        // Without this, a small entry is made with no tar at all.
        if self.base.join("bin/tar").exists() {
            command.env("RUSH_TAR_BINARY_PATH", self.base.join("bin/tar"));
        }
        command
    }

    fn command_with(&self, program: impl AsRef<OsStr>, arguments: &str) -> Command {
        let mut command = self.command(program);
        command.args(arguments.split_whitespace());
        command
    }

    pub fn client(&self, arguments: &str) -> Command {
        self.command_with(CLIENT, arguments)
    }

    /// Native Rush, in the release that the workspace pins.
    #[track_caller]
    pub fn native_rush(&self, arguments: &str) -> Command {
        self.command_with(tools::rush(&self.rush_version, "rush"), arguments)
    }

    #[track_caller]
    pub fn native_rushx(&self, arguments: &str) -> Command {
        self.command_with(tools::rush(&self.rush_version, "rushx"), arguments)
    }

    /// Puts the pinned release where Rush's version selector would have installed it.
    #[track_caller]
    pub fn install_rush(&self) {
        let launcher = tools::rush(&self.rush_version, "rush");
        let folder = self.base.join("home/.rush/node-for-tests");
        fs::create_dir_all(&folder).unwrap();
        let link = folder.join(format!("rush-{}", self.rush_version));
        symlink(launcher.ancestors().nth(3).unwrap(), link).unwrap();
    }

    /// Puts the pinned pnpm where Rush would have installed it, so that `rush update` needs no registry.
    #[track_caller]
    pub fn install_pnpm(&self) {
        let rush_json: Value = serde_json::from_str(&self.read("rush.json")).unwrap();
        let name = format!("pnpm-{}", rush_json["pnpmVersion"].as_str().unwrap());
        let pnpm = tools::find(&name, "pnpm").expect("pnpm is missing: run .ci/install-tools rush");
        let folder = self
            .base
            .join(format!("home/.rush/node-v{}/{name}", self.node_version()));
        let flag = json!({ "node": self.node_version() });
        self.write(folder.join("last-install.flag"), flag.to_string());
        symlink(pnpm.ancestors().nth(2).unwrap(), folder.join("node_modules")).unwrap();
    }

    pub fn node_version(&self) -> String {
        let output = self.command_with("node", "--version").run().success();
        output.stdout.trim().trim_start_matches('v').to_owned()
    }

    /// From now on, each start of Node.js shows as a step labelled `node`, whose gate and behaviour come first.
    pub fn record_node_starts(&self) {
        let node = self.command_with("node", "--print process.execPath").run().success();
        let script = format!("step node </dev/null || exit; exec '{}' \"$@\"", node.stdout.trim());
        self.install_program("node", &script);
    }

    /// Runs the client to its end.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Output {
        self.client(arguments).run()
    }

    /// Starts the client in the background.
    pub fn start(&self, arguments: &str) -> Process {
        self.client(arguments).start()
    }

    /// Runs git, which must succeed, and returns its trimmed output.
    #[track_caller]
    pub fn git(&self, arguments: &str) -> String {
        self.command_with("git", arguments)
            .run()
            .success()
            .stdout
            .trim_end()
            .to_owned()
    }

    #[track_caller]
    pub fn commit(&self) {
        self.git("add --all");
        self.git("commit --quiet --allow-empty --message change");
    }

    /// A linked worktree at `commit`, with a home and a daemon of its own, as it is after an install.
    #[track_caller]
    pub fn add_worktree(&self, commit: &str) -> Self {
        let mut worktree = Self::empty("repo", &self.rush_version);
        worktree.stores_learned_outputs = self.stores_learned_outputs;
        self.git(&format!(
            "worktree add --quiet --detach {} {commit}",
            worktree.root.display()
        ));
        worktree.write("common/temp/last-link.flag", "{}\n");
        let rush_json: Value = serde_json::from_str(&worktree.read("rush.json")).unwrap();
        for project in rush_json["projects"].as_array().unwrap() {
            let folder = project["projectFolder"].as_str().unwrap();
            worktree.write(format!("{folder}/.rush/temp/shrinkwrap-deps.json"), "{}\n");
        }
        worktree
    }

    /// Holds the scripts that run `gate NAME`, and the steps with that label.
    pub fn gate(&self, name: &str) -> Gate {
        Gate::new(&self.base.join("gates"), name)
    }

    /// Takes the repository lock as native Rush would, until the result is released.
    #[track_caller]
    pub fn hold_lock(&self) -> HeldLock {
        let mut gate = self.gate("held-lock");
        let holder = self.command("hold-lock").args(["gate", "held-lock"]).start();
        gate.wait_for_arrival();
        HeldLock { gate, holder }
    }

    /// From now on, steps with that label end by running `script`, such as `exit 3`. No input changes.
    pub fn set_behaviour(&self, label: &str, script: &str) {
        fs::write(self.base.join("behaviours").join(label.replace('/', "_")), script).unwrap();
    }

    /// The steps that have started since the last take, in order.
    pub fn take_runs(&self) -> Vec<Run> {
        let mut runs = runs::read_all(&self.base.join("runs"));
        runs.split_off(self.taken_runs.swap(runs.len(), Ordering::Relaxed))
    }

    /// The labels of [`Self::take_runs`].
    pub fn take_ran(&self) -> Vec<String> {
        self.take_runs().into_iter().map(|run| run.label).collect()
    }

    /// The same by name, for steps whose order is free.
    pub fn take_ran_sorted(&self) -> Vec<String> {
        let mut labels = self.take_ran();
        labels.sort();
        labels
    }

    /// The entries in `common/temp/telemetry`, oldest first. The folder is removed.
    pub fn take_telemetry(&self) -> Vec<Value> {
        let folder = self.path("common/temp/telemetry");
        let mut paths: Vec<_> = folder.read_dir().unwrap().map(|file| file.unwrap().path()).collect();
        paths.sort();
        let mut entries = Vec::new();
        for path in paths {
            entries.extend(serde_json::from_str::<Vec<Value>>(&self.read(path)).unwrap());
        }
        self.remove(folder);
        entries
    }

    /// A build must succeed, and run exactly these steps, in any order.
    #[track_caller]
    pub fn check_build(&self, expected: &[&str]) -> Output {
        self.check_ran(&mut self.client("--explain build"), expected)
    }

    /// The same for any command.
    #[track_caller]
    pub fn check_ran(&self, command: &mut Command, expected: &[&str]) -> Output {
        let output = command.run().success();
        assert_eq!(self.take_ran_sorted(), expected, "{output}");
        output
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        let output = self.run("daemon status --json");
        serde_json::from_str(&output.stdout).unwrap_or_else(|error| panic!("{error}: {output}"))
    }

    /// The daemon must be running.
    #[track_caller]
    pub fn watch_status(&self) -> StatusWatch {
        StatusWatch::new(self.start("daemon status --json --watch"))
    }

    #[track_caller]
    pub fn wait_for_state(&self, state: &str) -> Value {
        self.watch_status().wait_for_state(state)
    }

    #[track_caller]
    pub fn daemon_pid(&self) -> Pid {
        Pid::from_raw(serde_json::from_value(self.status()["pid"].take()).expect("a running daemon"))
    }
}

pub struct HeldLock {
    gate: Gate,
    holder: Process,
}

impl HeldLock {
    #[track_caller]
    pub fn release(self) {
        self.gate.release();
        self.holder.finish().success();
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let daemons = listeners(&self.base.join("run"));
        if !daemons.is_empty() && self.root.is_dir() {
            let _ = self.start("daemon stop").finish_within(STOP_TIMEOUT);
        }
        for daemon in daemons.into_iter().filter(|&daemon| is_alive(daemon)) {
            let _ = kill(daemon, Signal::SIGKILL);
        }
    }
}

/// Who listens on the sockets under `folder`. The kernel can tell even for a daemon that no longer answers.
fn listeners(folder: &Path) -> Vec<Pid> {
    let mut pids = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let Ok(kind) = entry.file_type() else { continue };
        if kind.is_dir() {
            pids.extend(listeners(&entry.path()));
        } else if kind.is_socket()
            && let Ok(socket) = UnixStream::connect(entry.path())
            && let Ok(peer) = getsockopt(&socket, PeerCredentials)
            && peer.pid() > 0
            && Pid::from_raw(peer.pid()) != Pid::this()
        {
            pids.push(Pid::from_raw(peer.pid()));
        }
    }
    pids
}
