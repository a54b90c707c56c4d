//! Sets up scripted scenarios from short strings, and sums up what happened in others.
//!
//! A script takes 10 ms unless told otherwise, and all else takes no time.

use super::client::ClientStage;
use super::command::SimCommand;
use super::disk::SourceVersion;
use super::graph::{SimGraph, SimOperation, SimPhase};
use super::simulator::Simulator;
use crate::engine::*;

pub const FIXED: SourceVersion = 3;
pub const EDITED: SourceVersion = 4;

/// `"lib, app: lib, slow=100"` is three projects: one has a dependency, and one builds for 100 ms.
pub fn workspace(slot_count: u32, projects: &str) -> Simulator {
    let mut graph = SimGraph::default();
    let mut names = Vec::new();
    for project in projects.split(", ") {
        let (head, upstream) = project.split_once(':').unwrap_or((project, ""));
        let (name, duration_ms) = head.split_once('=').unwrap_or((head, "10"));
        let index_of = |name| names.iter().position(|&known| known == name).unwrap();
        let upstream = upstream.split_whitespace().map(index_of).collect();

        let build_operation = graph.operations.len();
        graph.push_project(name, upstream, &[SimPhase::Build, SimPhase::Test, SimPhase::Lint]);
        graph.operations[build_operation].duration_ms = duration_ms.parse().unwrap();
        names.push(name);
    }

    let mut sim = Simulator::new(graph, slot_count);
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
        let start_ms = self.now_ms;
        let request = self.request(line);
        self.finish();
        for (at_ms, _) in &mut self.starts {
            *at_ms -= start_ms;
        }
        request
    }

    pub fn run_native_rush(&mut self, line: &str) {
        self.start_native_rush(self.parse(line), 0);
        self.finish();
    }

    /// A word that starts with `+` stands for a setting or a variable, and not for an argument.
    pub fn parse(&self, line: &str) -> SimCommand {
        let mut command = SimCommand::new(&self.disk.graph, self.slot_count);
        let mut to = Vec::new();
        let mut only = Vec::new();
        for word in line.split(' ') {
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            match name {
                "build" => {}
                "test" => command.phase = SimPhase::Test,
                "lint" => command.phase = SimPhase::Lint,
                "rebuild" => {
                    command.class = AdmissionClass::Exclusive;
                    command.options.is_incremental = false;
                }
                "install" => {
                    command.class = AdmissionClass::Native;
                    command.selection.fill(false);
                }
                "--to" => to.extend(value.split(',').map(|name| self.project(name))),
                "--only" => only.extend(value.split(',').map(|name| self.project(name))),
                "--production" => command.parameter = 1,
                "--changed-projects-only" => command.ignores_dependency_changes = true,
                "--no-wait" => command.wait_timeout_ms = Some(0),
                "--wait-timeout" => command.wait_timeout_ms = Some(value.parse().unwrap()),
                "--parallelism" => command.options.parallelism = value.parse().unwrap(),
                "--fail-early" => command.options.fails_early = true,
                "--dry-run" => command.options.is_dry_run = true,
                "--watch" => {
                    command.watches = true;
                    command.options.may_write_cache = false;
                }
                "+read-only" => command.options.may_write_cache = false,
                "+observe" => command.options.uses_observations = true,
                "+cache" => command.uses_cache = true,
                "+other-environment" => command.options.environment_hash = Fingerprint(1),
                "+no-oversubscription" => command.options.allows_oversubscription = false,
                _ => panic!("unknown word {word}"),
            }
        }

        if !to.is_empty() || !only.is_empty() {
            command.selection.fill(false);
            for project in to {
                command.selection[project] = true;
            }
            command.select_dependencies(&self.disk.graph);
            for project in only {
                command.selection[project] = true;
            }
        }
        command
    }

    /// The number of an operation. A project's name stands for its build.
    pub fn index(&self, name: &str) -> usize {
        let mut operations = self.disk.graph.operations.iter();
        operations.position(|operation| operation.name == name).expect(name)
    }

    pub fn project(&self, name: &str) -> usize {
        self.disk.graph.operations[self.index(name)].project
    }

    fn name(&self, operation: usize) -> &str {
        &self.disk.graph.operations[operation].name
    }

    pub fn operation(&mut self, name: &str) -> &mut SimOperation {
        let index = self.index(name);
        &mut self.disk.graph.operations[index]
    }

    pub fn save(&mut self, name: &str, source: SourceVersion) {
        self.edit(self.project(name), source);
    }

    /// `"lib@0 app@10"`
    pub fn starts(&self) -> String {
        let starts = self.starts.iter();
        join(starts.map(|&(at_ms, operation)| format!("{}@{at_ms}", self.name(operation))))
    }

    /// `"Executing@0 Cleanup@10 Idle@10"`
    pub fn states(&self) -> String {
        let entered = self.states[1..].iter();
        join(entered.map(|(at_ms, state)| format!("{state:?}@{at_ms}")))
    }

    /// `"lib:Failure app:Blocked"`
    pub fn results(&self, request: RequestId) -> String {
        let finished = self.client(request).finished.iter();
        join(finished.map(|(&operation, status)| match status {
            StepStatus::Blocked { .. } => format!("{}:Blocked", self.name(operation)),
            _ => format!("{}:{status:?}", self.name(operation)),
        }))
    }

    pub fn reason(&self, request: RequestId, name: &str) -> DirtyReason {
        let (_, reason) = self.client(request).attached[&self.index(name)];
        reason
    }

    /// When the client got its result.
    pub fn answered_at(&self, request: RequestId) -> u64 {
        self.client(request).answered_ms.expect("no result yet")
    }

    /// Why and when the request was rejected, if it was.
    pub fn rejection(&self, request: RequestId) -> Option<(DropReason, u64)> {
        let ClientStage::Rejected(reason) = self.client(request).stage else {
            return None;
        };
        Some((reason, self.answered_at(request)))
    }

    /// The operation of each cache entry: `"lib lib app"`
    pub fn cached(&self) -> String {
        let mut operations: Vec<_> = self.disk.cache.keys().map(|key| key.operation).collect();
        operations.sort();
        join(operations.into_iter().map(|operation| self.name(operation).to_owned()))
    }

    /// How many lines of the trace hold the text.
    pub fn count(&self, text: &str) -> usize {
        self.trace.iter().flatten().filter(|line| line.contains(text)).count()
    }
}

fn join(words: impl Iterator<Item = String>) -> String {
    words.collect::<Vec<_>>().join(" ")
}
