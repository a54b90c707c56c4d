//! Compares the two tools on workspaces, commands and edits that are generated from a seed.

use std::env;
use std::ops::Range;

use serde_json::json;

use crate::configuration::{every_parameter, phased};
use crate::support::tools::default_rush_is_at_least;
use crate::support::{Builder, Random, Reuse, Workspace};
use crate::twins::Twins;

/// Byte order, UTF-16 order and the locale's order all disagree about these.
const NAMES: [&str; 9] = ["a", "a-b", "a.c", "a_d", "a1", "@s/b", "@s/b-c", "@t/c", "z"];

#[test]
#[ignore = "needs native Rush"]
fn with_skip_files() {
    // Rush stopped skipping at the first no-op.
    if !default_rush_is_at_least("5.141.0") {
        return;
    }
    for seed in seeds(0..10) {
        check(seed, Reuse::SkipFiles);
    }
}

#[test]
#[ignore = "needs native Rush"]
fn with_the_cache() {
    for seed in seeds(10..15) {
        check(seed, Reuse::BuildCache);
    }
}

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = env::var("RUSHD_TEST_SEEDS") else {
        return default;
    };
    let (start, end) = text
        .split_once("..")
        .expect("RUSHD_TEST_SEEDS is a range, such as 0..10");
    start.parse().unwrap()..end.parse().unwrap()
}

/// A selection comes only first and last. Anywhere else it could leave a consumer stale, which we rebuild on purpose.
fn check(seed: u64, reuse: Reuse) {
    let mut case = Case::new(seed);
    let twins = Twins::new(case.workspace(reuse));
    let run = |line: String| {
        println!("seed {seed}: {line}");
        twins.check(&line)
    };
    let whole = case.command_line();

    run(format!("{whole} {}", case.selection())).output.success();
    run(whole.clone()).output.success();

    case.edit(&twins);
    let troubled = case.project();
    let label = if case.is_phased {
        format!("{troubled}:build")
    } else {
        troubled.to_owned()
    };
    let trouble = *case
        .random
        .pick(&["echo broken >&2; exit 2", "echo broken; exit 1", "echo careful >&2"]);
    twins.both(|workspace| {
        workspace.edit(folder(troubled));
        workspace.set_behaviour(&label, trouble);
    });
    run(whole.clone());
    twins.both(|workspace| workspace.set_behaviour(&label, "echo mended"));
    run(whole.clone()).output.success();

    case.edit(&twins);
    let last = match case.random.range(0..3) {
        0 => case.command_line(),
        1 if reuse == Reuse::SkipFiles => format!("{whole} --changed-projects-only"),
        _ => whole,
    };
    run(format!("{last} {}", case.selection())).output.success();
}

struct Case {
    random: Random,
    /// Each depends only on those before it.
    projects: Vec<&'static str>,
    is_phased: bool,
    command: &'static str,
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut random = Random::new(seed);
        let mut projects = NAMES.to_vec();
        random.shuffle(&mut projects);
        projects.truncate(random.range(3..NAMES.len() + 1));
        let is_phased = random.chance(50);
        let command = if is_phased && random.chance(70) {
            "test"
        } else {
            "build"
        };
        Self {
            random,
            projects,
            is_phased,
            command,
        }
    }

    fn project(&mut self) -> &'static str {
        self.projects[self.random.range(0..self.projects.len())]
    }

    fn workspace(&mut self, reuse: Reuse) -> Builder {
        let chains = self.projects.iter().enumerate().map(|(index, name)| {
            let below = self.random.some_of(&self.projects[..index], 35);
            format!("{name} -> {}", below.join(" "))
        });
        let graph = chains.collect::<Vec<_>>().join(", ");
        println!("{graph}");
        let tagged = self.project();
        let mut builder = Workspace::builder(&graph).project_entry(tagged, "tags", json!(["tagged"]));
        if self.random.chance(30) {
            builder = builder.below_git_root();
        }
        builder = if self.is_phased {
            self.with_phases(builder)
        } else {
            builder.command_line(json!({ "parameters": every_parameter(&["build"], json!({})) }))
        };
        for project in &self.projects {
            // Rush's skip files let no change through a no-op, and we do on purpose.
            if self.random.chance(15) && reuse == Reuse::BuildCache {
                builder = builder.script(project, if self.is_phased { "_phase:build" } else { "build" }, "");
            }
        }
        builder.cache(reuse == Reuse::BuildCache)
    }

    fn with_phases(&mut self, builder: Builder) -> Builder {
        let mut parameters = every_parameter(&["build", "test"], json!({}));
        for parameter in &mut parameters {
            let phases = self.random.some_of(&["_phase:build", "_phase:test"], 60);
            parameter["associatedPhases"] = phases.into();
        }
        let upstream: &[&str] = self.random.pick::<&[&str]>(&[&[], &["_phase:build"], &["_phase:test"]]);
        let untested = self.project();
        builder
            .phase_scripts("build")
            .phase_scripts("test")
            .without_script(untested, "_phase:test")
            .command_line(json!({
                "commands": [phased("build", &["_phase:build"]), phased("test", &["_phase:test"])],
                "phases": [
                    { "name": "_phase:build", "dependencies": { "upstream": ["_phase:build"] } },
                    { "name": "_phase:test", "dependencies": { "self": ["_phase:build"], "upstream": upstream },
                      "missingScriptBehavior": self.random.pick(&["log", "silent"]) },
                ],
                "parameters": parameters,
            }))
    }

    fn command_line(&mut self) -> String {
        let forms = [
            "-x",
            "--prod",
            "--colour=blue",
            "-s 'two words'",
            "--text=-",
            "-n007",
            "--word a --word b",
            "--port 80",
            "--shade red",
            "--verbose",
            "-p 1",
        ];
        let mut chosen = self.random.some_of(&forms, 25);
        self.random.shuffle(&mut chosen);
        format!("rush {} {}", self.command, chosen.join(" "))
    }

    fn selection(&mut self) -> String {
        let flags = (0..self.random.range(1..4)).map(|_| {
            let project = self.project();
            let by_path = if default_rush_is_at_least("5.163.0") {
                format!("path:{}", folder(project))
            } else {
                format!("name:{project}")
            };
            let selectors = [project, folder(project), &by_path, "tag:tagged", "git:HEAD"];
            let flag = self.random.pick(&[
                "--to ",
                "-T ",
                "--from=",
                "-o",
                "--only ",
                "-i ",
                "--impacted-by-except ",
            ]);
            format!("{flag}{}", self.random.pick(&selectors))
        });
        flags.collect::<Vec<_>>().join(" ")
    }

    fn edit(&mut self, twins: &Twins) {
        for _ in 0..self.random.range(1..4) {
            let project = folder(self.project());
            let new_file = format!("{project}/src/new/{}", self.random.next_u64());
            let kind = self.random.range(0..5);
            twins.both(|workspace| match kind {
                0 => workspace.write(&new_file, "new\n"),
                1 => workspace.write(format!("{project}/dist-ignored/file"), "no input\n"),
                2 => workspace.commit(),
                3 => {
                    workspace.edit(project);
                    workspace.git("add --all");
                }
                _ => workspace.edit(project),
            });
        }
    }
}

fn folder(project: &str) -> &str {
    project.rsplit('/').next().unwrap()
}
