//! Compares bulk and phased commands, their parameters, and the forms that arguments take.

use serde_json::json;

use crate::configuration::{bulk, every_parameter, not_incremental, parameter, phased};
use crate::support::Workspace;
use crate::support::tools::default_rush_is_at_least;
use crate::twins::Twins;

fn with_every_parameter() -> Twins {
    let mut parameters = every_parameter(&["each"], json!({}));
    parameters.push(parameter(
        "string",
        "--needed",
        &["strict"],
        json!({ "required": true }),
    ));
    let commands = ["each", "strict"].map(|name| bulk(name, json!({ "shellCommand": "step each" })));
    Twins::new(Workspace::builder("a").command_line(json!({ "commands": commands, "parameters": parameters })))
}

#[test]
#[ignore = "needs native Rush"]
fn parameters_reach_the_script() {
    let twins = with_every_parameter();
    for (typed, received) in [
        ("", "--colour red"),
        (
            "--colour blue -x -x --text one --text two",
            "--text two --production --colour blue",
        ),
        (
            "--shade blue --port 2 --word b --port 01 --word a --shade red",
            "--colour red --word b --word a --port 2 --port 1 --shade blue --shade red",
        ),
        ("--number 12ab --text ''", "--text --colour red --number 12"),
        ("-n0 --text=-dash", "--text -dash --colour red --number 0"),
        (
            "-vxs 'a  b $INIT_CWD'",
            "--text a b <base>/repo/common/temp --production --colour red",
        ),
        ("--prod --onl a --verb -p 50%", "--production --colour red"),
    ] {
        assert_eq!(
            twins.expect(&format!("rush each {typed}"), 0, "each").runs[0]
                .arguments
                .join(" "),
            received
        );
    }
}

#[test]
#[ignore = "needs native Rush"]
fn bad_arguments_run_nothing() {
    let twins = with_every_parameter();
    for (arguments, code) in [
        ("unknown", 2),
        ("each --unknown", 2),
        ("each --p 1", 2),
        ("each positional", 2),
        ("each -- x", 2),
        ("each --colour green", 2),
        ("each --text", 2),
        ("each --text=", 2),
        ("each --onl=a", 2),
        ("each --changed-projects-only", 2),
        ("strict", 2),
        ("each --parallelism 150%", 1),
        ("each --help", 0),
    ] {
        twins.expect(&format!("rush {arguments}"), code, "");
    }
}

#[test]
#[ignore = "needs native Rush"]
fn build_skips_what_is_up_to_date() {
    let parameters = [parameter("flag", "--production", &["build", "rebuild"], json!({}))];
    let twins =
        Twins::new(Workspace::builder("app -> @s/mid -> lib, other").command_line(json!({ "parameters": parameters })));
    twins.expect("rush build", 0, "@s/mid app lib other");
    twins.expect("rush build", 0, "");
    twins.both(|workspace| workspace.edit("mid"));
    twins.expect("rush build", 0, "@s/mid app");
    twins.expect("rush build --production", 0, "@s/mid app lib other");
    twins.expect("rush rebuild", 0, "@s/mid app lib other");
    twins.both(|workspace| workspace.commit());
    twins.expect("rush build", 0, "");
    twins.both(|workspace| workspace.edit("lib"));
    twins.expect("rush build --changed-projects-only", 0, "lib");
}

#[test]
#[ignore = "needs native Rush"]
fn bulk_commands() {
    let commands = [
        bulk("rebuild", json!({})),
        bulk(
            "lint",
            json!({ "ignoreMissingScript": true, "ignoreDependencyOrder": true, "incremental": true }),
        ),
        bulk(
            "my:serial",
            json!({ "enableParallelism": false, "shellCommand": "step serial" }),
        ),
        bulk("incomplete", json!({})),
    ];
    let twins = Twins::new(
        Workspace::builder("app -> mid -> lib")
            .command_line(json!({ "commands": commands }))
            .scripts("rebuild", "step {project}:rebuild")
            .scripts("lint", "step {project}:lint")
            .scripts("prelint", "step never")
            .without_script("mid", "lint")
            .script("app", "incomplete", "step app"),
    );
    twins.expect("rush rebuild --to mid", 0, "lib:rebuild mid:rebuild");
    twins.expect("rush lint", 0, "app:lint lib:lint");
    twins.both(|workspace| workspace.edit("lib"));
    twins.expect("rush lint", 0, "lib:lint");
    twins.expect("rush my:serial", 0, "serial serial serial");
    twins.expect("rush my:serial --parallelism 2", 2, "");
    twins.expect("rush incomplete --only app", 1, "");
}

#[test]
#[ignore = "needs native Rush"]
fn phased_commands() {
    let twins = Twins::new(
        Workspace::builder("app -> mid -> lib")
            .phase_scripts("build")
            .phase_scripts("test")
            .script("mid", "_phase:build", "")
            .without_script("mid", "_phase:test")
            .script("lib", "_phase:lint", "step lib:lint")
            .command_line(json!({
                "commands": [
                    phased("build", &["_phase:build"]),
                    phased("test", &["_phase:test", "_phase:lint"]),
                    not_incremental(phased("retest", &["_phase:test"])),
                ],
                "phases": [
                    { "name": "_phase:build", "dependencies": { "upstream": ["_phase:build"] } },
                    { "name": "_phase:test", "dependencies": { "self": ["_phase:build"] },
                      "missingScriptBehavior": "log" },
                    { "name": "_phase:lint", "missingScriptBehavior": "silent" },
                ],
                "parameters": [
                    parameter("flag", "--coverage", &["test"], json!({ "associatedPhases": ["_phase:test"] })),
                    parameter("flag", "--unused", &["test"], json!({})),
                ],
            })),
    );
    twins.expect("rush retest --only app", 0, "app:build app:test");
    // The flag came with this release, and the rest builds on its result.
    if !default_rush_is_at_least("5.150.0") {
        return;
    }
    twins.expect(
        "rush retest --only app --include-phase-deps",
        0,
        "app:build app:test lib:build",
    );
    twins.expect("rush test --coverage --unused", 0, "app:test lib:lint lib:test");
    twins.expect("rush build", 0, "");
    twins.both(|workspace| workspace.edit("lib"));
    twins.expect(
        "rush test --coverage",
        0,
        "app:build app:test lib:build lib:lint lib:test",
    );
    twins.expect("rush rebuild", 0, "app:build lib:build");
}

#[test]
#[ignore = "needs native Rush"]
fn shards() {
    // Rush stopped skipping at the no-op that precedes shards.
    if !default_rush_is_at_least("5.141.0") {
        return;
    }
    let custom = json!({ "count": 2, "shardArgumentFormat": "--part={shardIndex}-of-{shardCount}",
                         "outputFolderArgumentFormat": "--into=dist-{phaseName}/{shardIndex}" });
    let settings =
        |sharding| json!({ "operationSettings": [{ "operationName": "_phase:build", "sharding": sharding }] });
    let twins = Twins::new(
        Workspace::builder("app -> lib")
            .phased()
            .scripts("_phase:build:shard", "step {project}:shard")
            .rush_project("lib", settings(json!({ "count": 3 })))
            .rush_project("app", settings(custom)),
    );
    // Whether those of `lib` run depends on the release.
    twins.check("rush build --only app").output.success();
    let all = "app:build app:shard app:shard lib:build lib:shard lib:shard lib:shard";
    twins.expect("rush rebuild", 0, all);
    twins.expect("rush build", 0, "");
}
