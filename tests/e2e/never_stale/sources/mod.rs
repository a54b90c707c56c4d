//! Changes sources, outputs and records at random. After each step, a build must give what a clean one would, from
//! the inputs that git lists. No build may remove or change a file that the test has made.

mod changes;
mod copies;
mod own_files;
mod reference;

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::trace::Trace;
use crate::support::{Launch, Output, Random, Reuse, Workspace};
use own_files::OwnFiles;
use reference::{PROJECTS, Project, SCRIPT};

#[test]
fn with_skip_files() {
    check(Reuse::SkipFiles);
}

#[test]
fn with_the_build_cache() {
    check(Reuse::BuildCache);
}

fn check(reuse: Reuse) {
    let mut world = World::new(super::seed(), reuse);
    for step in 0..super::step_count(60) {
        world.trace.begin_step(step);
        world.step();
    }
}

struct World {
    workspace: Workspace,
    random: Random,
    reuse: Reuse,
    trace: Trace,
    /// The file that was edited last, and what it held before.
    last_edit: Option<(String, Option<String>)>,
    /// The file that a hook of the next build edits.
    edited_by_hook: Option<String>,
    /// The cache id of each project at the last check.
    cache_ids: Vec<String>,
    since_check: SinceCheck,
}

#[derive(Default)]
struct SinceCheck {
    has_built: bool,
    // Damage to outputs that the daemon has no record of cannot be seen, so these two never meet.
    has_damaged_outputs: bool,
    has_bypassed_records: bool,
}

impl World {
    fn new(seed: u64, reuse: Reuse) -> Self {
        let mut builder = Workspace::builder(&PROJECTS.join(","))
            .cache(reuse == Reuse::BuildCache)
            .file("compile.sh", SCRIPT);
        for (index, name) in PROJECTS.into_iter().enumerate() {
            let package = reference::package_json(name, 0, &PROJECTS[index.saturating_sub(1)..index]);
            builder = builder.file(&format!("{name}/package.json"), &package);
            builder = builder.json(
                &format!("{name}/config/rush-project.json"),
                reference::rush_project_json(),
            );
        }
        Self {
            workspace: builder.create(),
            random: Random::new(match reuse {
                Reuse::SkipFiles => 2 * seed,
                Reuse::BuildCache => 2 * seed + 1,
            }),
            reuse,
            trace: Trace::default(),
            last_edit: None,
            edited_by_hook: None,
            cache_ids: Vec::new(),
            since_check: SinceCheck::default(),
        }
    }

    fn step(&mut self) {
        for _ in 0..self.random.range(1..5) {
            self.change();
        }
        let edited_with_old_times = if self.random.chance(10) {
            self.edit_keeping_times()
        } else {
            None
        };
        self.check_build();
        if self.random.chance(5) {
            self.check_that_nothing_is_left_to_do();
        }
        // git compares times in whole seconds, and would itself miss a second such edit once it had staged this one.
        if let Some(path) = edited_with_old_times {
            self.workspace.write(&path, self.workspace.read(&path));
        }
    }

    /// Every build goes through here, so that none can lose a file unnoticed.
    fn run_client(&mut self, arguments: &str) -> Output {
        let mut own_files = OwnFiles::read(&self.workspace);
        if let Some(path) = self.edited_by_hook.take() {
            own_files.leave_out(&self.workspace.path(path));
        }
        let output = self.workspace.run(arguments);
        own_files.check_unchanged(&output);
        output
    }

    fn run_shell(&mut self, script: &str) {
        self.trace.push(script);
        self.workspace.command("sh").args(["-c", script]).run().success();
    }

    fn check_build(&mut self) {
        let root = self.workspace.root().to_owned();
        let cache_log = |name: &str| root.join(format!("{name}/rush-logs/{name}.build.cache.log"));
        for name in PROJECTS {
            let _ = fs::remove_file(cache_log(name));
        }
        let output = self.run_client("build").success();
        let projects = Project::read_all(&self.workspace);
        let outputs = reference::clean_outputs(&self.workspace);
        let cache_ids = reference::cache_ids(&projects);
        for (index, project) in projects.iter().enumerate() {
            let name = project.name;
            assert_eq!(
                self.workspace.read(format!("{name}/dist/out")),
                outputs[index],
                "stale: {output}"
            );
            if self.reuse == Reuse::SkipFiles {
                assert_eq!(
                    project.read_skip_file(&self.workspace),
                    Some(project.skip_file()),
                    "{output}"
                );
            } else if let Ok(log) = fs::read_to_string(cache_log(name)) {
                assert!(
                    log.contains(&cache_ids[index]),
                    "{name} should have {}: {log}{output}",
                    cache_ids[index]
                );
            } else if !self.since_check.has_built {
                assert_eq!(
                    self.cache_ids.get(index),
                    Some(&cache_ids[index]),
                    "{name} was skipped: {output}"
                );
            }
        }
        self.cache_ids = cache_ids;
        self.since_check = SinceCheck::default();
    }

    fn check_that_nothing_is_left_to_do(&mut self) {
        if self.random.chance(30) {
            self.stop_daemon();
        }
        let stamps = |workspace: &Workspace| {
            let files = PROJECTS.map(|name| workspace.path(format!("{name}/dist/out")).metadata().unwrap());
            files.map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
        };
        let before = stamps(&self.workspace);
        let output = self.run_client("--explain build").success();
        assert_eq!(stamps(&self.workspace), before, "needless work: {output}");
    }
}
