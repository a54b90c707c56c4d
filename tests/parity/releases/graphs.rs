//! Compares which projects and operations a release selects, and how it weighs them.

use serde_json::{Value, json};

use super::both_sides_of;
use crate::configuration::{bulk, phased};
use crate::support::{Builder, Workspace};
use crate::twins::Twins;

fn build_settings(settings: Value) -> Value {
    let mut entry = settings;
    entry["operationName"] = "_phase:build".into();
    json!({ "operationSettings": [entry] })
}

/// `each` is not incremental, so it runs exactly what is selected.
fn with_each(graph: &str) -> Builder {
    Workspace::builder(graph)
        .scripts("each", "step {project}")
        .command_line(json!({ "commands": [bulk("each", json!({}))] }))
}

#[test]
#[ignore = "needs native Rush"]
fn the_entry_for_shards() {
    for side in both_sides_of("5.135.0") {
        let settings = json!({ "operationSettings": [
            { "operationName": "_phase:build", "sharding": { "count": 2 } },
            { "operationName": "_phase:build:shard", "weight": 2 },
        ] });
        let twins = Twins::new(
            Workspace::builder("a")
                .rush_version(&side.version)
                .phased()
                .scripts("_phase:build:shard", "step shard")
                .rush_project("a", settings),
        );
        twins.expect_at_once("build -p 2", "shard", side.pick(2, 1));
    }
}

#[test]
#[ignore = "needs native Rush"]
fn a_weight_of_zero() {
    for side in both_sides_of("5.170.0") {
        let mut builder = Workspace::builder("a b").rush_version(&side.version).phased();
        for project in ["a", "b"] {
            builder = builder.rush_project(project, build_settings(json!({ "weight": 0 })));
        }
        let twins = Twins::new(builder.scripts("_phase:build", "step light"));
        twins.expect_at_once("build -p 1", "light", side.pick(1, 2));
    }
}

#[test]
#[ignore = "needs native Rush"]
fn more_parallelism_than_cores() {
    let cores = std::thread::available_parallelism().unwrap().get();
    let more = cores + 2;
    let projects: Vec<_> = (0..more).map(|index| format!("p{index}")).collect();
    for side in both_sides_of("5.178.0") {
        let builder = Workspace::builder(&projects.join(" ")).rush_version(&side.version);
        let mut builder = builder.phased().scripts("_phase:build", "step any");
        let line = format!("build -p {more}");
        Twins::new(builder.clone()).expect_at_once(&line, "any", side.pick(more, cores));

        for project in &projects {
            builder = builder.rush_project(project, build_settings(json!({ "weight": more })));
        }
        Twins::new(builder).expect_at_once(&line, "any", 1);
    }
}

#[test]
#[ignore = "needs native Rush"]
fn an_unselected_operation_with_shards_or_without_a_script() {
    for side in both_sides_of("5.139.0") {
        let builder = Workspace::builder("app -> lib").rush_version(&side.version).phased();
        let sharded = builder
            .clone()
            .scripts("_phase:build:shard", "step {project}:shard")
            .rush_project("lib", build_settings(json!({ "sharding": { "count": 1 } })));
        let (native, ours) = Twins::new(sharded).observe("rush rebuild --only app");
        let expected = side.pick(vec!["app:build"], vec!["app:build", "lib:shard"]);
        assert_eq!([native.ran(), ours.ran()], [expected.clone(), expected]);

        let twins = Twins::new(builder.without_script("lib", "_phase:build"));
        let (native, ours) = twins.observe("rush build --only app");
        assert_eq!([native.output.code(), ours.output.code()], [side.pick(0, 1); 2]);
        assert_eq!(native.ran(), ours.ran());
    }
}

#[test]
#[ignore = "needs native Rush"]
fn the_shards_of_an_unselected_operation() {
    const WITH: &str = "app:build lib:shard";
    const WITHOUT: &str = "app:build";
    for (first_release, before, since) in [("5.153.0", WITH, WITHOUT), ("5.178.0", WITHOUT, WITH)] {
        for side in both_sides_of(first_release) {
            let twins = Twins::new(
                Workspace::builder("app -> lib")
                    .rush_version(&side.version)
                    .phased()
                    .scripts("_phase:build:shard", "step {project}:shard")
                    .rush_project("lib", build_settings(json!({ "sharding": { "count": 1 } }))),
            );
            twins.expect("rush rebuild --only app", 0, side.pick(before, since));
        }
    }
}

#[test]
#[ignore = "needs native Rush"]
fn cache_writes_after_an_unselected_no_op() {
    for side in both_sides_of("5.147.1") {
        let builder = Workspace::builder("app -> idle").rush_version(&side.version);
        let twins = Twins::new(builder.script("idle", "build", "").cache(true));
        twins.expect("rush build --only app", 0, "app");
        twins.both(|workspace| {
            let entries = workspace.path("common/temp/build-cache").read_dir();
            assert_eq!(entries.map_or(0, Iterator::count), side.pick(0, 1));
        });
    }
}

#[test]
#[ignore = "needs native Rush"]
fn a_phase_that_only_consumers_need() {
    for side in both_sides_of("5.153.0") {
        // This one release runs no phase that the command does not list, which its first patch corrects.
        assert_ne!(side.version, "5.153.0", "install 5.153.1 instead");
        let twins = Twins::new(
            Workspace::builder("app -> lib")
                .rush_version(&side.version)
                .scripts("_phase:emit", "step {project}:emit")
                .scripts("_phase:lint", "step {project}:lint")
                .command_line(json!({
                    "commands": [phased("lint", &["_phase:lint"])],
                    "phases": [
                        { "name": "_phase:emit" },
                        { "name": "_phase:lint", "dependencies": { "upstream": ["_phase:emit"] } },
                    ],
                })),
        );
        let ran = side.pick("app:lint lib:emit lib:lint", "app:emit app:lint lib:emit lib:lint");
        twins.expect("rush lint", 0, ran);
    }
}

#[test]
#[ignore = "needs native Rush"]
fn path_selectors() {
    for side in both_sides_of("5.163.0") {
        let twins = Twins::new(with_each("a b").rush_version(&side.version));
        twins.expect("cd a/src && rush each --only .", 0, "a");
        twins.expect("rush each --only .", side.pick(1, 0), side.pick("", "a b"));
        twins.expect("cd a && rush each --only ../b", side.pick(1, 0), side.pick("", "b"));
        twins.expect("rush each --only path:b", side.pick(1, 0), side.pick("", "b"));
    }
}

#[test]
#[ignore = "needs native Rush"]
fn the_git_selector_and_the_lockfile_of_a_subspace() {
    for side in both_sides_of("5.164.0") {
        let subspaces = json!({ "subspacesEnabled": true, "subspaceNames": ["default", "other"] });
        let twins = Twins::new(
            with_each("a b")
                .rush_version(&side.version)
                .json("common/config/rush/subspaces.json", subspaces)
                .file("common/config/subspaces/default/.keep", "")
                .file("common/config/subspaces/other/.keep", "")
                .project_entry("b", "subspaceName", json!("other")),
        );
        twins.both(|workspace| {
            workspace.write(
                "common/config/subspaces/other/pnpm-lock.yaml",
                "lockfileVersion: '9.0'\n",
            );
            workspace.commit();
        });
        twins.expect("rush each --only git:HEAD~1", 0, side.pick("", "b"));
    }
}

#[test]
#[ignore = "needs native Rush"]
fn the_git_selector_and_catalogs() {
    const PNPM_CONFIG: &str = "common/config/rush/pnpm-config.json";
    for side in both_sides_of("5.174.0") {
        let builder = with_each("a b").rush_version(&side.version);
        let twins = Twins::new(builder.package_json("a", |package| {
            package["dependencies"] = json!({ "left-pad": "catalog:" })
        }));
        for range in ["^1.0.0", "^2.0.0"] {
            twins.both(|workspace| {
                let catalogs = json!({ "default": { "left-pad": range } });
                workspace.edit_json(PNPM_CONFIG, |config| config["globalCatalogs"] = catalogs);
                workspace.commit();
            });
        }
        twins.expect("rush each --only git:HEAD~1", 0, side.pick("", "a"));
    }
}
