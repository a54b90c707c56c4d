//! Several worktrees switch between commits and build at once, while a tiny limit has their entries evicted.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use super::script::{CleanRun, OUTPUTS, PROJECTS};
use super::{World, builder};
use crate::never_stale::{seed, step_count};
use crate::support::inspection::{children, wait_for_death};
use crate::support::{Builder, Output, Random};

const WORKTREES_MAX: usize = 3;
const COMMITS_MAX: usize = 8;
/// No script's listing shows it.
const NOTES: &str = "dist/.notes";

#[test]
fn with_learned_outputs() {
    check(builder(), 0);
}

#[test]
fn with_the_build_cache() {
    check(builder().cache(true), 1);
}

fn check(builder: Builder, variant: u64) {
    let builder = builder
        .store_learned_outputs()
        .json("common/config/rushd.json", json!({ "cacheMegabytesMax": 1 }));
    let mut main = World::new(builder.create(), seed());
    main.is_worktree = true;
    main.workspace.link("shared/link", "one");
    let mut repository = Repository {
        worlds: vec![main],
        commits: Vec::new(),
        random: Random::new(2 * seed() + variant),
        has_build_cache: variant == 1,
        restore_count: 0,
    };
    repository.commit(0);

    for step in 0..step_count(100) {
        for world in &mut repository.worlds {
            world.trace.begin_step(step);
        }
        repository.step();
    }
    assert!(repository.restore_count > 0);
    eprintln!("{} restores", repository.restore_count);
}

struct Repository {
    /// The main worktree is the first.
    worlds: Vec<World>,
    commits: Vec<String>,
    random: Random,
    has_build_cache: bool,
    restore_count: usize,
}

impl Repository {
    fn step(&mut self) {
        let index = self.random.range(0..self.worlds.len());
        match self.random.range(0..100) {
            0..30 => self.switch(index),
            30..40 => self.commit(index),
            40..43 if self.worlds.len() < WORKTREES_MAX => self.add_worktree(),
            43..45 if index > 0 => {
                self.remove_worktree(index);
                return;
            }
            45..48 if !self.has_build_cache => self.toggle_notes(index),
            48..50 => self.kill_during_build(index),
            _ => {
                self.worlds[index].change();
                while self.random.chance(20) {
                    self.worlds[index].change();
                }
            }
        }

        let mut building = vec![index];
        for other in 0..self.worlds.len() {
            if other != index && self.random.chance(15) {
                self.switch(other);
                building.push(other);
            }
        }
        self.build_at_once(&building);
    }

    fn commit(&mut self, index: usize) {
        let workspace = &self.worlds[index].workspace;
        workspace.commit();
        self.commits.push(workspace.git("rev-parse HEAD"));
        if self.commits.len() > COMMITS_MAX {
            self.commits.remove(self.random.range(0..COMMITS_MAX));
        }
    }

    fn switch(&mut self, index: usize) {
        let commit = self.random.pick(&self.commits);
        let world = &mut self.worlds[index];
        world.trace.push(format!("switch to {commit}"));
        world.workspace.git("add --all");
        world
            .workspace
            .git(&format!("checkout --quiet --force --detach {commit}"));
        world.last_edit = None;
    }

    fn add_worktree(&mut self) {
        let commit = self.random.pick(&self.commits);
        let worktree = self.worlds[0].workspace.add_worktree(commit);
        let mut world = World::new(worktree, self.random.next_u64());
        world.is_worktree = true;
        world.trace.push(format!("new worktree at {commit}"));
        self.worlds.push(world);
    }

    /// The main worktree builds meanwhile.
    fn remove_worktree(&mut self, index: usize) {
        let removed = self.worlds.remove(index);
        self.switch(0);
        let main = &mut self.worlds[0];
        let build = main.workspace.start("--json --explain build");
        drop(removed);
        main.workspace.git("worktree prune");
        self.restore_count += check_build(main, &build.finish());
    }

    fn toggle_notes(&mut self, index: usize) {
        let world = &mut self.worlds[index];
        let project = PROJECTS[world.project()];
        let notes = format!("{project}/{NOTES}");
        world.trace.push(format!("toggle {notes}"));
        if world.workspace.exists(&notes) {
            world.workspace.remove(&notes);
        } else if world.workspace.exists(format!("{project}/dist")) {
            world.workspace.write(&notes, "mine");
        }
    }

    /// The daemon and its helpers die at some point of a store, a restore or an eviction.
    fn kill_during_build(&mut self, index: usize) {
        self.switch(index);
        let world = &mut self.worlds[index];
        // An incremental script that is killed misleads itself.
        for project in PROJECTS {
            world.remove(&format!("{project}/src/incremental"));
        }
        world.workspace.run("daemon start").success();
        let daemon = world.workspace.daemon_pid();
        let mut build = world.workspace.start("--json build");
        for _ in 0..self.random.range(2..9) {
            if build.next_line().contains("\"planEnd\"") {
                break;
            }
        }
        world.trace.push("kill -9");
        // Finding the children takes some milliseconds, in which the build goes on.
        for pid in [children(daemon), vec![daemon]].concat() {
            let _ = kill(pid, Signal::SIGKILL);
        }
        wait_for_death(daemon);
        build.finish();
    }

    fn build_at_once(&mut self, building: &[usize]) {
        let mut builds = Vec::new();
        for &index in building {
            let world = &mut self.worlds[index];
            world.trace.push("build");
            let before = files_of_people(world.workspace.root());
            builds.push((before, world.workspace.start("--json --explain build")));
        }
        if self.random.chance(1) {
            self.worlds[0].workspace.run("daemon cache prune --all").success();
        }
        for (&index, (before, build)) in building.iter().zip(builds) {
            let world = &mut self.worlds[index];
            let output = build.finish();
            self.restore_count += check_build(world, &output);
            assert_eq!(files_of_people(world.workspace.root()), before, "{output}");
        }
    }
}

/// Returns how many operations it has restored.
fn check_build(world: &mut World, output: &Output) -> usize {
    let mut statuses = BTreeMap::new();
    for line in output.stdout.lines() {
        let event: Value = serde_json::from_str(line).unwrap();
        if event["type"] == "operationEnd" {
            let name = event["operation"].as_str().unwrap().to_owned();
            world.trace.push(format!("  {name}: {}", event["status"]));
            statuses.insert(name, event["status"].clone());
        } else if event["type"] == "operationStart" || line.contains("rushd: ") {
            world.trace.push(format!("  {line}"));
        }
    }

    let mut expected_code = 0;
    for (project, name) in PROJECTS.into_iter().enumerate() {
        let clean = CleanRun::of(world.workspace.root(), project);
        let read = |output| fs::read_to_string(world.workspace.path(format!("{name}/dist/{output}"))).ok();
        assert_eq!(OUTPUTS.map(read), clean.outputs(), "{name} is stale: {output}");
        assert_eq!(statuses[name] == "successWithWarnings", clean.warns, "{name}: {output}");
        if clean.warns {
            expected_code = 1;
        }
    }
    assert_eq!(output.code(), expected_code, "{output}");
    statuses.values().filter(|status| *status == "fromCache").count()
}

/// The inode and change time of every file in the projects that no run writes.
fn files_of_people(root: &Path) -> BTreeMap<PathBuf, (u64, i64, i64)> {
    let mut files = BTreeMap::new();
    let mut paths = Vec::from(PROJECTS.map(|project| root.join(project)));
    paths.push(root.join("shared"));
    while let Some(path) = paths.pop() {
        let metadata = path.symlink_metadata().unwrap();
        let is_output = OUTPUTS.iter().any(|name| path.ends_with(Path::new("dist").join(name)));
        if metadata.is_dir() && !path.ends_with(".rush") && !path.ends_with("rush-logs") {
            paths.extend(fs::read_dir(&path).unwrap().map(|child| child.unwrap().path()));
        } else if !metadata.is_dir() && !is_output {
            files.insert(path, (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()));
        }
    }
    files
}
