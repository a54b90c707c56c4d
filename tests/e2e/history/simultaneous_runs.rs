//! Tests that nothing is kept of two runs of one operation that overlap, which a command with no lock allows.

use serde_json::json;

use crate::support::Workspace;

/// `build` and `shard`, which takes no lock, run the same phase.
fn workspace(has_cache: bool) -> Workspace {
    let command = |name: &str, is_safe: bool| {
        json!({ "commandKind": "phased", "name": name, "summary": name, "phases": ["_phase:build"],
                "enableParallelism": true, "incremental": true, "safeForSimultaneousRushProcesses": is_safe })
    };
    let part = json!({ "parameterKind": "integer", "longName": "--part", "argumentName": "N", "description": "part",
                       "associatedCommands": ["build", "shard"], "associatedPhases": ["_phase:build"] });
    let command_line = json!({
        "commands": [command("build", false), command("shard", true)],
        "phases": [{ "name": "_phase:build" }],
        "parameters": [part],
    });
    let builder = Workspace::builder("a").script("a", "_phase:build", "step a");
    let workspace = builder.command_line(command_line).cache(has_cache).create();
    workspace.set_behaviour(
        "a",
        r#"mkdir -p dist-build; echo "$2" >dist-build/out; gate "written-$2""#,
    );
    workspace
}

#[test]
fn neither_of_two_overlapping_runs_is_kept() {
    for has_cache in [true, false] {
        for (first_command, second_command) in [("shard", "shard"), ("build", "shard"), ("shard", "build")] {
            let workspace = workspace(has_cache);
            let mut first_written = workspace.gate("written-1");
            let first = workspace.start(&format!("{first_command} --part 1"));
            first_written.wait_for_arrival();
            let second = workspace.run(&format!("{second_command} --part 2")).success();
            first_written.release();
            let first = first.finish().success();
            workspace.take_ran();

            for (command, part) in [(first_command, 1), (second_command, 2)] {
                workspace.check_ran(&mut workspace.client(&format!("{command} --part {part}")), &["a"]);
                assert_eq!(workspace.read("a/dist-build/out"), format!("{part}\n"));
            }
            first.stderr_has("another command ran it at the same time");
            second.stderr_has("another command ran it at the same time");
        }
    }
}

#[test]
fn runs_that_take_turns_are_cached() {
    let workspace = workspace(true);
    for (part, runs) in [(1, &["a"][..]), (2, &["a"]), (1, &[]), (2, &[])] {
        workspace.check_ran(&mut workspace.client(&format!("shard --part {part}")), runs);
        assert_eq!(workspace.read("a/dist-build/out"), format!("{part}\n"));
    }
}
