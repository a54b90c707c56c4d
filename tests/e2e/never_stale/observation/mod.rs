//! Changes what observed scripts read, probe and list, at random. After each build the outputs must be those of a clean
//! one, and no script may have run without a change in what it used. A model of the script says both.

mod changes;
mod last_run;
mod script;
mod worktrees;

use std::fs;
use std::ops::RangeInclusive;

use serde_json::Value;

use super::trace::Trace;
use crate::support::{Builder, Output, Random, Workspace};
use last_run::{LastRun, Work};
use script::{CleanRun, OUTPUTS, PROJECTS, SCRIPT};

const LAST_PROJECT: usize = PROJECTS.len() - 1;

#[test]
fn with_learned_outputs() {
    check(builder(), 0);
}

#[test]
fn with_declared_outputs() {
    check(builder().declare_outputs(), 1);
}

#[test]
fn with_the_build_cache() {
    check(builder().cache(true), 2);
}

fn builder() -> Builder {
    let mut builder = Workspace::builder("c -> b -> a")
        .file("build.sh", SCRIPT)
        .file("shared/one", "text 1\n")
        .file("shared/two", "text 2\n");
    for (project, name) in PROJECTS.into_iter().enumerate() {
        builder = builder
            .file(&format!("{name}/.gitignore"), changes::IGNORED_LINK)
            .script(name, "build", &script::command(project))
            .file(&format!("{name}/src/main.txt"), "read shared link\nread a dist/head\n");
    }
    builder
}

fn check(builder: Builder, variant: u64) {
    let mut world = World::new(builder.create(), 3 * super::seed() + variant);
    world.workspace.link("shared/link", "one");
    for step in 0..super::step_count(150) {
        world.trace.begin_step(step);
        world.step();
    }
}

struct World {
    workspace: Workspace,
    random: Random,
    trace: Trace,
    /// The file that was edited last, and what it held before.
    last_edit: Option<(String, Option<String>)>,
    last_runs: [LastRun; PROJECTS.len()],
    /// Whether it is one of several that share their entries. The model then cannot tell which runs are needed.
    is_worktree: bool,
}

impl World {
    fn new(workspace: Workspace, seed: u64) -> Self {
        Self {
            workspace,
            random: Random::new(seed),
            trace: Trace::default(),
            last_edit: None,
            last_runs: Default::default(),
            is_worktree: false,
        }
    }

    fn step(&mut self) {
        self.change();
        while self.random.chance(20) {
            self.change();
        }

        let project = self.project();
        let name = PROJECTS[project];
        // What another program has left among a dependency's outputs is in no observed listing.
        let has_intact_dependencies = self.last_runs[..project].iter().all(|run| run.is_intact);
        match self.random.range(0..100) {
            0..10 => self.build(&format!("build --to {name}"), 0..=project),
            10..14 if has_intact_dependencies => self.build(&format!("build --only {name}"), project..=project),
            14..17 => {
                self.break_file();
                self.build("build", 0..=LAST_PROJECT);
                self.undo_edit();
            }
            17..20 => self.build_twice_at_once(project),
            20 => self.edit_during_build(),
            _ => self.build("build", 0..=LAST_PROJECT),
        }
    }

    fn build(&mut self, arguments: &str, selected: RangeInclusive<usize>) {
        self.trace.push(arguments);
        let output = self.workspace.run(&format!("--json --explain {arguments}"));
        self.check_builds(&[output], selected);
    }

    fn build_twice_at_once(&mut self, project: usize) {
        let arguments = format!("build --to {}", PROJECTS[project]);
        self.trace.push(format!("{arguments} & build"));
        let first = self.workspace.start(&format!("--json --explain {arguments}"));
        let second = self.workspace.run("--json --explain build");
        self.check_builds(&[first.finish().success(), second], 0..=LAST_PROJECT);
    }

    /// The second build must see the edit, although it may join a run that has not.
    fn edit_during_build(&mut self) {
        // Nobody knows what the first build's runs use, and an incremental script would keep that in its observation.
        for name in PROJECTS {
            self.remove(&format!("{name}/src/incremental"));
        }
        self.edit_main_of(0);
        self.trace.push("build &");
        let mut first = self.workspace.start("--json --explain build");
        first.wait_for_stdout("\"operation");
        let edited = self.shared_file();
        self.save_shared_file(&edited);
        self.trace.push("build");
        let second = self.workspace.run("--json --explain build");
        let outputs = [first.finish().success(), second];

        // A run may have been for a state between the two edits, which the model has not seen.
        for (name, last_run) in PROJECTS.into_iter().zip(&mut self.last_runs) {
            last_run.is_intact &= work_on(name, &outputs).is_none();
        }
        self.check_builds(&outputs, 0..=LAST_PROJECT);

        // Through a link in git, the edit is one of Rush's inputs too. Nothing is then kept of the first build's runs.
        let real_path = |path: &str| self.workspace.path(path).canonicalize().ok();
        let has_link_to_edit = |name: &&str| real_path(&format!("{name}/src/link")) == real_path(&edited);
        if PROJECTS.iter().any(has_link_to_edit) {
            for last_run in &mut self.last_runs {
                last_run.is_intact = false;
            }
        }
    }

    /// Checks the projects in order, so that each is judged by dependencies that have been found to be clean.
    fn check_builds(&mut self, outputs: &[Output], selected: RangeInclusive<usize>) {
        let printed = || outputs.iter().map(Output::to_string).collect::<String>();
        for line in outputs.iter().flat_map(|output| output.stdout.lines()) {
            if line.contains("\"operationStart\"") || line.contains("rushd: ") {
                self.trace.push(format!("  {line}"));
            }
        }
        let mut expected_code = 0;
        for project in selected {
            let name = PROJECTS[project];
            let clean = CleanRun::of(self.workspace.root(), project);
            let read = |output| fs::read_to_string(self.workspace.path(format!("{name}/dist/{output}"))).ok();
            assert_eq!(OUTPUTS.map(read), clean.outputs(), "{name} is stale: {}", printed());

            let fails = clean.fails;
            if let Some(work) = work_on(name, outputs) {
                let last_run = &mut self.last_runs[project];
                assert!(last_run.has_reason_to_run(), "{name} ran needlessly: {}", printed());
                let was_partial = last_run.is_partial;
                last_run.note(clean, work);
                let verb = if work == Work::Restored { "was restored" } else { "ran" };
                self.trace.push(format!("  {name} {verb}"));
                if was_partial || last_run.is_partial {
                    // Nobody knows all that it has written, before or now.
                    for consumer in &mut self.last_runs[project + 1..] {
                        consumer.has_unknown_dependency = true;
                    }
                }
            }
            if fails {
                expected_code = 1;
                break;
            }
        }
        assert_eq!(outputs.last().unwrap().code(), expected_code, "{}", printed());
    }
}

/// What the last of these `--json` builds that did not skip the project has done for it.
fn work_on(project: &str, outputs: &[Output]) -> Option<Work> {
    let mut work = None;
    for line in outputs.iter().flat_map(|output| output.stdout.lines()) {
        if !line.contains("\"operationEnd\"") {
            continue;
        }
        let event: Value = serde_json::from_str(line).unwrap();
        if event["operation"] == project {
            match event["status"].as_str().unwrap() {
                "skipped" | "blocked" => {}
                "fromCache" => work = Some(Work::Restored),
                _ => work = Some(Work::Executed),
            }
        }
    }
    work
}
