//! Feeds arbitrary bytes to every reader of outside input. `tests/fuzz` drives this, and so does a property test.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::base::{Environment, Result};
use crate::client::{ClientArguments, ClientCommand};
use crate::protocol::{Frame, FrameDecoder, InvocationKind, Message};
use crate::workspace::{
    Commands, OperationGraph, ParsedCommand, ProjectLoader, Projects, ReadSet, Refusal, Repository, RushxArguments,
    command_overview, request_environment,
};

/// A valid repository. Each text is a line with the file's path, and then its contents.
const FILES: [&str; 5] = [
    include_str!("../tests/fuzz/seeds/configuration/rush"),
    include_str!("../tests/fuzz/seeds/configuration/command-line"),
    include_str!("../tests/fuzz/seeds/configuration/rush-project"),
    include_str!("../tests/fuzz/seeds/configuration/package"),
    "lib/package.json\n{\"name\": \"@scope/lib\", \"version\": \"1.2.3\", \"scripts\": {\"_phase:build\": \"true\"}}",
];

pub struct Fuzzer(SeedRepository);

struct SeedRepository {
    repository: Repository,
    commands: Commands,
    projects: Projects,
}

impl Fuzzer {
    /// `scratch` is the real path of a folder that this may fill.
    pub fn new(scratch: &Path) -> Self {
        for (path, contents) in FILES.iter().filter_map(|file| file.split_once('\n')) {
            fs::create_dir_all(scratch.join(path).with_file_name("")).unwrap();
            fs::write(scratch.join(path), contents).unwrap();
        }
        Self(SeedRepository::from(scratch).unwrap())
    }

    /// Returns whether the reader accepted the input.
    pub fn feed(&self, target: &str, input: &[u8]) -> bool {
        match target {
            "frames" => frames(input),
            "messages" => message(input),
            "configuration" => self.configuration(input).is_some(),
            "arguments" => self.0.resolve(String::from_utf8_lossy(input).lines()).is_ok(),
            "dotenv" => self.dotenv(input),
            _ => panic!("there is no target {target:?}"),
        }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.repository.root.join(path)
    }

    /// Replaces the file that the input's first line names.
    fn configuration(&self, input: &[u8]) -> Option<()> {
        let mut files = FILES.iter().filter_map(|file| file.split_once('\n'));
        let (path, original) = files.find(|(path, _)| input.starts_with(path.as_bytes()))?;
        fs::write(self.path(path), input.get(path.len() + 1..)?).unwrap();
        let outcome = SeedRepository::from(&self.0.repository.root).and_then(|loaded| {
            command_overview(&loaded.commands);
            loaded.repository.check_node("v20.1.0", &Environment::default())?;
            let lines = [
                "build -x",
                "build -h",
                "lint --count 1",
                "format -x",
                "rushx",
                "rushx lint",
            ];
            lines
                .map(|line| loaded.resolve(line.split(' ')))
                .into_iter()
                .collect::<Result<()>>()
        });
        fs::write(self.path(path), original).unwrap();
        outcome.ok()
    }

    fn dotenv(&self, input: &[u8]) -> bool {
        fs::write(self.path(".env"), input).unwrap();
        let Ok(environment) = request_environment(
            Some(&self.0.repository),
            Environment::default(),
            &mut ReadSet::default(),
        ) else {
            return false;
        };
        assert!(environment.0.keys().all(|name| !name.is_empty() && !name.contains('=')));
        true
    }
}

impl SeedRepository {
    fn from(root: &Path) -> Result<Self> {
        let read_set = &mut ReadSet::default();
        let repository = Repository::load(root, read_set)?;
        let commands = Commands::load(&repository, read_set)?;
        let mut loader = ProjectLoader::new(&repository);
        loop {
            if let Some(projects) = loader.advance(&repository, 1, read_set)? {
                return Ok(Self {
                    repository,
                    commands,
                    projects,
                });
            }
        }
    }

    /// Takes a command line as far as it goes without starting a process.
    fn resolve<'a>(&self, arguments: impl Iterator<Item = &'a str>) -> Result<()> {
        let Self {
            repository,
            commands,
            projects,
        } = self;
        let (cwd, environment) = (repository.root.join("app"), Environment::default());
        match ClientArguments::parse(arguments.map(str::to_owned).collect())?.command {
            ClientCommand::Run {
                kind: InvocationKind::Rushx,
                argv,
            } => {
                RushxArguments::parse(&argv).resolve(Some(repository), &cwd, &environment, &mut ReadSet::default())?;
            }
            ClientCommand::Run {
                kind: InvocationKind::Rush,
                argv,
            } => match commands.parse(repository, &argv, &environment) {
                Ok(ParsedCommand::Global(command)) => drop(command.script(repository, &environment, &cwd)?),
                Ok(ParsedCommand::Build(build)) => {
                    let changed: HashMap<_, _> = build
                        .git_references()
                        .into_iter()
                        .map(|name| (name.to_owned(), Vec::new()))
                        .collect();
                    assert!(build.parallelism(8) <= 8);
                    OperationGraph::new(repository, projects, &build, &cwd, &changed)?;
                }
                Ok(ParsedCommand::Help(_)) | Err(Refusal::HandOver(_)) => {}
                Err(Refusal::Invalid(error)) => return Err(error),
                Err(Refusal::Usage(error)) => {
                    assert!(matches!(error.exit_code, 1 | 2) && !error.message.is_empty());
                    crate::base::bail!("{}", error.message);
                }
            },
            _ => {}
        }
        Ok(())
    }
}

/// However the input is cut, its frames are exactly the bytes that they came from.
fn frames(input: &[u8]) -> bool {
    let (mut inbox, mut encoded) = (FrameDecoder::default(), Vec::new());
    let piece_bytes = input.last().map_or(1, |&byte| usize::from(byte) + 1);
    let is_valid = input.chunks(piece_bytes).all(|piece| {
        inbox.buffer().extend(piece);
        std::iter::from_fn(|| inbox.next_frame().map(|frame| frame.map(Frame::encode)).transpose())
            .all(|frame| frame.map(|frame| encoded.extend(frame)).is_ok())
    });
    assert!(input.starts_with(&encoded));
    is_valid
}

/// What was understood can be sent on, and is then understood in the same way.
fn message(input: &[u8]) -> bool {
    let Ok(message) = Message::decode(input) else {
        return false;
    };
    let mut inbox = FrameDecoder::default();
    inbox.buffer().extend(message.encode());
    let Ok(Some(Frame::Control(json))) = inbox.next_frame() else {
        panic!("{message:?} is no control frame")
    };
    assert_eq!(Message::decode(json).unwrap().encode(), message.encode());
    true
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// Every seed is accepted, and the reader survives having parts of it replaced.
    fn check(target: &str) {
        let scratch = tempfile::tempdir().unwrap();
        let fuzzer = Fuzzer::new(&scratch.path().canonicalize().unwrap());
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/fuzz/seeds")
            .join(target);
        let mut seeds: Vec<_> = folder
            .read_dir()
            .unwrap()
            .map(|seed| fs::read(seed.unwrap().path()).unwrap())
            .collect();
        seeds.sort();
        for seed in &seeds {
            assert!(fuzzer.feed(target, seed), "{}", String::from_utf8_lossy(seed));
        }
        let insertion = r#"(-|9{1,24}|null|é|\x00|[\[\]{}"'\\/:,.=%\n a]){0,3}"#;
        let edits = prop::collection::vec((any::<Index>(), 0..4_usize, insertion), 1..3);
        let config = Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        proptest!(config, |(mut input in select(seeds), edits in edits)| {
            for (place, removed_bytes, inserted) in edits {
                let start = place.index(input.len());
                input.splice(start..input.len().min(start + removed_bytes), inserted.bytes());
            }
            fuzzer.feed(target, &input);
        });
    }

    #[test]
    fn every_reader_survives_damaged_input() {
        ["frames", "messages", "configuration", "arguments", "dotenv"]
            .into_iter()
            .for_each(check);
    }
}
