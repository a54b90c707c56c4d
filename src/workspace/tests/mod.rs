//! Tests the whole module on small repositories in temporary folders.

mod commands;
mod graphs;
mod loading;
mod read_sets;
mod scripts;
mod syntax;

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::base::{Environment, Result};

const COMMAND_LINE: &str = "common/config/rush/command-line.json";

struct WorkspaceFixture {
    root: PathBuf,
    _folder: TempDir,
}

struct LoadedFixture {
    repository: Repository,
    commands: Commands,
    projects: Projects,
    read_set: ReadSet,
}

impl WorkspaceFixture {
    /// `layout` lists projects with their dependencies, as in `a b:a c:a,b`. Each lives in `p/<unscoped name>`.
    fn new(layout: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let fixture = Self {
            root: folder.path().canonicalize().unwrap(),
            _folder: folder,
        };
        let mut entries = Vec::new();
        for project in layout.split_whitespace() {
            let (name, dependencies) = project.split_once(':').unwrap_or((project, ""));
            let dependencies: Value = dependencies
                .split_terminator(',')
                .map(|name| (name, "workspace:*"))
                .collect();
            let scripts = json!({"build": "make", "_phase:build": "compile", "_phase:test": "check"});
            let package = json!({"name": name, "version": "1.2.3", "scripts": scripts, "dependencies": dependencies});
            let folder = format!("p/{}", config::projects::unscoped(name));
            fixture.write(&format!("{folder}/package.json"), package);
            entries.push(json!({"packageName": name, "projectFolder": folder}));
        }
        fixture.write(
            "rush.json",
            json!({"rushVersion": "5.179.0", "pnpmVersion": "9.15.9", "projects": entries}),
        );
        fixture
    }

    fn write(&self, path: &str, text: impl ToString) -> &Self {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.to_string()).unwrap();
        self
    }

    /// Makes `path` a symbolic link to `target`, in the place of any link that was there.
    fn link(&self, path: &str, target: &str) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if path.is_symlink() {
            fs::remove_file(&path).unwrap();
        }
        symlink(self.root.join(target), path).unwrap();
    }

    /// Sets a key of the object at a JSON pointer.
    fn set(&self, path: &str, pointer: &str, value: Value) -> &Self {
        let mut file: Value = json5::from_str(&fs::read_to_string(self.root.join(path)).unwrap()).unwrap();
        let (object, key) = pointer.rsplit_once('/').unwrap();
        file.pointer_mut(object).unwrap()[key] = value;
        self.write(path, file)
    }

    fn load(&self) -> Result<LoadedFixture> {
        let mut read_set = ReadSet::default();
        let repository = Repository::load(&self.root, &mut read_set)?;
        let commands = Commands::load(&repository, &mut read_set)?;
        let mut loader = ProjectLoader::new(&repository);
        loop {
            if let Some(projects) = loader.advance(&repository, 2, &mut read_set)? {
                return Ok(LoadedFixture {
                    repository,
                    commands,
                    projects,
                    read_set,
                });
            }
        }
    }

    /// The graph for a command line, or else a line that says what became of it.
    fn graph(&self, line: &str) -> Result<OperationGraph, String> {
        let loaded = self.load().map_err(|error| self.relative(error))?;
        let build = loaded.build(line).map_err(|outcome| self.relative(outcome))?;
        let changed = HashMap::from([("main".to_owned(), vec![ProjectId(1)])]);
        let graph = OperationGraph::new(
            &loaded.repository,
            &loaded.projects,
            &build,
            &self.root.join("p/a"),
            &changed,
        );
        graph.map_err(|refusal| self.relative(describe(refusal)))
    }

    /// Describes each enabled operation of a command line.
    fn plan(&self, line: &str, describe_operation: impl Fn(&Operation) -> String) -> String {
        let graph = match self.graph(line) {
            Ok(graph) => graph,
            Err(outcome) => return outcome,
        };
        let enabled = graph.operations.iter().filter(|operation| operation.enabled);
        enabled.map(describe_operation).collect::<Vec<_>>().join(", ")
    }

    fn relative(&self, text: impl ToString) -> String {
        text.to_string().replace(&format!("{}/", self.root.display()), "")
    }
}

impl LoadedFixture {
    fn build(&self, line: &str) -> Result<BuildArguments, String> {
        match self
            .commands
            .parse(&self.repository, &words(line), &Environment::default())
        {
            Ok(ParsedCommand::Build(build)) => Ok(build),
            Ok(ParsedCommand::Global(global)) => Err(format!("global: {}", global.name)),
            Ok(ParsedCommand::Help(page)) => Err(page),
            Err(refusal) => Err(describe(refusal)),
        }
    }
}

fn describe(refusal: Refusal) -> String {
    match refusal {
        Refusal::Invalid(error) => error.to_string(),
        Refusal::Usage(error) => format!("exit {}: {}", error.exit_code, error.message),
        Refusal::HandOver(hand_over) => format!("hand over: {}", hand_over.reason),
    }
}

/// Splits at spaces. A `~` stands for a space within a word.
fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(|word| word.replace('~', " ")).collect()
}

fn environment(assignments: &str) -> Environment {
    let pair = |word: &String| {
        word.split_once('=')
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
    };
    Environment(words(assignments).iter().filter_map(pair).collect())
}

/// `expected` is the whole text, or a part of it between two `…`.
#[track_caller]
fn check(case: &str, actual: impl AsRef<str>, expected: &str) {
    let actual = actual.as_ref();
    match expected.strip_prefix('…').and_then(|rest| rest.strip_suffix('…')) {
        Some(part) => assert!(actual.contains(part), "{case}: {actual:?} lacks {part:?}"),
        None => assert_eq!(actual, expected, "{case}"),
    }
}

pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
