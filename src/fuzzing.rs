//! Feeds arbitrary bytes to every reader of outside input. `tests/fuzz` drives this, and so does a property test.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::base::{Environment, Result};
use crate::cache;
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

pub struct Fuzzer {
    seed: SeedRepository,
}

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
        Self {
            seed: SeedRepository::load(scratch).unwrap(),
        }
    }

    /// Returns whether the reader accepted the input.
    pub fn feed(&self, target: &str, input: &[u8]) -> bool {
        match target {
            "frames" => frames(input),
            "messages" => message(input),
            "configuration" => self.configuration(input),
            "arguments" => self.seed.resolve(String::from_utf8_lossy(input).lines()).is_ok(),
            "dotenv" => self.dotenv(input),
            "observations" => cache::fuzzing::observation(&self.seed.repository.root, input),
            "path-lists" => cache::fuzzing::path_list(input),
            "entries" => cache::fuzzing::learned_entry(&self.seed.repository.root, input),
            "logs" => cache::fuzzing::chunk_log(&self.seed.repository.root, input),
            _ => panic!("there is no target {target:?}"),
        }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.seed.repository.root.join(path)
    }

    /// Replaces the file that the input's first line names.
    fn configuration(&self, input: &[u8]) -> bool {
        let mut files = FILES.iter().filter_map(|file| file.split_once('\n'));
        let Some((path, original)) = files.find(|(path, _)| input.starts_with(path.as_bytes())) else {
            return false;
        };
        let Some(contents) = input.get(path.len() + 1..) else {
            return false;
        };

        fs::write(self.path(path), contents).unwrap();
        let outcome = SeedRepository::load(&self.seed.repository.root).and_then(|changed| changed.exercise());
        fs::write(self.path(path), original).unwrap();
        outcome.is_ok()
    }

    fn dotenv(&self, input: &[u8]) -> bool {
        fs::write(self.path(".env"), input).unwrap();
        let Ok(environment) = request_environment(
            Some(&self.seed.repository),
            Environment::default(),
            &Default::default(),
            &mut ReadSet::default(),
        ) else {
            return false;
        };
        assert!(environment.0.keys().all(|name| !name.is_empty() && !name.contains('=')));
        true
    }
}

impl SeedRepository {
    fn load(root: &Path) -> Result<Self> {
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

    /// Uses every part of the configuration, going on after a command line that fails.
    fn exercise(&self) -> Result<()> {
        command_overview(&self.commands);
        self.repository.check_node("v20.1.0", &Environment::default())?;

        let mut outcome = Ok(());
        for line in [
            "build -x",
            "build -h",
            "lint --count 1",
            "format -x",
            "rushx",
            "rushx lint",
        ] {
            if let Err(error) = self.resolve(line.split(' ')) {
                outcome = Err(error);
            }
        }
        outcome
    }

    /// Takes a command line as far as it goes without starting a process.
    fn resolve<'a>(&self, arguments: impl Iterator<Item = &'a str>) -> Result<()> {
        let command = ClientArguments::parse(arguments.map(str::to_owned).collect())?.command;
        let ClientCommand::Run { kind, argv } = command else {
            return Ok(());
        };
        let cwd = self.repository.root.join("app");
        let outcome = match kind {
            InvocationKind::Rush => self.resolve_rush(&argv, &cwd),
            InvocationKind::Rushx => self.resolve_rushx(&argv, &cwd),
        };

        if let Err(Refusal::Usage(error)) = &outcome {
            assert!(matches!(error.exit_code, 1 | 2) && !error.message.is_empty());
        }
        match outcome {
            Ok(()) | Err(Refusal::HandOver(_)) => Ok(()),
            Err(refusal) => Err(refusal.into()),
        }
    }

    fn resolve_rushx(&self, argv: &[String], cwd: &Path) -> Result<(), Refusal> {
        let arguments = RushxArguments::parse(argv);
        arguments.resolve(
            Some(&self.repository),
            cwd,
            &Environment::default(),
            &mut ReadSet::default(),
        )?;
        Ok(())
    }

    fn resolve_rush(&self, argv: &[String], cwd: &Path) -> Result<(), Refusal> {
        let environment = Environment::default();
        match self.commands.parse(&self.repository, argv, &environment)? {
            ParsedCommand::Help(_) => {}
            ParsedCommand::Global(command) => {
                command.script(&self.repository, &environment, cwd)?;
            }
            ParsedCommand::Build(build) => {
                assert!(build.parallelism(8) > 0);
                let mut changed = HashMap::new();
                for reference in build.git_references() {
                    changed.insert(reference.to_owned(), Vec::new());
                }
                OperationGraph::new(&self.repository, &self.projects, &build, cwd, &changed)?;
            }
        }
        Ok(())
    }
}

/// However the input is cut, its frames are exactly the bytes that they came from.
fn frames(input: &[u8]) -> bool {
    let mut encoded = Vec::new();
    let is_valid = decode_and_encode_frames(input, &mut encoded);
    assert!(input.starts_with(&encoded));
    is_valid
}

/// Returns whether the input is valid. Its last byte chooses the size of the pieces in which it arrives.
fn decode_and_encode_frames(input: &[u8], encoded: &mut Vec<u8>) -> bool {
    let mut decoder = FrameDecoder::default();
    let piece_bytes = input.last().map_or(1, |&byte| usize::from(byte) + 1);
    for piece in input.chunks(piece_bytes) {
        decoder.buffer().extend(piece);
        loop {
            match decoder.next_frame() {
                Ok(Some(frame)) => encoded.extend(frame.encode()),
                Ok(None) => break,
                Err(_) => return false,
            }
        }
    }
    true
}

/// What was understood can be sent on, and is then understood in the same way.
fn message(input: &[u8]) -> bool {
    let Ok(message) = Message::decode(input) else {
        return false;
    };
    let mut decoder = FrameDecoder::default();
    decoder.buffer().extend(message.encode());
    let Ok(Some(Frame::Control(json))) = decoder.next_frame() else {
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

    /// Has a folder for each target.
    const SEEDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fuzz/seeds");

    /// Every seed is accepted, and the reader survives having parts of it replaced.
    fn check(target: &str) {
        let scratch = tempfile::tempdir().unwrap();
        let fuzzer = Fuzzer::new(&scratch.path().canonicalize().unwrap());
        let mut seeds: Vec<_> = Path::new(SEEDS)
            .join(target)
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
        for folder in Path::new(SEEDS).read_dir().unwrap() {
            check(folder.unwrap().file_name().to_str().unwrap());
        }
    }
}
