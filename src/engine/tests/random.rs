//! Random repositories and random days in them. `RUSHD_TEST_SEED` is the first seed, `RUSHD_TEST_STEPS` their number.

use std::collections::BTreeSet;
use std::panic::catch_unwind;

use crate::engine::sim::client::ClientStage;
use crate::engine::sim::command::SimCommand;
use crate::engine::sim::disk::{BROKEN, Disk, SimPhase, SourceVersion, WARNING};
use crate::engine::sim::random::Random;
use crate::engine::sim::simulator::Simulator;
use crate::engine::*;

#[test]
fn every_rule_holds_for_every_seed() {
    let variable = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().expect(name));
    let first = variable("RUSHD_TEST_SEED");
    let count = variable("RUSHD_TEST_STEPS").unwrap_or(if first.is_some() { 1 } else { 2000 });
    for seed in (first.unwrap_or(0)..).take(count as usize) {
        if catch_unwind(|| simulate(seed, false)).is_err() {
            let _ = catch_unwind(|| simulate(seed, true));
            panic!("replay with RUSHD_TEST_SEED={seed}");
        }
    }
}

#[test]
fn a_seed_replays_to_an_identical_trace() {
    for seed in 0..50 {
        assert_eq!(simulate(seed, true), simulate(seed, true));
    }
    assert_ne!(simulate(0, true), simulate(1, true));
}

#[test]
fn overlapping_builds_run_each_operation_once() {
    for seed in 0..300 {
        let mut simulation = Simulation::new(seed, false);
        simulation.unusual_percent = 0;
        simulation.sim.chaos = None;
        simulation
            .sim
            .disk
            .operations
            .iter_mut()
            .for_each(|operation| operation.is_cacheable = true);
        for _ in 0..8 {
            let mut command = simulation.command();
            command.options.environment_hash = Fingerprint(simulation.random.chance(30).into());
            simulation.sim.submit(command);
            simulation.sim.advance(simulation.random.range(0..15) as u64);
        }
        simulation.sim.finish();
        let operations: BTreeSet<_> = simulation.sim.starts.iter().map(|&(_, operation)| operation).collect();
        assert_eq!(simulation.sim.starts.len(), operations.len(), "seed {seed}");
    }
}

fn simulate(seed: u64, is_traced: bool) -> Option<Vec<String>> {
    let mut simulation = Simulation::new(seed, is_traced);
    for _ in 0..simulation.random.range(5..40) {
        simulation.act();
        let pause_ms = *simulation.random.pick(&[0, 0, 1, 2, 5, 10, 30]) * simulation.pace;
        match simulation.random.range(0..10) {
            // The next act falls into the same turn, at once or after the loop has stalled.
            0..3 => {}
            3 => simulation.sim.now_ms += pause_ms,
            _ => simulation.sim.advance(pause_ms),
        }
    }
    simulation.sim.finish();
    simulation.check_recovery();
    simulation.sim.trace.take()
}

struct Simulation {
    sim: Simulator,
    random: Random,
    pace: u64,
    phases: &'static [SimPhase],
    uses_cache: bool,
    /// Whether native Rush builds here and records get lost, so that skip files have to be taken at their word.
    adopts_skip_files: bool,
    /// How often a command has each unusual option, in percent. Rare ones leave room for deep races.
    unusual_percent: usize,
}

impl Simulation {
    fn new(seed: u64, is_traced: bool) -> Self {
        let mut random = Random::new(seed);
        let phases = &[SimPhase::Build, SimPhase::Test, SimPhase::Lint][..*random.pick(&[1, 1, 2, 3])];
        let mut disk = Disk::default();
        let density = random.range(20..80);
        for project in 0..random.range(2..8 - phases.len()) {
            let mut upstream: Vec<_> = (0..project).filter(|_| random.chance(density)).collect();
            random.shuffle(&mut upstream);
            disk.add_project(&project.to_string(), &upstream, phases);
        }
        for operation in &mut disk.operations {
            operation.is_no_op = random.chance(12);
            operation.is_cacheable = random.chance(85);
            operation.takes_parameter = random.chance(60);
            operation.has_incremental_script = random.chance(40);
            operation.weight = *random.pick(&[0, 1, 1, 1, 1, 1, 2, 5]);
            operation.duration_ms = *random.pick(&[1, 3, 10, 10, 40]);
        }
        let mut sim = Simulator::new(disk, random.range(1..5) as u32);
        sim.chaos = Some(Random::new(random.next_u64()));
        sim.trace = is_traced.then(Vec::new);
        sim.disk
            .operations
            .clone()
            .iter()
            .for_each(|operation| sim.note(operation));
        Self {
            sim,
            pace: *random.pick(&[1, 1, 4]),
            phases,
            uses_cache: random.chance(40),
            adopts_skip_files: random.chance(50),
            unusual_percent: *random.pick(&[3, 10, 30]),
            random,
        }
    }

    fn act(&mut self) {
        let operation = self.random.range(0..self.sim.disk.operations.len());
        match self.random.range(0..100) {
            0..45 => {
                let mut command = self.command();
                command.watches =
                    command.class != AdmissionClass::Native && !command.options.is_dry_run && self.random.chance(20);
                command.options.fails_early &= !command.watches;
                self.sim.submit(command);
            }
            45..70 => {
                let source = *self.random.pick(&[0, 0, 0, 1, 2, 3, 3, 4]);
                self.edit(self.sim.disk.operations[operation].project, source);
            }
            70..82 if !self.sim.clients.is_empty() => {
                let count = self.sim.clients.len();
                self.sim
                    .cancel(RequestId(self.random.range(count.saturating_sub(4)..count) as u64));
            }
            82..87 => self.damage(operation),
            87..90 => self.sim.tell(EngineEvent::OutputsChanged {
                key: OperationKey(operation),
            }),
            90..97 if self.adopts_skip_files => {
                let command = self.command();
                self.sim.start_native_rush(command, self.random.range(0..20) as u64);
            }
            97.. => self.restart(),
            _ => {}
        }
    }

    fn command(&mut self) -> SimCommand {
        let mut command = SimCommand::new(&self.sim.disk);
        let (random, unusual_percent) = (&mut self.random, self.unusual_percent);
        command.phase = *random.pick(self.phases);
        if random.chance(60) {
            command.selection.fill_with(|| random.chance(40));
            if !random.chance(unusual_percent * 2) {
                command.select_dependencies(&self.sim.disk);
            }
        }
        if random.chance(unusual_percent / 2) {
            command.class = if self.adopts_skip_files && random.chance(50) {
                AdmissionClass::Native
            } else {
                AdmissionClass::Exclusive
            };
            command.options.is_incremental = random.chance(30);
        }
        command.parameter = random.chance(unusual_percent).into();
        // With the cache on, native Rush leaves old skip files beside new outputs, which nobody can see through.
        command.uses_cache = self.uses_cache != (!self.adopts_skip_files && random.chance(unusual_percent));
        command.ignores_dependency_changes = random.chance(unusual_percent);
        command.wait_timeout_ms = random.chance(unusual_percent).then(|| *random.pick(&[0, 5, 50]));
        command.options.environment_hash = Fingerprint(random.chance(unusual_percent).into());
        command.options.parallelism = *random.pick(&[1, 2, 8, 8]);
        command.options.allows_oversubscription = random.chance(70);
        command.options.fails_early = random.chance(70);
        command.options.is_dry_run = random.chance(unusual_percent / 3);
        command
    }

    fn edit(&mut self, project: usize, source: SourceVersion) {
        let sim = &self.sim;
        // An edit that is undone within one run cannot be seen, unless a plan has met it.
        let hides_an_edit = sim.runs.values().any(|run| {
            !run.has_ended
                && !run.plan_saw_edit
                && run.inputs_unchanged
                && sim.client(run.request).sources[project] == source
                && sim.projects_read_by(run.operation).any(|read| read == project)
        });
        // No skip file says anything about the sources of a dependency that has no script.
        let evades_skip_files = self.adopts_skip_files
            && sim
                .disk
                .operations
                .iter()
                .any(|it| it.project == project && it.is_no_op);
        if !hides_an_edit && !evades_skip_files {
            self.sim.edit(project, source);
        }
    }

    /// Damage cannot be seen before we have adopted the outputs, or by a build that is already past them.
    fn damage(&mut self, operation: usize) {
        let sim = &self.sim;
        let includes = |plan: &Plan| plan.step_of(OperationKey(operation)).is_some();
        let is_in_use = !sim.runs.is_empty() || sim.admitted().any(|it| it.plan.as_deref().is_some_and(includes));
        if !is_in_use && !sim.disk.has_foreign_skip_file(operation) {
            self.sim.damage(operation);
        }
    }

    fn restart(&mut self) {
        let loss = if self.adopts_skip_files {
            *self.random.pick(&[0, 50, 100])
        } else {
            0
        };
        for files in self.sim.disk.files.iter_mut().filter(|files| files.output.is_some()) {
            files.record.take_if(|_| self.random.chance(loss));
        }
        self.sim.restart();
    }

    /// Whatever has happened, one build of mended sources equals a clean build, and the next has nothing to do.
    fn check_recovery(&mut self) {
        let sim = &mut self.sim;
        sim.chaos = None;
        (0..sim.clients.len() as u64).for_each(|request| sim.cancel(RequestId(request)));
        for project in 0..sim.disk.sources.len() {
            if [BROKEN, WARNING].contains(&sim.disk.sources[project]) {
                sim.edit(project, 0);
            }
        }
        let phase = *self.random.pick(self.phases);
        let command = SimCommand {
            phase,
            uses_cache: self.uses_cache,
            ..SimCommand::new(&sim.disk)
        };
        let [_, second] = [(); 2].map(|()| {
            let request = sim.submit(command.clone());
            sim.finish();
            assert_eq!(sim.client(request).stage, ClientStage::Replied);
            request
        });
        let disk = &sim.disk;
        for (&operation, &status) in sim
            .client(second)
            .finished
            .iter()
            .filter(|it| *it.1 != StepStatus::NoOp)
        {
            assert_eq!(
                disk.files[operation].output,
                disk.clean_build(operation, &disk.sources, 0),
                "no clean build"
            );
            let always_runs = self.uses_cache && !disk.operations[operation].is_cacheable;
            assert!(
                always_runs || status == StepStatus::Skipped,
                "a build with nothing to do ran {operation}"
            );
        }
    }
}
