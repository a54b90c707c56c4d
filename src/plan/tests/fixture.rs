//! A temporary Rush repository, with the parts of the daemon that planning needs and a loop that drives them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::base::{Environment, FileStamp, Umask};
use crate::helpers::Helpers;
use crate::history::History;
use crate::inputs::Tracker;
use crate::plan::{AdmissionKey, BuildContext, Invocation, PlanJob, Planner, Resolved, ResolvedBuild, Resolver, Task};
use crate::protocol::InvocationKind;
use crate::reactor::{ChildEvent, Reactor, Turn};
use crate::store::Spawner;
use crate::workspace::Refusal;

const HANG_TIMEOUT: Duration = Duration::from_secs(60);

const CORES: u32 = 2;

pub struct PlanFixture {
    pub root: PathBuf,
    pub environment: Environment,
    pub planner: Planner,
    pub tracker: Tracker,
    pub helpers: Helpers,
    pub history: History,
    pub reactor: Reactor,
    /// Those that belong to neither a helper nor the tracker, along with the tracker's.
    pub child_events: Vec<ChildEvent>,
    _folder: TempDir,
}

impl PlanFixture {
    /// `layout` lists projects with their dependencies, as in `a b:a c:a,b`. Each builds with `sh build.sh`.
    pub fn new(layout: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let home = folder.path().canonicalize().unwrap();
        let root = home.join("repo");
        fs::create_dir(&root).unwrap();

        let mut environment = Environment::default();
        environment.set("HOME", home.to_str().unwrap());
        environment.set("GIT_CONFIG_NOSYSTEM", "1");
        environment.set(
            "PATH",
            format!("{}/bin:{}", home.display(), std::env::var("PATH").unwrap()),
        );
        let fixture = Self {
            environment,
            planner: Planner::new(root.clone(), CORES),
            tracker: Tracker::new(&root),
            helpers: Helpers::default(),
            history: History::new(&root.join("common/temp")),
            reactor: Reactor::new().unwrap(),
            child_events: Vec::new(),
            root,
            _folder: folder,
        };
        fixture.create_repository(layout);
        fixture
    }

    fn create_repository(&self, layout: &str) {
        let mut entries = Vec::new();
        for project in layout.split_whitespace() {
            let (name, dependencies) = project.split_once(':').unwrap_or((project, ""));
            let dependencies: Value = dependencies
                .split_terminator(',')
                .map(|name| (name, "workspace:*"))
                .collect();
            let scripts = json!({"build": "sh build.sh", "_phase:build": "sh build.sh", "_phase:test": "true"});
            let package = json!({"name": name, "version": "1.0.0", "scripts": scripts, "dependencies": dependencies});
            self.write(&format!("{name}/package.json"), package);
            self.write(
                &format!("{name}/build.sh"),
                "mkdir -p lib; echo made > lib/out; echo built",
            );
            self.write(&format!("{name}/.rush/temp/shrinkwrap-deps.json"), "{}");
            let settings = json!([{"operationName": "build", "outputFolderNames": ["lib"]}]);
            self.write(
                &format!("{name}/config/rush-project.json"),
                json!({"operationSettings": settings}),
            );
            entries.push(json!({"packageName": name, "projectFolder": name}));
        }
        self.write(
            "rush.json",
            json!({"rushVersion": "5.179.0", "pnpmVersion": "9.15.9", "projects": entries}),
        );
        self.write("common/temp/last-link.flag", "{}");
        self.write(".gitignore", "lib\ntemp\nrush-logs\nnode_modules\n");

        let mut shell = self.environment.command("sh", &self.root).unwrap();
        shell.args([
            "-c",
            "git init -q && git add -A && git -c user.name=t -c user.email=t@t commit -qm first",
        ]);
        assert!(shell.status().unwrap().success());
    }

    /// Returns once the file is so old that its stamp is trusted.
    pub fn write_settled(&self, path: &str, text: impl ToString) {
        self.write(path, text);
        let stamp = FileStamp::at(&self.root.join(path)).unwrap();
        while !stamp.was_settled(SystemTime::now()) {
            std::thread::yield_now();
        }
    }

    pub fn write(&self, path: &str, text: impl ToString) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.to_string()).unwrap();
    }

    /// The text of a JSON file, with one key at its top set.
    pub fn json_with(&self, path: &str, key: &str, value: Value) -> String {
        let mut file: Value = serde_json::from_slice(&fs::read(self.root.join(path)).unwrap()).unwrap();
        file[key] = value;
        file.to_string()
    }

    /// Puts a script named `node` first on the `PATH`, as a version manager does.
    pub fn install_node_shim(&self, version: &str) {
        self.write("../node-version", version);
        let shim = self.root.join("../bin/node");
        if !shim.exists() {
            // A child writes it, since a descriptor that another test's fork has copied would make it "text file busy".
            self.write("../bin/source", "#!/bin/sh\ncat \"$HOME/node-version\"\n");
            let mut copy = self.environment.command("cp", &self.root).unwrap();
            assert!(copy.args(["../bin/source", "../bin/node"]).status().unwrap().success());
            fs::set_permissions(shim, fs::Permissions::from_mode(0o755)).unwrap();
        }
    }

    /// Forgets all that is remembered, as a new daemon would have.
    pub fn restart(&mut self) {
        self.tracker.stop(&mut self.reactor.children);
        self.planner = Planner::new(self.root.clone(), CORES);
        self.tracker = Tracker::new(&self.root);
    }

    /// Takes turns until `poll` is ready.
    pub fn run_until<T>(&mut self, mut poll: impl FnMut(&mut Self, &Turn) -> Poll<T>) -> T {
        let give_up_at = Instant::now() + HANG_TIMEOUT;
        loop {
            let turn = Turn::start();
            assert!(turn.now() < give_up_at, "nothing has woken the loop");
            for event in self.reactor.children.gather(turn.now()) {
                if self.helpers.owns(event.child()) {
                    self.helpers.handle(event);
                } else {
                    self.tracker.handle(&event);
                    self.child_events.push(event);
                }
            }
            self.tracker.advance(&mut self.reactor.children, &turn);

            let result = poll(self, &turn);
            let mut spawner = Spawner {
                children: &mut self.reactor.children,
                lease: None,
            };
            self.helpers.flush(&mut spawner, &turn);
            if let Poll::Ready(value) = result {
                return value;
            }
            let is_busy = turn.wants_another() || self.tracker.has_unchecked_paths();
            let deadline = if is_busy { turn.now() } else { give_up_at };
            self.reactor.poll(Some(deadline)).unwrap();
        }
    }

    /// Has the tracker catch up, under the fixture's environment.
    pub fn sync(&mut self) {
        let view = self.tracker.view(&self.environment);
        let token = self.tracker.sync(&view);
        self.run_until(|fixture, _| {
            if fixture.tracker.is_synced(&token) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        });
    }

    /// `line` starts with `rush` or `rushx`, and may have `--dry-run` after that. `rushx` runs in the project `a`.
    pub fn resolve(&mut self, line: &str, queued_as: Option<AdmissionKey>) -> Result<Resolved, Refusal> {
        let (program, arguments) = line.split_once(' ').unwrap();
        let (kind, cwd) = match program {
            "rushx" => (InvocationKind::Rushx, self.root.join("a")),
            _ => (InvocationKind::Rush, self.root.clone()),
        };
        let words = arguments.split_whitespace().filter(|&word| word != "--dry-run");
        let invocation = Invocation {
            is_later_watch_pass: false,
            kind,
            argv: words.map(str::to_owned).collect(),
            cwd,
            environment: Rc::new(self.environment.clone()),
            umask: Umask::DEFAULT,
            fifo_variables: Default::default(),
            limits: Default::default(),
            is_dry_run: arguments.starts_with("--dry-run"),
            resets_state: false,
        };
        let config = self.planner.config_loader.current(&mut self.tracker)?;
        let mut resolver = Resolver::new(Rc::new(invocation), Some(config), queued_as);
        self.run_until(|fixture, _| resolver.poll(&mut fixture.planner, &mut fixture.helpers))
    }

    pub fn resolve_build(&mut self, line: &str) -> Result<Rc<ResolvedBuild>, Refusal> {
        match self.resolve(line, None)?.task {
            Task::Build(build) => Ok(build),
            _ => panic!("{line} is no build"),
        }
    }

    pub fn plan_resolved(&mut self, build: Rc<ResolvedBuild>) -> Result<Option<BuildContext>, Refusal> {
        let mut job = PlanJob::new(build);
        self.run_until(|fixture, turn| {
            let keys = &mut fixture.history.keys;
            job.poll(
                &mut fixture.planner,
                &mut fixture.tracker,
                &mut fixture.helpers,
                keys,
                turn,
            )
        })
    }

    pub fn try_plan(&mut self, line: &str) -> Result<Option<BuildContext>, Refusal> {
        let build = self.resolve_build(line)?;
        self.plan_resolved(build)
    }

    #[track_caller]
    pub fn plan(&mut self, line: &str) -> Rc<BuildContext> {
        Rc::new(self.try_plan(line).unwrap().unwrap())
    }
}

impl Drop for PlanFixture {
    fn drop(&mut self) {
        self.tracker.stop(&mut self.reactor.children);
    }
}
