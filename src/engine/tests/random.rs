//! Plays random scenarios. `RUSHD_TEST_SEED` is the first seed, and `RUSHD_TEST_STEPS` the number of seeds.

use std::collections::BTreeSet;
use std::panic::catch_unwind;

use crate::engine::Fingerprint;
use crate::engine::sim::generator::RandomScenario;

fn number_from_environment(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok()?;
    Some(value.parse().expect(name))
}

fn trace_of(seed: u64) -> Vec<String> {
    let mut scenario = RandomScenario::new(seed);
    scenario.start_trace();
    scenario.play();
    scenario.sim.trace.take().unwrap()
}

#[test]
fn every_rule_holds_for_every_seed() {
    let (first, default_count) = match number_from_environment("RUSHD_TEST_SEED") {
        Some(seed) => (seed, 1),
        None => (0, 2000),
    };
    let count = number_from_environment("RUSHD_TEST_STEPS").unwrap_or(default_count);

    for seed in (first..).take(count as usize) {
        if catch_unwind(|| RandomScenario::new(seed).play()).is_err() {
            // It fails again, and this time prints its trace.
            let _ = catch_unwind(|| trace_of(seed));
            panic!("replay with RUSHD_TEST_SEED={seed}");
        }
    }
}

#[test]
fn a_seed_replays_to_an_identical_trace() {
    for seed in 0..50 {
        assert_eq!(trace_of(seed), trace_of(seed));
    }
    assert_ne!(trace_of(0), trace_of(1));
}

#[test]
fn overlapping_builds_run_each_operation_once() {
    for seed in 0..300 {
        let mut scenario = RandomScenario::new(seed);
        scenario.unusual_percent = 0;
        scenario.sim.chaos = None;
        for operation in &mut scenario.sim.disk.graph.operations {
            operation.is_cacheable = true;
        }

        for _ in 0..8 {
            let mut command = scenario.command();
            if scenario.random.chance(30) {
                command.options.environment_hash = Fingerprint(1);
            }
            scenario.sim.submit(command);
            scenario.sim.advance(scenario.random.range(0..15) as u64);
        }
        scenario.sim.finish();

        let starts = &scenario.sim.starts;
        let operations: BTreeSet<_> = starts.iter().map(|&(_, operation)| operation).collect();
        assert_eq!(starts.len(), operations.len(), "seed {seed}");
    }
}
