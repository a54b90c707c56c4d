//! The words in which scenarios are told. A script takes 10 ms unless told otherwise, and all else takes no time.

use super::client::ClientStage;
use super::command::SimCommand;
use super::disk::{Disk, SimOperation, SimPhase, SourceVersion};
use super::simulator::Simulator;
use crate::engine::*;

pub const FIXED: SourceVersion = 3;
pub const EDITED: SourceVersion = 4;

/// `"lib, app: lib, slow=100"` is three projects: one has a dependency, and one builds for 100 ms.
pub fn workspace(slot_count: u32, projects: &str) -> Simulator {
    let (mut disk, mut names) = (Disk::default(), Vec::new());
    for project in projects.split(", ") {
        let (head, upstream) = project.split_once(':').unwrap_or((project, ""));
        let (name, duration_ms) = head.split_once('=').unwrap_or((head, "10"));
        let index = |name| names.iter().position(|&known| known == name).unwrap();
        let upstream: Vec<_> = upstream.split_whitespace().map(index).collect();
        let build = disk.operations.len();
        disk.add_project(name, &upstream, &[SimPhase::Build, SimPhase::Test, SimPhase::Lint]);
        disk.operations[build].duration_ms = duration_ms.parse().unwrap();
        names.push(name);
    }
    let mut sim = Simulator::new(disk, slot_count);
    sim.trace = Some(Vec::new());
    sim
}

impl Simulator {
    /// Requests that are made with no `advance` between them arrive in one turn.
    pub fn request(&mut self, line: &str) -> RequestId {
        self.submit(self.parse(line))
    }

    /// Runs one command to its end, on a clock that starts at 0 for `starts`.
    pub fn run(&mut self, line: &str) -> RequestId {
        self.starts.clear();
        let (request, start_ms) = (self.request(line), self.now_ms);
        self.finish();
        self.starts.iter_mut().for_each(|(at_ms, _)| *at_ms -= start_ms);
        request
    }

    pub fn run_native_rush(&mut self, line: &str) {
        self.start_native_rush(self.parse(line), 0);
        self.finish();
    }

    pub fn parse(&self, line: &str) -> SimCommand {
        let mut command = SimCommand::new(&self.disk);
        let (mut to, mut only) = (Vec::new(), Vec::new());
        for word in line.split(' ') {
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            let projects = value
                .split(',')
                .map(|name| self.disk.operations[self.index(name)].project);
            match name {
                "build" => {}
                "test" => command.phase = SimPhase::Test,
                "lint" => command.phase = SimPhase::Lint,
                "rebuild" => (command.class, command.options.is_incremental) = (AdmissionClass::Exclusive, false),
                "install" => {
                    command.class = AdmissionClass::Native;
                    command.selection.fill(false);
                }
                "--to" => to.extend(projects),
                "--only" => only.extend(projects),
                "--production" => command.parameter = 1,
                "--changed-projects-only" => command.ignores_dependency_changes = true,
                "--no-wait" => command.wait_timeout_ms = Some(0),
                "--wait-timeout" => command.wait_timeout_ms = Some(value.parse().unwrap()),
                "--parallelism" => command.options.parallelism = value.parse().unwrap(),
                "--fail-early" => command.options.fails_early = true,
                "--dry-run" => command.options.is_dry_run = true,
                "--watch" => command.watches = true,
                "+cache" => command.uses_cache = true,
                "+other-environment" => command.options.environment_hash = Fingerprint(1),
                "+no-oversubscription" => command.options.allows_oversubscription = false,
                _ => panic!("unknown word {word}"),
            }
        }
        if !to.is_empty() || !only.is_empty() {
            command.selection = (0..command.selection.len())
                .map(|project| to.contains(&project))
                .collect();
            command.select_dependencies(&self.disk);
            only.iter().for_each(|&project| command.selection[project] = true);
        }
        command
    }

    pub fn index(&self, name: &str) -> usize {
        self.disk
            .operations
            .iter()
            .position(|operation| operation.name == name)
            .expect(name)
    }

    pub fn operation(&mut self, name: &str) -> &mut SimOperation {
        let index = self.index(name);
        &mut self.disk.operations[index]
    }

    pub fn save(&mut self, name: &str, source: SourceVersion) {
        self.edit(self.disk.operations[self.index(name)].project, source);
    }

    /// `"lib@0 app@10"`
    pub fn starts(&self) -> String {
        join(
            self.starts
                .iter()
                .map(|&(at_ms, operation)| format!("{}@{at_ms}", self.disk.operations[operation].name)),
        )
    }

    /// `"Executing@0 Cleanup@10 Idle@10"`
    pub fn states(&self) -> String {
        join(
            self.states[1..]
                .iter()
                .map(|(at_ms, state)| format!("{state:?}@{at_ms}")),
        )
    }

    /// `"lib:Failure app:Blocked"`
    pub fn results(&self, request: RequestId) -> String {
        join(self.client(request).finished.iter().map(|(&operation, status)| {
            let status = if let StepStatus::Blocked { .. } = status {
                "Blocked".into()
            } else {
                format!("{status:?}")
            };
            format!("{}:{status}", self.disk.operations[operation].name)
        }))
    }

    pub fn reason(&self, request: RequestId, name: &str) -> DirtyReason {
        self.client(request).attached[&self.index(name)].1
    }

    /// When the client got its result.
    pub fn answered_at(&self, request: RequestId) -> u64 {
        self.client(request).answered_ms.expect("no result yet")
    }

    pub fn rejection(&self, request: RequestId) -> Option<(RejectReason, u64)> {
        let ClientStage::Rejected(reason) = self.client(request).stage else {
            return None;
        };
        Some((reason, self.answered_at(request)))
    }

    pub fn cached(&self) -> String {
        let mut operations: Vec<_> = self.disk.cache.keys().map(|&(operation, _)| operation).collect();
        operations.sort();
        join(
            operations
                .into_iter()
                .map(|operation| self.disk.operations[operation].name.clone()),
        )
    }

    /// How many lines of the trace hold the text.
    pub fn count(&self, text: &str) -> usize {
        self.trace.iter().flatten().filter(|line| line.contains(text)).count()
    }
}

fn join(words: impl Iterator<Item = String>) -> String {
    words.collect::<Vec<_>>().join(" ")
}
