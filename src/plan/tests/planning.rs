//! What a plan holds, and what of it changes with the files.

use serde_json::json;

use super::PlanFixture;
use crate::base::Umask;
use crate::engine::{DirtyReason, ReuseStrategy, StepKind};
use crate::plan::{BuildContext, Explainer, PlanJob, WatchedInputs, input_manifest};
use crate::workspace::Refusal;

const BUILD_CACHE: &str = "common/config/rush/build-cache.json";

/// The operations whose own inputs differ between two plans of one graph.
fn edited_operations(then: &BuildContext, now: &BuildContext) -> Vec<String> {
    let steps = 0..now.plan().steps.len();
    let edited = steps.filter(|&step| then.plan().steps[step].inputs != now.plan().steps[step].inputs);
    edited.map(|step| now.graph().name(step).to_string()).collect()
}

#[test]
fn a_plan_has_a_step_for_each_selected_operation() {
    let mut fixture = PlanFixture::new("a b:a c");
    let context = fixture.plan("rush build --to b");
    let steps = &context.plan().steps;

    assert_eq!(steps.len(), 2);
    assert_eq!(&**context.graph().name(1), "b");
    assert_eq!(steps[1].dependencies, [0]);
    assert_eq!(steps[1].kind, StepKind::Script);
    assert_eq!(steps[1].reuse, ReuseStrategy::SkipFile);
    assert_eq!(context.script(1).folder, fixture.root.join("b"));
}

#[test]
fn an_edit_changes_the_inputs_of_its_own_operation_alone() {
    let mut fixture = PlanFixture::new("a b:a");
    let first = fixture.plan("rush build");
    assert!(edited_operations(&first, &fixture.plan("rush build")).is_empty());

    fixture.write("a/new.txt", "");
    let second = fixture.plan("rush build");
    assert_eq!(edited_operations(&first, &second), ["a"]);
    assert_eq!(first.changed_step(1, &fixture.tracker), Some(0));
    assert_eq!(first.changed_file(0, &fixture.tracker).unwrap(), "a/new.txt");
    assert_eq!(second.changed_step(1, &fixture.tracker), None);
}

#[test]
fn a_declared_variable_is_an_input_and_another_is_not() {
    let mut fixture = PlanFixture::new("a b");
    let settings = json!([{"operationName": "build", "dependsOnEnvVars": ["MODE"]}]);
    fixture.write("a/config/rush-project.json", json!({"operationSettings": settings}));
    let first = fixture.plan("rush build");

    fixture.environment.set("OTHER", "1");
    let with_other = fixture.plan("rush build");
    assert!(edited_operations(&first, &with_other).is_empty());
    assert_ne!(first.environment_hash(), with_other.environment_hash());

    fixture.environment.set("MODE", "fast");
    assert_eq!(edited_operations(&first, &fixture.plan("rush build")), ["a"]);
}

#[test]
fn a_cache_id_follows_the_dependencies_and_is_the_same_after_a_restart() {
    let mut fixture = PlanFixture::new("a b:a c");
    fixture.write(
        BUILD_CACHE,
        json!({"buildCacheEnabled": true, "cacheProvider": "local-only"}),
    );
    let ids = |fixture: &mut PlanFixture| {
        let context = fixture.plan("rush build");
        [0, 1, 2].map(|step| context.cache_id_if_cacheable(step).unwrap())
    };
    let before = ids(&mut fixture);

    fixture.write("a/new.txt", "");
    let after = ids(&mut fixture);
    assert_ne!(before[0], after[0]);
    assert_ne!(before[1], after[1]);
    assert_eq!(before[2], after[2]);

    fixture.restart();
    assert_eq!(ids(&mut fixture), after);
}

#[test]
fn a_hand_over_is_found_before_the_hooks_even_behind_a_broken_project() {
    let mut fixture = PlanFixture::new("a");
    let check_support = |fixture: &mut PlanFixture| {
        let mut job = PlanJob::new(fixture.resolve_build("rush build").unwrap());
        let checked = fixture.run_until(|fixture, turn| {
            let keys = &mut fixture.history.keys;
            job.poll_support(
                &mut fixture.planner,
                &mut fixture.tracker,
                &mut fixture.helpers,
                keys,
                turn,
            )
        });
        checked.err()
    };

    fixture.write("a/config/rush-project.json", "{");
    assert_eq!(check_support(&mut fixture), None);

    fixture.write(
        BUILD_CACHE,
        json!({"buildCacheEnabled": true, "cacheProvider": "of-a-plugin"}),
    );
    assert!(matches!(check_support(&mut fixture), Some(Refusal::HandOver(_))));
}

#[test]
fn an_explanation_names_the_file_and_then_the_dependency() {
    let mut fixture = PlanFixture::new("a b:a c:b");
    let built = fixture.plan("rush build");
    for step in 0..3 {
        let manifest = input_manifest(&built.hashed, step);
        fixture
            .history
            .write_manifest(built.graph().key(step), &manifest, Umask::DEFAULT);
    }

    fixture.write("a/build.sh", "true");
    let mut explainer = Explainer::new(fixture.plan("rush build"));
    let mut explain = |step, reason| explainer.explain(step, reason, 0, &fixture.history);
    assert_eq!(explain(0, DirtyReason::Inputs), "a/build.sh changed");
    assert_eq!(explain(1, DirtyReason::Dependency(None)), "its dependency a changed");
    assert_eq!(
        explain(2, DirtyReason::Dependency(None)),
        "a changed, which it depends on through b"
    );
}

#[test]
fn a_watch_learns_what_differs_from_its_last_pass() {
    let mut fixture = PlanFixture::new("a b");
    let last_pass = WatchedInputs::Planned(fixture.plan("rush build"));
    let changes = |fixture: &mut PlanFixture| {
        let inputs = WatchedInputs::Planned(fixture.plan("rush build"));
        inputs.changes_since(&last_pass).describe_all()
    };
    assert_eq!(changes(&mut fixture), None);

    fixture.write("b/new.txt", "");
    assert_eq!(changes(&mut fixture).unwrap(), "b/new.txt was added");

    let package = fixture.json_with("b/package.json", "dependencies", json!({"a": "workspace:*"}));
    fixture.write("b/package.json", package);
    assert_eq!(changes(&mut fixture).unwrap(), "the graph of operations changed");
}
