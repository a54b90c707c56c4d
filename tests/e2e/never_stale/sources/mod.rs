//! Changes sources, outputs and records at random. After each step, a build must give what a clean one would, from
//! the inputs that git lists.

mod changes;
mod reference;

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::trace::Trace;
use crate::support::{Random, Workspace};
use reference::{PROJECTS, Project, SCRIPT};

#[test]
fn with_skip_files() {
    check(false);
}

#[test]
fn with_the_build_cache() {
    check(true);
}

fn check(has_cache: bool) {
    let mut world = World::new(super::seed(), has_cache);
    for step in 0..super::step_count(60) {
        world.trace.begin_step(step);
        world.step();
    }
}

struct World {
    workspace: Workspace,
    random: Random,
    has_cache: bool,
    trace: Trace,
    /// The file that was edited last, and what it held before.
    last_edit: Option<(String, Option<String>)>,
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
    fn new(seed: u64, has_cache: bool) -> Self {
        let mut builder = Workspace::builder(&PROJECTS.join(","))
            .cache(has_cache)
            .file("compile.sh", SCRIPT);
        for (index, name) in PROJECTS.into_iter().enumerate() {
            let package = reference::package_json(name, 0, &PROJECTS[index.saturating_sub(1)..index]);
            builder = builder.file(&format!("{name}/package.json"), &package);
        }
        Self {
            workspace: builder.create(),
            random: Random::new(seed << 1 | u64::from(has_cache)),
            has_cache,
            trace: Trace::default(),
            last_edit: None,
            cache_ids: Vec::new(),
            since_check: SinceCheck::default(),
        }
    }

    fn step(&mut self) {
        for _ in 0..self.random.range(1..5) {
            self.change();
        }
        let disguised = self.random.chance(10).then(|| self.edit_in_disguise()).flatten();
        self.check_build();
        if self.random.chance(5) {
            self.check_that_nothing_is_left_to_do();
        }
        // git compares times in whole seconds, and would itself miss a second such edit once it had staged this one.
        disguised
            .into_iter()
            .for_each(|path| self.workspace.write(&path, self.workspace.read(&path)));
    }

    fn check_build(&mut self) {
        let cache_log = |name: &str| self.workspace.path(format!("{name}/rush-logs/{name}.build.cache.log"));
        PROJECTS
            .into_iter()
            .for_each(|name| drop(fs::remove_file(cache_log(name))));
        let output = self.workspace.run("build").success();
        let projects = Project::read_all(&self.workspace);
        let (outputs, cache_ids) = (
            reference::clean_outputs(&self.workspace),
            reference::cache_ids(&projects),
        );
        for (index, project) in projects.iter().enumerate() {
            let name = project.name;
            assert_eq!(
                self.workspace.read(format!("{name}/dist/out")),
                outputs[index],
                "stale: {output}"
            );
            if !self.has_cache {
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
        (self.cache_ids, self.since_check) = (cache_ids, SinceCheck::default());
    }

    fn check_that_nothing_is_left_to_do(&mut self) {
        if self.random.chance(30) {
            self.stop_daemon();
        }
        let stamps = || {
            let files = PROJECTS.map(|name| self.workspace.path(format!("{name}/dist/out")).metadata().unwrap());
            files.map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
        };
        let before = stamps();
        let output = self.workspace.run("--explain build").success();
        assert_eq!(stamps(), before, "needless work: {output}");
    }
}
