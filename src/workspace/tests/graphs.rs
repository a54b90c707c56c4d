//! Tests selections, phases and shards.

use super::*;

fn names(fixture: &WorkspaceFixture, line: &str) -> String {
    fixture.plan(line, |operation| operation.name.clone())
}

fn phased(layout: &str) -> WorkspaceFixture {
    let fixture = WorkspaceFixture::new(layout);
    fixture.write(
        COMMAND_LINE,
        "{phases: [{name: '_phase:build', dependencies: {upstream: ['_phase:build']}},
                   {name: '_phase:test', dependencies: {self: ['_phase:build']}}],
          commands: [{commandKind: 'phased', name: 'test', summary: '', enableParallelism: true, incremental: true,
                      phases: ['_phase:test'], watchOptions: {alwaysWatch: false, watchPhases: ['_phase:build']}}],
          parameters: [{parameterKind: 'flag', longName: '--x', associatedCommands: ['test'],
                        associatedPhases: ['_phase:build', '_phase:test']}]}",
    );
    fixture
}

#[test]
fn selection_flags_add_up() {
    // In Rush's order, `@s/e` comes first, so the one project changed since `main` is `a`.
    let fixture = WorkspaceFixture::new("a b:a c:b,d d @s/e");
    fixture.set("rush.json", "/projects/3/tags", json!(["web"]));
    fixture.set("rush.json", "/projects/1/versionPolicyName", json!("main"));
    fixture.write(
        "common/config/rush/version-policies.json",
        "[{policyName: 'main'}, {policyName: 'spare'}]",
    );
    for (flags, expected) in [
        ("", "@s/e, a, b, d, c"),
        ("--to b", "a, b"),
        ("--to-except c", "a, b, d"),
        ("-T b -T c", "a, b, d"),
        ("--from b", "a, b, d, c"),
        ("--only c --only a", "a, c"),
        ("--impacted-by b", "b, c"),
        ("--impacted-by-except a", "b, c"),
        ("-o e -t tag:web", "@s/e, d"),
        ("-o .", "a"),
        ("-o ../b/src/x", "b"),
        ("-o path:..", "@s/e, a, b, d, c"),
        ("-i git:main", "a, b, c"),
        ("--to-version-policy main", "a, b"),
        ("-o version-policy:spare", ""),
        ("-o subspace:default", "@s/e, a, b, d, c"),
        (
            "-o @s/f",
            "The project \"@s/f\" does not exist in rush.json. Did you mean \"@s/e\"?",
        ),
        ("-o p/a", "…does not exist…"),
        ("-o ../../q", "There is no project at or below q."),
        ("-o tag:wed", "No project has the tag \"wed\". Did you mean \"web\"?"),
        ("-o subspace:x", "There is no subspace named \"x\"."),
        ("-o what:x", "…Unknown selector prefix…"),
    ] {
        check(flags, names(&fixture, &format!("build {flags}")), expected);
    }
}

#[test]
fn unselected_operations_stay_between_selected_ones() {
    let graph = WorkspaceFixture::new("a b:a c:b").graph("build -o a -o c").unwrap();
    let rows = graph
        .operations
        .iter()
        .map(|operation| (operation.enabled, operation.dependencies.as_slice()));
    assert!(rows.eq([(true, [].as_slice()), (false, &[0]), (true, &[1])]));
    assert_eq!(graph.selected_project_count, 2);
}

#[test]
fn targets_are_selected_projects_without_a_selected_consumer() {
    let outcome = WorkspaceFixture::new("a b:a c:b").plan("build -t b", |operation| operation.is_target.to_string());
    assert_eq!(outcome, "false, true");
}

#[test]
fn phases_follow_their_dependencies() {
    let fixture = phased("a b:a");
    for (line, expected) in [
        ("test", "a (build), a (test), b (build), b (test)"),
        ("test -o b", "b (build), b (test)"),
        ("test -o b --include-phase-deps", "a (build), b (build), b (test)"),
        ("test --watch", "a (build), b (build)"),
    ] {
        check(line, names(&fixture, line), expected);
    }
    fixture.set("p/a/package.json", "/scripts/_phase:build:incremental", json!("again"));
    let reruns = fixture.plan("test --watch --x", |operation| {
        format!("{:?}", operation.incremental_command)
    });
    assert_eq!(reruns, "Some(\"again --x\"), None");
}

#[test]
fn shards_run_between_a_hidden_start_and_a_collator() {
    let fixture = phased("@s/a");
    fixture.set("p/a/package.json", "/scripts/_phase:test:shard", json!("part"));
    fixture.write(
        "p/a/config/rush-project.json",
        "{operationSettings: [{operationName: '_phase:build', parameterNamesToIgnore: ['--x'], weight: '50%'},
          {operationName: '_phase:test', sharding: {count: 2}, outputFolderNames: ['out']},
          {operationName: '_phase:test:shard', weight: 3}]}",
    );
    let operations = fixture.graph("test --x").unwrap().operations;
    let describe = |operation: &Operation| {
        let Operation {
            name,
            log_base,
            dependencies,
            ..
        } = operation;
        format!(
            "{name}|{log_base}|{dependencies:?}|{}|{}",
            operation.weight(8, &RushVersion::parse("5.179.0").unwrap()),
            operation.command.as_deref().unwrap_or("")
        )
    };
    let shards = ".rush/operations/_phase_test/shards/";
    let expected = [
        "@s/a (build)|a._phase_build|[]|4|compile ",
        "@s/a (test) - pre-shard|a._phase_test_pre-shard|[0]|0|",
        &format!(
            "@s/a (test) - shard 1/2|a._phase_test_shard_1|[1]|3|part --x --shard=1/2 --shard-output-directory={shards}1"
        ),
        &format!(
            "@s/a (test) - shard 2/2|a._phase_test_shard_2|[1]|3|part --x --shard=2/2 --shard-output-directory={shards}2"
        ),
        &format!(
            "@s/a (test) - collate|a._phase_test_collate|[2, 3]|1|check --x --shard-parent-folder=\"{shards}\" --shard-count=\"2\""
        ),
    ];
    assert_eq!(operations.iter().map(describe).collect::<Vec<_>>(), expected);
    assert!(
        operations[0]
            .ignored_parameters_line
            .as_ref()
            .unwrap()
            .ends_with(": --x")
    );
    assert!(operations[1].silent);
    assert_eq!(operations[2].settings.output_folders(), [format!("{shards}1")]);
    assert_eq!(operations[2].hashed_settings.output_folders(), ["out"]);
}

#[test]
fn a_cycle_is_printed_as_a_path_if_the_graph_contains_it() {
    let fixture = WorkspaceFixture::new("a:b b:c c:b d e:e");
    check("inside", names(&fixture, "build -t a"), "…in a cycle: b -> c -> b\n…");
    check("itself", names(&fixture, "build -t e"), "…in a cycle: e -> e\n…");
    check("outside", names(&fixture, "build -t d"), "d");
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    let layout: String = (0..1000).map(|index| format!("p{index}:p{} ", index + 1)).collect();
    let count = move || {
        WorkspaceFixture::new(&layout)
            .graph("build -o p0")
            .unwrap()
            .operations
            .len()
    };
    let thread = std::thread::Builder::new().stack_size(128 * 1024).spawn(count).unwrap();
    assert_eq!(thread.join().unwrap(), 1000);
}

#[test]
fn a_glob_is_either_parsed_for_the_build_or_handed_over() {
    let fixture = WorkspaceFixture::new("a");
    for (glob, expected) in [
        ("{x}.txt", "1 glob"),
        ("[[:alpha:]].txt", "1 glob"),
        (
            "*.a|b",
            "hand over: a has the extended glob \"*.a|b\" in dependsOnAdditionalFiles",
        ),
        ("[z-a]", "…hand over: …"),
    ] {
        let settings = json!({"operationName": "build", "dependsOnAdditionalFiles": [glob]});
        fixture.write("p/a/config/rush-project.json", json!({"operationSettings": [settings]}));
        let outcome = fixture.plan("build", |operation| {
            format!("{} glob", operation.hashed_settings.additional_files().len())
        });
        check(glob, outcome, expected);
    }
}

#[test]
fn an_error_in_one_project_does_not_hide_the_hand_over_of_another() {
    let fixture = WorkspaceFixture::new("a b:a");
    fixture.write("p/a/config/rig.json", "{rigPackageName: 'missing-rig'}");
    check("alone", names(&fixture, "build"), "…is not installed…");
    fixture.write("p/b/config/rush-project.json", "{novel: 1}");
    check(
        "both",
        names(&fixture, "build"),
        "…hand over: p/b/config/rush-project.json…",
    );
}

#[test]
fn the_consumer_of_a_sharded_phase_waits_for_its_collator() {
    let fixture = phased("a b:a");
    fixture.set("p/a/package.json", "/scripts/_phase:build:shard", json!("part"));
    fixture.write(
        "p/a/config/rush-project.json",
        "{operationSettings: [{operationName: '_phase:build', sharding: {count: 2}}]}",
    );
    let operations = fixture.graph("test").unwrap().operations;
    let consumer = operations
        .iter()
        .find(|operation| operation.name == "b (build)")
        .unwrap();
    let dependencies: Vec<&str> = consumer
        .dependencies
        .iter()
        .map(|&index| operations[index as usize].name.as_str())
        .collect();
    assert_eq!(dependencies, ["a (build) - collate"]);
}
