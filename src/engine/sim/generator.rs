//! Makes a random repository from a seed, and plays random commands, edits and accidents in it.

use super::client::ClientStage;
use super::command::SimCommand;
use super::disk::{BROKEN, OTHER_BODY, OTHER_README, SourceVersion, WARNING};
use super::graph::{GraphChange, SimGraph, SimPhase};
use super::random::Random;
use super::simulator::Simulator;
use crate::engine::*;

pub struct RandomScenario {
    pub sim: Simulator,
    pub random: Random,
    /// Multiplies the pauses between acts.
    pace: u64,
    phases: &'static [SimPhase],
    uses_cache: bool,
    /// Whether native Rush builds here and records get lost, so that skip files have to be taken at their word.
    adopts_skip_files: bool,
    /// How often a command has each unusual option, in percent. Rare ones leave room for deep races.
    pub unusual_percent: usize,
    /// Whether most commands are watches, which go through many passes beside one long build.
    has_many_watches: bool,
    /// How many of the acts change the graph, in percent.
    graph_change_percent: usize,
    observing: Observing,
}

#[derive(Clone, Copy, PartialEq)]
enum Observing {
    Never,
    /// Some commands go by Rush's rule, and some operations have no observation or an incomplete one.
    Mostly,
    /// Only then can a result be fresh with regard to the shared file, so only then do scripts read it.
    Always,
}

impl RandomScenario {
    pub fn new(seed: u64) -> Self {
        let mut random = Random::new(seed);
        let phase_count = *random.pick(&[1, 1, 2, 3]);
        let phases = &[SimPhase::Build, SimPhase::Test, SimPhase::Lint][..phase_count];

        let mut graph = random_graph(&mut random, phases);
        let observing = *random.pick(&[Observing::Never, Observing::Mostly, Observing::Always]);
        choose_what_scripts_read(&mut graph, observing, &mut random);
        let has_many_watches = random.chance(25);
        if has_many_watches {
            graph.push_project("long", Vec::new(), &[SimPhase::Build]);
            let long = graph.operations.last_mut().unwrap();
            long.duration_ms = 2000;
            long.weight = 0;
        }

        let mut sim = Simulator::new(graph, random.range(1..5) as u32);
        sim.chaos = Some(Random::new(random.next_u64()));

        Self {
            sim,
            pace: *random.pick(&[1, 1, 4]),
            phases,
            uses_cache: random.chance(40),
            adopts_skip_files: observing != Observing::Always && random.chance(50),
            observing,
            unusual_percent: *random.pick(&[3, 10, 30]),
            has_many_watches,
            graph_change_percent: if has_many_watches { 25 } else { *random.pick(&[0, 5]) },
            random,
        }
    }

    pub fn start_trace(&mut self) {
        self.sim.trace = Some(Vec::new());
        for operation in self.sim.disk.graph.operations.clone() {
            self.sim.note(&operation);
        }
    }

    /// Panics if the engine breaks a rule.
    pub fn play(&mut self) {
        let mut act_count = self.random.range(5..40);
        if self.has_many_watches {
            self.start_long_build();
            act_count *= 2;
        }

        for _ in 0..act_count {
            self.act();
            self.pause();
        }
        self.sim.finish();
        self.check_recovery();
        if self.observing != Observing::Never {
            self.check_unaffected_are_skipped();
        }
    }

    fn pause(&mut self) {
        let pause_ms = *self.random.pick(&[0, 0, 1, 2, 5, 10, 30]) * self.pace;
        match self.random.range(0..10) {
            // The next act falls into the same turn, at once or after the loop has stalled.
            0..3 => {}
            3 => self.sim.now_ms += pause_ms,
            _ => self.sim.advance(pause_ms),
        }
    }

    fn act(&mut self) {
        if self.random.chance(self.graph_change_percent) {
            self.change_graph();
            return;
        }

        let operation = self.random.range(0..self.sim.disk.graph.operations.len());
        match self.random.range(0..100) {
            0..45 => self.submit(),
            45..55 if self.has_many_watches => self.break_and_build(operation),
            55..63 if self.observing == Observing::Always => self.sim.edit_shared_file(self.random.range(0..3) as u32),
            45..70 => {
                let sources = [0, 0, 0, BROKEN, WARNING, 3, 3, 4, OTHER_BODY, OTHER_BODY, OTHER_README];
                let source = *self.random.pick(&sources);
                self.edit(self.sim.disk.graph.operations[operation].project, source);
            }
            70..82 => self.cancel_recent_request(),
            82..87 => self.damage(operation),
            87 if self.observing == Observing::Mostly => self.sim.disk.files[operation].observation = None,
            87..90 => self.sim.report_outputs_changed(operation),
            90.. if self.has_many_watches => self.break_and_build(operation),
            90..97 => self.start_native_rush(),
            _ => self.restart(),
        }
    }

    fn submit(&mut self) {
        let mut command = self.command();
        let can_watch = command.class != AdmissionClass::Native && !command.options.is_dry_run;
        let watch_percent = if self.has_many_watches { 60 } else { 20 };
        if can_watch && self.random.chance(watch_percent) {
            command.watches = true;
            command.options.may_write_cache = false;
            command.options.fails_early = false;
        }
        self.sim.submit(command);
    }

    /// Builds the last project, which takes so long that the engine is never without a build.
    fn start_long_build(&mut self) {
        let graph = &self.sim.disk.graph;
        let mut command = self.plain_command();
        command.selection.fill(false);
        command.selection[graph.projects.len() - 1] = true;
        self.sim.submit(command);
    }

    /// Makes the operation fail in a build of its own, perhaps after it has passed in others.
    fn break_and_build(&mut self, operation: usize) {
        let graph = &self.sim.disk.graph;
        let project = graph.operations[operation].project;
        let mut command = self.plain_command();
        command.phase = graph.operations[operation].phase;
        command.uses_cache = self.uses_cache;
        command.selection.fill(false);
        command.selection[project] = true;

        self.edit(project, BROKEN);
        self.sim.submit(command);
    }

    fn plain_command(&self) -> SimCommand {
        let mut command = SimCommand::new(&self.sim.disk.graph, self.sim.slot_count);
        command.options.uses_observations = self.observing != Observing::Never;
        command
    }

    pub fn command(&mut self) -> SimCommand {
        let mut command = self.plain_command();
        command.phase = *self.random.pick(self.phases);

        if self.random.chance(60) {
            command.selection.fill_with(|| self.random.chance(40));
            if !self.random.chance(self.unusual_percent * 2) {
                command.select_dependencies(&self.sim.disk.graph);
            }
        }

        if self.has_many_watches {
            // Nobody else waits for the long build, or for the workspace that it holds.
            let long_project = command.selection.len() - 1;
            command.selection[long_project] = false;
        } else if self.random.chance(self.unusual_percent / 2) {
            command.class = if self.adopts_skip_files && self.random.chance(50) {
                AdmissionClass::Native
            } else {
                AdmissionClass::Exclusive
            };
            command.options.is_incremental = self.random.chance(30);
        }

        command.uses_cache = self.uses_cache;
        // With the cache on, native Rush leaves old skip files beside new outputs, which nobody can see through.
        if !self.adopts_skip_files && self.is_unusual() {
            command.uses_cache = !self.uses_cache;
        }
        if self.is_unusual() {
            command.parameter = 1;
        }
        if self.is_unusual() {
            command.wait_timeout_ms = Some(*self.random.pick(&[0, 5, 50]));
        }
        if self.is_unusual() {
            command.options.environment_hash = Fingerprint(1);
        }
        if self.observing == Observing::Mostly && self.is_unusual() {
            // A variable turns it off.
            command.options.uses_observations = false;
            command.options.environment_hash = Fingerprint(2);
        }
        command.ignores_dependency_changes = self.is_unusual();
        command.options.uses_pnpm_sync = self.random.chance(25);
        command.options.may_write_cache = !self.is_unusual();
        let slot_count = self.sim.slot_count;
        command.options.parallelism = *self.random.pick(&[1, 2, slot_count, slot_count + 2]);
        command.options.allows_oversubscription = self.random.chance(70);
        command.options.fails_early = self.random.chance(70);
        command.options.is_dry_run = self.random.chance(self.unusual_percent / 3);
        command
    }

    fn is_unusual(&mut self) -> bool {
        self.random.chance(self.unusual_percent)
    }

    fn cancel_recent_request(&mut self) {
        let count = self.sim.clients.len();
        if count > 0 {
            let request = self.random.range(count.saturating_sub(4)..count);
            self.sim.cancel(RequestId(request as u64));
        }
    }

    fn start_native_rush(&mut self) {
        if self.adopts_skip_files {
            let command = self.command();
            self.sim.start_native_rush(command, self.random.range(0..20) as u64);
        }
    }

    fn edit(&mut self, project: usize, source: SourceVersion) {
        let graph = &self.sim.disk.graph;
        // An edit that is undone within one run cannot be seen, unless a plan has met it.
        let hides_an_edit = self.sim.runs.values().any(|run| {
            !run.has_ended
                && !run.plan_saw_edit
                && run.inputs_unchanged
                && self.sim.client(run.request).sources[project] == source
                && graph.projects_read_by(run.operation).any(|read| read == project)
        });
        // No skip file says anything about the sources of a dependency that has no script.
        let has_no_op = graph
            .operations
            .iter()
            .any(|operation| operation.project == project && operation.is_no_op);
        let evades_skip_files = self.adopts_skip_files && has_no_op;

        if !hides_an_edit && !evades_skip_files {
            self.sim.edit(project, source);
        }
    }

    fn change_graph(&mut self) {
        let change = self.random_graph_change();
        let before = &self.sim.disk.graph;
        let mut after = before.clone();
        after.apply(change);

        for (index, operation) in before.operations.iter().enumerate() {
            let has_other_edges = operation.dependencies != after.operations[index].dependencies;
            // No skip file says which dependencies its operation had.
            if has_other_edges && (self.adopts_skip_files || self.is_in_use(index)) {
                return;
            }
        }
        self.sim.change_graph(change);
    }

    fn random_graph_change(&mut self) -> GraphChange {
        let projects = &self.sim.disk.graph.projects;
        let project = self.random.range(0..projects.len());
        if !projects[project].is_listed {
            return GraphChange::AddProject(project);
        }
        if project == 0 || self.random.chance(50) {
            return GraphChange::RemoveProject(project);
        }

        let upstream = self.random.range(0..project);
        if projects[project].upstream.contains(&upstream) {
            GraphChange::RemoveEdge { project, upstream }
        } else {
            GraphChange::AddEdge { project, upstream }
        }
    }

    /// Whether a build under way has the operation in its plan, or a run reads or writes its outputs.
    fn is_in_use(&self, operation: usize) -> bool {
        let graph = &self.sim.disk.graph;
        let mut runs = self.sim.runs.values();
        self.sim.admitted().any(|client| client.has_planned(operation))
            || runs.any(|run| run.operation == operation || graph.depends_on(run.operation, operation))
    }

    /// Damage cannot be seen before we have adopted the outputs, or by a build that is already past them.
    fn damage(&mut self, operation: usize) {
        if !self.is_in_use(operation) && !self.sim.disk.has_foreign_skip_file(operation) {
            self.sim.damage(operation);
        }
    }

    fn restart(&mut self) {
        if self.adopts_skip_files {
            let loss_percent = *self.random.pick(&[0, 50, 100]);
            for files in &mut self.sim.disk.files {
                if files.output.is_some() && self.random.chance(loss_percent) {
                    files.record = None;
                }
            }
        }
        self.sim.restart();
    }

    /// Whatever has happened, one build of mended sources equals a clean build, and the next has nothing to do.
    fn check_recovery(&mut self) {
        self.sim.chaos = None;
        for request in self.sim.requests() {
            self.sim.cancel(request);
        }
        for project in 0..self.sim.disk.sources.len() {
            if matches!(self.sim.disk.sources[project], BROKEN | WARNING) {
                self.sim.edit(project, 0);
            }
        }

        let mut command = self.plain_command();
        command.phase = *self.random.pick(self.phases);
        command.uses_cache = self.uses_cache;
        self.run_to_end(command.clone());
        let second = self.run_to_end(command);

        let disk = &self.sim.disk;
        for (&operation, &status) in &self.sim.client(second).finished {
            if status == StepStatus::NoOp {
                continue;
            }
            let clean = disk.clean_build(operation, &disk.sources, 0);
            assert_eq!(disk.files[operation].output, Some(clean), "no clean build");

            let always_runs = self.uses_cache && !disk.graph.operations[operation].is_cacheable;
            assert!(
                always_runs || status == StepStatus::Skipped,
                "a build with nothing to do ran {operation}"
            );
        }
    }

    /// After an edit, two builds at once run nothing that is proven to give the same output again.
    fn check_unaffected_are_skipped(&mut self) {
        let mut command = self.plain_command();
        command.uses_cache = self.uses_cache;
        let mut rebuild = command.clone();
        rebuild.class = AdmissionClass::Exclusive;
        rebuild.options.is_incremental = false;
        self.run_to_end(rebuild);

        let before = self.sim.disk.files.clone();
        let project = self.random.range(0..self.sim.disk.sources.len());
        self.sim.edit(project, *self.random.pick(&[OTHER_BODY, OTHER_README]));
        self.sim.starts.clear();
        self.sim.submit(command.clone());
        self.sim.advance(self.random.range(0..15) as u64);
        self.run_to_end(command);

        let disk = &self.sim.disk;
        let operations = &disk.graph.operations;
        for &(_, index) in &self.sim.starts {
            let operation = &operations[index];
            let has_unknown_writes = |&other: &usize| {
                !operations[other].is_no_op && matches!(operations[other].coverage, None | Some(Coverage::Incomplete))
            };
            let follows_rush = operation.coverage != Some(Coverage::Complete)
                || operation.transitive_dependencies.iter().any(has_unknown_writes)
                || (self.uses_cache && !operation.is_cacheable);
            let has_other_output = before[index].output != disk.files[index].output;
            assert!(follows_rush || has_other_output, "{index} ran needlessly");
        }
    }

    fn run_to_end(&mut self, command: SimCommand) -> RequestId {
        let request = self.sim.submit(command);
        self.sim.finish();
        assert_eq!(self.sim.client(request).stage, ClientStage::Replied);
        request
    }
}

fn choose_what_scripts_read(graph: &mut SimGraph, observing: Observing, random: &mut Random) {
    for operation in &mut graph.operations {
        operation.reads_interfaces = observing != Observing::Never && random.chance(60);
        operation.reads_shared_file = observing == Observing::Always && random.chance(40);
        if random.chance(30) {
            operation.coverage = match observing {
                Observing::Always => Some(Coverage::AllWrites),
                _ => *random.pick(&[None, Some(Coverage::Incomplete), Some(Coverage::AllWrites)]),
            };
        }
    }
}

fn random_graph(random: &mut Random, phases: &[SimPhase]) -> SimGraph {
    let mut graph = SimGraph::default();
    let edge_percent = random.range(20..80);
    for project in 0..random.range(2..8 - phases.len()) {
        let mut upstream = Vec::new();
        for earlier in 0..project {
            if random.chance(edge_percent) {
                upstream.push(earlier);
            }
        }
        graph.push_project(&project.to_string(), upstream, phases);
    }

    for operation in &mut graph.operations {
        operation.is_no_op = random.chance(12);
        operation.is_cacheable = random.chance(85);
        operation.takes_parameter = random.chance(60);
        operation.has_incremental_script = random.chance(40);
        operation.weight = *random.pick(&[0, 1, 1, 1, 1, 1, 2, 5]);
        operation.duration_ms = *random.pick(&[1, 3, 10, 10, 40]);
    }
    graph
}
