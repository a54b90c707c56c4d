//! A temporary checkout with a tracker on it, and the loop that drives the tracker.

use std::path::{Path, PathBuf};
use std::process::Output;
use std::time::{Duration, Instant, SystemTime};

use tempfile::TempDir;

use super::fresh_snapshot::{FreshSnapshot, PathsAndIds};
use crate::base::{Environment, FileStamp};
use crate::inputs::{GitView, InputRules, InputSet, InputSpec, NoSnapshot, ProjectLayout, SyncToken, Tracker};
use crate::reactor::{EventSource, Reactor, Turn};

const PROJECTS: [&str; 3] = ["a", "a/nested", "b"];

const HANG_TIMEOUT: Duration = Duration::from_secs(60);

/// Shell functions for the scripts of the tests.
const FUNCTIONS: &str = r#"
put() { mkdir -p -- "$(dirname -- "$1")" && printf "$2" > "$1"; }
commit() { git add -A && git commit -qm change --allow-empty; }
install() { for p in a a/nested b; do put $p/.rush/temp/shrinkwrap-deps.json "{$p}"; done; }
projects() { for p in a a/nested b; do put $p/package.json $p; put $p/src/x "x $p"; put $p/src/deep/y y; done; install; }
ignores() { put .gitignore 'lib/\ntemp/\nnode_modules\n*.log\n'; }
"#;

pub const NO_COMMANDS: [&str; 0] = [];

/// Three installed projects, all committed.
pub const STANDARD: &str = "git init -q; ignores; projects; commit";

pub struct Fixture {
    pub tracker: Tracker,
    pub environment: Environment,
    pub rush_root: PathBuf,
    pub layout: ProjectLayout,
    /// One for each project.
    pub input_sets: Vec<InputSet>,
    /// As of the last sync.
    pub view: GitView,
    pub reactor: Reactor,
    symlinks_are_files: bool,
    folder: TempDir,
}

impl Fixture {
    /// Runs `setup` in an empty folder. The folder that it ends in is the Rush root.
    pub fn new(setup: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let home = folder.path().canonicalize().unwrap();
        let environment = environment_in(&home);

        let output = run(
            &environment,
            &home,
            &format!("set -e; mkdir repo; cd repo; {setup}; pwd -P"),
        );
        assert!(
            output.status.success(),
            "{setup}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        let rush_root = PathBuf::from(String::from_utf8(output.stdout).unwrap().lines().last().unwrap());

        let mut tracker = Tracker::new(&rush_root);
        let reactor = Reactor::new().unwrap();
        reactor
            .register(tracker.descriptor().unwrap(), EventSource::FileEvents)
            .unwrap();
        let mut fixture = Self {
            layout: tracker.layout(Vec::new(), InputRules::default()),
            view: tracker.view(&environment),
            tracker,
            environment,
            rush_root,
            input_sets: Vec::new(),
            reactor,
            symlinks_are_files: false,
            folder,
        };
        fixture.configure(InputRules::default());
        fixture
    }

    pub fn configure(&mut self, rules: InputRules) {
        self.symlinks_are_files = rules.symlinks_are_files;
        self.layout = self.tracker.layout(PROJECTS.map(PathBuf::from).into(), rules);
        self.input_sets.clear();
        for project in 0..PROJECTS.len() {
            let spec = InputSpec {
                project,
                ..InputSpec::default()
            };
            self.input_sets.push(self.tracker.declare(&self.layout, spec).unwrap());
        }
    }

    pub fn try_sh(&self, script: &str) -> Output {
        run(&self.environment, &self.rush_root, script)
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.try_sh(&format!("set -e; {script}"));
        assert!(
            output.status.success(),
            "{script}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
    }

    /// Returns whether the tracker asks for another turn.
    pub fn advance(&mut self) -> bool {
        let turn = Turn::start();
        self.tracker.advance(&mut self.reactor.children, &turn);
        turn.wants_another()
    }

    pub fn go_idle(&mut self) {
        self.tracker.go_idle(&mut self.reactor.children, &Turn::start());
    }

    /// Asks for a sync under the present `environment`.
    pub fn start_sync(&mut self) -> SyncToken {
        self.view = self.tracker.view(&self.environment);
        self.tracker.sync(&self.view)
    }

    /// Turns the loop as the daemon does.
    pub fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let give_up_at = Instant::now() + HANG_TIMEOUT;
        loop {
            let has_more = self.advance();
            if is_done(self) {
                return;
            }

            let deadline = if has_more { Instant::now() } else { give_up_at };
            let ready = self.reactor.poll(Some(deadline)).unwrap();
            assert!(Instant::now() < give_up_at, "the tracker hangs");
            for event in self.reactor.children.gather(Instant::now()) {
                self.tracker.handle(&event);
            }
            if !ready.is_empty() {
                self.tracker.read_events();
            }
        }
    }

    pub fn sync(&mut self) {
        let token = self.start_sync();
        self.run_until(|fixture| fixture.tracker.is_synced(&token));
    }

    /// Syncs until the tracker no longer doubts files for being brand new.
    pub fn settle(&mut self) {
        let give_up_at = SystemTime::now() + HANG_TIMEOUT;
        loop {
            let token = self.start_sync();
            if self.tracker.is_synced(&token) {
                return;
            }
            self.run_until(|fixture| fixture.tracker.is_synced(&token));
            assert!(SystemTime::now() < give_up_at, "the tracker never settles");
        }
    }

    /// Waits until `path` is too old to be doubted for being brand new.
    pub fn wait_until_settled(&self, path: &str) {
        let stamp = FileStamp::at(&self.rush_root.join(path)).unwrap();
        while !stamp.was_settled(SystemTime::now()) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// The git commands that a sync starts, in alphabetical order.
    pub fn commands_of_sync(&mut self) -> Vec<String> {
        let trace = self.folder.path().join("trace");
        std::fs::write(&trace, "").unwrap();
        self.sync();
        let trace = std::fs::read_to_string(trace).unwrap();
        let commands = trace
            .lines()
            .filter_map(|line| line.split_once("built-in: git ")?.1.split(' ').next());
        let mut commands: Vec<_> = commands.map(str::to_owned).collect();
        commands.sort();
        commands
    }

    pub fn files(&self, input_set: &InputSet) -> Result<PathsAndIds, NoSnapshot> {
        let files = self.tracker.files(&self.view, input_set)?;
        let entries = files.entries().map(|(path, id)| (path.into_owned(), id.to_string()));
        Ok(entries.collect())
    }

    /// Syncs and compares with a fresh snapshot. Returns whether there is a snapshot.
    #[track_caller]
    pub fn check(&mut self, context: &str) -> bool {
        self.sync();
        let warm: Result<Vec<_>, _> = self.input_sets.iter().map(|set| self.files(set)).collect();

        let git_root = self
            .rush_root
            .ancestors()
            .find(|folder| folder.join(".git").exists())
            .unwrap_or(&self.rush_root);
        let projects = PROJECTS.map(|project| self.rush_root.strip_prefix(git_root).unwrap().join(project));
        let fresh_snapshot = FreshSnapshot {
            environment: &self.environment,
            symlinks_are_files: self.symlinks_are_files,
        };
        let fresh = fresh_snapshot.lists(git_root, &projects);
        assert_eq!(
            warm.as_ref().ok(),
            fresh.as_ref(),
            "{context}\n{:?}",
            warm.as_ref().err()
        );
        fresh.is_some()
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.go_idle();
            self.run_until(|fixture| fixture.reactor.children.is_empty());
        }
    }
}

/// Gives git a configuration of its own in `home`, and has it trace its commands there.
fn environment_in(home: &Path) -> Environment {
    let settings = "[user]\nname=t\nemail=t@example.com\n[init]\ndefaultBranch=main\n\
                    [protocol \"file\"]\nallow=always\n[maintenance]\nauto=false\n";
    std::fs::write(home.join(".gitconfig"), settings).unwrap();

    let mut environment = Environment::default();
    environment.set("PATH", std::env::var("PATH").unwrap());
    environment.set("HOME", home.to_str().unwrap());
    environment.set("GIT_CONFIG_NOSYSTEM", "1");
    environment.set("GIT_TRACE", home.join("trace").to_str().unwrap());
    environment
}

fn run(environment: &Environment, folder: &Path, script: &str) -> Output {
    let mut sh = environment.command("sh", folder).unwrap();
    sh.env_remove("GIT_TRACE")
        .arg("-c")
        .arg(format!("{FUNCTIONS}{script}"))
        .output()
        .unwrap()
}
