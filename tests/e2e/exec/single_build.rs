//! Tests one client's build: its selection, its hooks, its output and its exit code.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Launch, Terminal, Workspace, is_alive, require_two_cores};

#[test]
fn the_example_builds_and_then_leaves_a_consumer_alone() {
    let workspace = Workspace::new("a");
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/hello/.");
    workspace.remove("a");
    workspace.command("cp").args(["-R", example, "."]).run().success();
    workspace.run("rebuild").success().stdout_has("SUCCESS: 4 operations");
    workspace.run("build").success().stdout_has("nothing to do");

    let words = "libraries/words/src/words.sh";
    workspace.write(words, workspace.read(words).replace("Hello", "Hi"));
    let output = workspace.run("-q build").success();
    output.stdout_has("2 ran, 2 up to date (Rush would have run 1 of them)");
    workspace
        .run("-C apps/app rushx start")
        .success()
        .stdout_has("Hi, world!");
}

#[test]
fn help_knows_the_commands_and_parameters_of_the_repository() {
    let parameter = json!({ "parameterKind": "flag", "longName": "--production", "description": "Minify it",
                            "associatedCommands": ["build"] });
    let command = json!({ "commandKind": "global", "name": "deliver", "summary": "Ship it", "shellCommand": "true" });
    let workspace = Workspace::builder("a").command_line(json!({ "commands": [command], "parameters": [parameter] }));
    let workspace = workspace.create();
    workspace
        .run("--help")
        .success()
        .stdout_has("deliver")
        .stdout_has("Ship it");
    workspace
        .run("build --help")
        .success()
        .stdout_has("--production")
        .stdout_has("Minify it")
        .stdout_has("--to");
    workspace.run("build --prod").success();
    assert_eq!(workspace.take_runs()[0].arguments, ["--production"]);
}

#[test]
fn selectors_choose_the_projects() {
    let workspace = Workspace::builder("app -> ui -> lib, app -> api, docs");
    let workspace = workspace.project_entry("docs", "tags", json!(["text"])).create();
    // Like Rush, `git:` sees what is staged, and not the working tree.
    workspace.edit("ui");
    workspace.git("add ui");
    workspace.edit("api");
    for (arguments, expected) in [
        ("rebuild --to ui", "lib ui"),
        ("rebuild --to-except=ui", "lib"),
        ("rebuild --from ui", "api app lib ui"),
        ("rebuild -vo api -o tag:text", "api docs"),
        ("rebuild --impacted-by ui", "app ui"),
        ("rebuild --impacted-by-except ui", "app"),
        ("-C ui/src rebuild --only .", "ui"),
        ("rebuild --only git:main", "ui"),
        ("rebuild --impacted-by git:HEAD", "app ui"),
    ] {
        workspace.run(arguments).success();
        assert_eq!(workspace.take_ran_sorted().join(" "), expected, "{arguments}");
    }
    workspace.commit();
    workspace
        .run("build --to git:HEAD")
        .success()
        .stdout_has("did not match any projects");
    workspace.run("build --to git:nowhere").exits(1).stderr_has("nowhere");
}

#[test]
fn hooks_run_around_each_build_and_inputs_are_read_after_the_first() {
    let hooks = json!({ "preRushBuild": ["step before"], "postRushBuild": ["step after"] });
    let workspace = Workspace::builder("a").rush_json("eventHooks", hooks).create();
    let check = |arguments: &str, exit_code: i32, expected: &str| {
        workspace.run(arguments).exits(exit_code);
        assert_eq!(workspace.take_ran().join(" "), expected);
    };
    check("build", 0, "before a after");
    check("build", 0, "before after");
    check("build --ignore-hooks", 0, "");
    workspace.set_behaviour("before", "echo generated >>a/src/main.txt; exit 1");
    check("build", 0, "before a after");
    workspace.set_behaviour("a", "exit 1");
    check("build", 1, "before a after");
}

#[test]
fn the_env_file_fills_in_what_the_caller_has_not_set() {
    let workspace = Workspace::builder("a").file(".env", "COLOR=red\nSIZE=small\n").create();
    workspace.client("build").env("SIZE", "large").run().success();
    workspace.write(".env", "COLOR=green\n");
    workspace.run("rebuild").success();
    let runs = workspace.take_runs();
    let seen = |run: usize| ["COLOR", "SIZE"].map(|name| runs[run].environment.get(name).map(String::as_str));
    assert_eq!(
        [seen(0), seen(1)],
        [[Some("red"), Some("large")], [Some("green"), None]]
    );
}

#[test]
fn a_build_needs_an_install() {
    let workspace = Workspace::new("a");
    workspace.run("build").success();
    workspace.remove("common/temp/last-link.flag");
    workspace.run("build").exits(1).stderr_has("rush install");
    workspace.write("common/temp/last-link.flag", "{}");
    workspace.run("build").success();
}

#[test]
fn the_node_on_the_path_must_be_in_range() {
    let workspace = Workspace::builder("a")
        .rush_json("nodeSupportedVersionRange", json!(">=20 <21"))
        .create();
    workspace.install_program("node", "echo v18.1.0");
    workspace
        .run("build")
        .exits(1)
        .stderr_has("v18.1.0 is outside")
        .stderr_has(">=20 <21");
    assert!(workspace.take_ran().is_empty());
    workspace
        .client("build")
        .env("RUSH_ALLOW_UNSUPPORTED_NODEJS", "1")
        .run()
        .success()
        .stderr_has("is outside");
    workspace.install_program("node", "echo v20.3.0");
    workspace.run("build").success().lacks("is outside");
}

#[test]
fn stderr_is_a_warning_that_blocks_nothing_and_exits_1() {
    let workspace = Workspace::new("app -> lib");
    workspace.set_behaviour("lib", "echo careful >&2");
    workspace
        .run("build")
        .exits(1)
        .stderr_has("careful")
        .stdout_has("SUCCESS WITH WARNINGS: 1 operation");
    assert_eq!(workspace.take_ran(), ["lib", "app"]);
    workspace
        .client("build")
        .env("RUSH_ALLOW_WARNINGS_IN_SUCCESSFUL_BUILD", "1")
        .run()
        .success();
    assert_eq!(workspace.take_ran(), ["lib", "app"]);
}

#[test]
fn a_failure_blocks_its_consumers_and_is_logged() {
    let workspace = Workspace::new("app -> lib, docs");
    workspace.set_behaviour("lib", "echo compiling; echo broken >&2; exit 7");
    let output = workspace
        .run("build")
        .exits(1)
        .stderr_has("broken")
        .stderr_has("Operations failed.");
    output
        .stdout_has("\"app\" is blocked by \"lib\".")
        .stdout_has("FAILURE: 1 operation")
        .lacks("another build");
    assert_eq!(workspace.take_ran_sorted(), ["docs", "lib"]);
    assert!(workspace.read("lib/rush-logs/lib.build.log").contains("compiling\n"));
    assert!(workspace.read("lib/rush-logs/lib.build.error.log").contains("broken\n"));

    workspace.set_behaviour("lib", "");
    workspace
        .run("build")
        .success()
        .stdout_has("SKIPPED: 1 operation")
        .stdout_has("SUCCESS: 2 operations");
    assert!(!workspace.exists("lib/rush-logs/lib.build.error.log"));
}

#[test]
fn the_output_of_parallel_operations_is_collated() {
    require_two_cores();
    let script = "printf '%s-1\\n' {project}; gate both; printf '%s-2\\n' {project}";
    let workspace = Workspace::builder("a b").scripts("build", script).create();
    let mut gate = workspace.gate("both");
    let build = workspace.start("build --verbose");
    gate.wait_for_arrival();
    gate.wait_for_arrival();
    gate.release();
    build
        .finish()
        .success()
        .stdout_has("a-1\na-2\n")
        .stdout_has("b-1\nb-2\n")
        .stdout_has("[ 2 of 2 ]==");
    workspace.run("rebuild").success().lacks("a-1");
}

#[test]
fn ctrl_c_stops_the_build_and_keeps_what_was_done() {
    let workspace = Workspace::new("app -> ui -> lib");
    let mut gate = workspace.gate("ui");
    let mut terminal = Terminal::start(&workspace.client("build"));
    let script = gate.wait_for_arrival();
    terminal.press("\x03");
    terminal
        .finish()
        .exits(128 + Signal::SIGINT as i32)
        .lacks("app")
        .stdout_has(": cancelled");
    assert!(!is_alive(script));
    assert_eq!(workspace.status()["workspace"]["lock"]["held"], false);

    gate.release();
    workspace.run("build").success();
    assert_eq!(workspace.take_ran(), ["lib", "ui", "ui", "app"]);
}

#[test]
fn a_build_that_is_cancelled_in_its_hook_says_so() {
    let workspace = Workspace::builder("a")
        .rush_json("eventHooks", json!({ "preRushBuild": ["gate hook"] }))
        .create();
    let mut gate = workspace.gate("hook");
    let build = workspace.start("build");
    gate.wait_for_arrival();
    build.signal(Signal::SIGINT);
    build.finish().exits(130).stdout_has("rush build: cancelled");
    assert!(workspace.take_ran().is_empty());
}

#[test]
fn the_configuration_reloads_in_place() {
    let workspace = Workspace::new("a b");
    workspace.run("build").success();
    let daemon = workspace.daemon_pid();
    workspace.take_ran();

    workspace.edit_json("a/package.json", |package| {
        package["dependencies"]["b"] = "workspace:*".into()
    });
    workspace.run("rebuild --to a").success();
    assert_eq!(workspace.take_ran(), ["b", "a"]);

    workspace.write(
        "c/package.json",
        r#"{ "name": "c", "version": "1.0.0", "scripts": { "lint": "step c" } }"#,
    );
    workspace.write("c/.rush/temp/shrinkwrap-deps.json", "{}");
    let entry = json!({ "packageName": "c", "projectFolder": "c" });
    workspace.edit_json("rush.json", |rush| rush["projects"].as_array_mut().unwrap().push(entry));
    let lint = json!({ "commandKind": "bulk", "name": "lint", "summary": "", "enableParallelism": true,
                       "ignoreMissingScript": true });
    workspace.write(
        "common/config/rush/command-line.json",
        json!({ "commands": [lint] }).to_string(),
    );
    workspace.run("lint").success();
    assert_eq!(workspace.take_ran(), ["c"]);
    assert_eq!(workspace.daemon_pid(), daemon);
}
