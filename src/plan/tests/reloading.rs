//! A plan follows every change to the configuration, and equals the plan of a daemon that has just started.

use std::fs;

use serde_json::json;

use super::PlanFixture;
use crate::base::Error;
use crate::engine::Step;
use crate::plan::{BuildContext, PlanJob};
use crate::reactor::Turn;

const COMMAND_LINE: &str = "common/config/rush/command-line.json";

fn phased_build(phases: &[&str]) -> String {
    let command = json!({"commandKind": "phased", "name": "build", "phases": phases, "enableParallelism": true});
    let defined = json!([{"name": "_phase:build"}, {"name": "_phase:test"}]);
    json!({"commands": [command], "phases": defined}).to_string()
}

/// Each step's name, dependencies and inputs.
fn describe(context: &BuildContext) -> Vec<String> {
    let steps = context.plan().steps.iter().enumerate();
    let describe_step = |(index, step): (usize, &Step)| {
        format!(
            "{} {:?} {:?}",
            context.graph().name(index),
            step.dependencies,
            step.inputs
        )
    };
    steps.map(describe_step).collect()
}

/// Changes the file in place and, in another repository, by rename. `text` is made after `prepare` has run.
#[track_caller]
fn check(prepare: fn(&PlanFixture), path: &str, text: fn(&PlanFixture) -> String) {
    for written_path in [path, "../next"] {
        let mut fixture = PlanFixture::new("a b");
        prepare(&fixture);
        fixture.write_settled("../clock", "");
        let before = describe(&fixture.plan("rush build"));

        fixture.write_settled(written_path, text(&fixture));
        fs::rename(fixture.root.join(written_path), fixture.root.join(path)).unwrap();
        fixture.write_settled("../clock", "");
        let warm = describe(&fixture.plan("rush build"));

        fixture.restart();
        assert_eq!(warm, describe(&fixture.plan("rush build")), "{written_path}");
        assert_ne!(warm, before, "{written_path}");
    }
}

#[test]
fn rush_json_is_followed() {
    check(
        |_| {},
        "rush.json",
        |fixture| {
            fixture.json_with(
                "rush.json",
                "projects",
                json!([{"packageName": "b", "projectFolder": "b"}]),
            )
        },
    );
}

#[test]
fn command_line_json_is_followed() {
    check(
        |fixture| fixture.write(COMMAND_LINE, phased_build(&["_phase:build"])),
        COMMAND_LINE,
        |_| phased_build(&["_phase:build", "_phase:test"]),
    );
}

#[test]
fn package_json_is_followed() {
    check(
        |_| {},
        "b/package.json",
        |fixture| fixture.json_with("b/package.json", "dependencies", json!({"a": "workspace:*"})),
    );
}

#[test]
fn an_installed_file_behind_extends_is_followed() {
    check(
        |fixture| {
            fixture.write("a/config/rush-project.json", json!({"extends": "preset/settings.json"}));
            fixture.write("a/node_modules/preset/settings.json", "{}");
        },
        "a/node_modules/preset/settings.json",
        |_| json!({"operationSettings": [{"operationName": "build", "dependsOnEnvVars": ["MODE"]}]}).to_string(),
    );
}

#[test]
fn the_configuration_is_loaded_once_while_only_sources_change() {
    let mut fixture = PlanFixture::new("a");
    fixture.write_settled("../clock", "");
    let generation = fixture.plan("rush build").resolved.config.generation;

    fixture.write("a/build.sh", "true");
    assert_eq!(fixture.plan("rush build").resolved.config.generation, generation);
    assert_eq!(fixture.plan("rush rebuild").resolved.config.generation, generation);
}

#[test]
fn a_build_that_has_waited_is_planned_with_the_configuration_of_now() {
    let mut fixture = PlanFixture::new("a");
    fixture.write_settled(COMMAND_LINE, phased_build(&["_phase:build"]));
    fixture.plan("rush build");
    let waiting = fixture.resolve_build("rush build").unwrap();

    fixture.write_settled(COMMAND_LINE, phased_build(&["_phase:build", "_phase:test"]));
    let context = fixture.plan_resolved(waiting).unwrap().unwrap();
    assert_eq!(context.plan().steps.len(), 2);
}

#[test]
fn a_running_build_keeps_its_inputs_when_the_projects_change() {
    let mut fixture = PlanFixture::new("a b");
    let running = fixture.plan("rush build");

    let only_b = json!([{"packageName": "b", "projectFolder": "b"}]);
    fixture.write("rush.json", fixture.json_with("rush.json", "projects", only_b));
    assert_eq!(fixture.plan("rush build").plan().steps.len(), 1);
    assert_eq!(running.changed_step(0, &fixture.tracker), None);

    fixture.write("a/new.txt", "");
    fixture.plan("rush build");
    assert_eq!(running.changed_step(0, &fixture.tracker), Some(0));
}

#[test]
fn a_mended_file_works_at_the_first_try() {
    for path in [
        "rush.json",
        COMMAND_LINE,
        "a/package.json",
        "a/config/rush-project.json",
    ] {
        let mut fixture = PlanFixture::new("a");
        fixture.write(COMMAND_LINE, "{}");
        let text = fs::read_to_string(fixture.root.join(path)).unwrap();

        fixture.write_settled(path, "{");
        let refusal = fixture.try_plan("rush build").err().unwrap();
        assert!(Error::from(refusal).to_string().contains(path), "{path}");

        fixture.write_settled(path, text);
        assert_eq!(fixture.plan("rush build").plan().steps.len(), 1, "{path}");
    }
}

fn with_additional_files() -> PlanFixture {
    let fixture = PlanFixture::new("a b");
    let settings = json!([{"operationName": "build", "dependsOnAdditionalFiles": ["../temp/*.txt"]}]);
    fixture.write("temp/data.txt", "data");
    fixture.write_settled("a/config/rush-project.json", json!({"operationSettings": settings}));
    fixture
}

#[test]
fn a_job_that_takes_over_a_newer_graph_syncs_for_its_additional_files() {
    let mut fixture = with_additional_files();
    fixture.plan("rush build --only b");
    let usual_environment = fixture.environment.clone();

    // Another home is another view, which this job has only begun to scan when the graph is made.
    fixture.environment.set("HOME", fixture.root.to_str().unwrap());
    let mut slow_job = PlanJob::new(fixture.resolve_build("rush build").unwrap());
    let mut poll = |fixture: &mut PlanFixture, turn: &Turn| {
        let keys = &mut fixture.history.keys;
        slow_job.poll(
            &mut fixture.planner,
            &mut fixture.tracker,
            &mut fixture.helpers,
            keys,
            turn,
        )
    };
    assert!(poll(&mut fixture, &Turn::start()).is_pending());
    fixture.sync();

    fixture.environment = usual_environment;
    let quick = fixture.plan("rush build");
    let slow = fixture.run_until(poll).unwrap().unwrap();
    assert_eq!(describe(&slow), describe(&quick));
}

#[test]
fn additional_files_stay_watched_across_a_reload() {
    let mut fixture = with_additional_files();
    fixture.plan("rush build");
    // A second sync waits for all the watches of the first.
    fixture.plan("rush build");
    let watch_count = fixture.tracker.watch_count();

    fixture.write_settled(COMMAND_LINE, "{}");
    fixture.resolve_build("rush build").unwrap();
    fixture.sync();
    fixture.sync();
    assert!(fixture.tracker.watch_count() >= watch_count);
}
