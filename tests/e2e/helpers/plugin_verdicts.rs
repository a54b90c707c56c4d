//! Tests which plugins are served and which are handed over, and how long that answer is kept.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::plugin::{ENTRY_POINT, applying, create_with_plugin};
use crate::support::{Launch, Workspace, is_alive};

const TAPS_GRAPH: &str = "session.hooks.runPhasedCommand.for('build').tap('other name', (command) =>
    Object.values(command.hooks)[0].tap('kit', (it) => it));";
const PASSIVE: &str = "session.hooks.afterInstall.tap('kit', () => {});";

fn with_plugin(body: &str) -> Workspace {
    let global = json!({ "commandKind": "global", "name": "hello", "summary": "", "shellCommand": "step hello" });
    let builder = Workspace::builder("a")
        .rush_json("eventHooks", json!({ "preRushBuild": ["step hook"] }))
        .command_line(json!({ "commands": [global] }));
    let workspace = create_with_plugin(builder, &applying(body));
    workspace.record_node_starts();
    workspace
}

fn rewrite(workspace: &Workspace, path: &str, content: &str) {
    workspace.write(path, content);
    workspace.wait_until_settled();
}

#[test]
#[ignore = "needs native Rush"]
fn what_cannot_be_followed_is_handed_over_by_name_before_any_hook() {
    let workspace = with_plugin("");
    for (body, command, reason) in [
        (TAPS_GRAPH, "build", "the plugin kit taps Rush's graph"),
        (
            "process.env.TOKEN = '1';",
            "build",
            "the plugin kit changes the environment",
        ),
        (
            "session.hooks.initialize.tap('kit', (it) => { try { it.getFlagParameter('--x'); } catch {} });",
            "build",
            "the plugin kit uses the command's getFlagParameter",
        ),
        (
            "session.hooks.runGlobalCustomCommand.for('hello').tap('kit', () => process.exit(9));",
            "hello",
            "the plugin kit takes part in \"hello\"",
        ),
        (
            "throw new Error('no licence');",
            "build",
            "the plugin kit failed: no licence",
        ),
        ("process.exit(3);", "build", "the process of the plugin kit has ended"),
    ] {
        rewrite(&workspace, ENTRY_POINT, &applying(body));
        let output = workspace.check_ran(&mut workspace.client(command), &["native-rush", "node"]);
        output.stderr_has(reason);
    }
}

#[test]
#[ignore = "needs native Rush"]
fn a_plugin_that_taps_the_graph_of_another_command_is_served() {
    let workspace = with_plugin(TAPS_GRAPH);
    workspace.check_ran(&mut workspace.client("rebuild"), &["a", "hook", "node"]);
    workspace.check_ran(&mut workspace.client("hello"), &["hello", "node"]);
    workspace.check_build(&["native-rush", "node"]);
    workspace.check_build(&["native-rush"]);
}

#[test]
#[ignore = "needs native Rush"]
fn the_verdict_is_kept_until_something_that_the_plugin_sees_has_changed() {
    let is_asked = "options.on || process.env.ON || process.argv.includes('-v') || require('fs').existsSync('on')";
    let workspace = with_plugin(&format!("if ({is_asked}) {{ {TAPS_GRAPH} }}"));
    workspace.check_build(&["a", "hook", "node"]);
    workspace.check_build(&["hook"]);
    workspace.edit("a");
    workspace.check_build(&["a", "hook"]);

    let handed_over = ["native-rush", "node"];
    workspace.check_ran(workspace.client("build").env("ON", "1"), &handed_over);
    workspace.check_ran(&mut workspace.client("build -v"), &handed_over);
    for path in ["on", "common/config/rush-plugins/kit.json"] {
        rewrite(&workspace, path, "{ on: true }");
        workspace.check_build(&handed_over);
        workspace.remove(path);
        workspace.check_build(&["hook", "node"]);
    }
}

#[test]
#[ignore = "needs native Rush"]
fn a_kept_verdict_follows_the_code_as_a_cold_run_does() {
    let workspace = with_plugin(PASSIVE);
    workspace.check_build(&["a", "hook", "node"]);
    let check = |expected: &[&str]| {
        workspace.wait_until_settled();
        workspace.check_build(expected);
        workspace.check_ran(&mut workspace.client("--no-daemon build"), expected);
    };
    workspace.overwrite(ENTRY_POINT, &applying(TAPS_GRAPH));
    check(&["native-rush", "node"]);
    workspace.save(ENTRY_POINT, &applying(PASSIVE));
    check(&["hook", "node"]);
}

#[test]
#[ignore = "needs native Rush"]
fn a_watch_whose_plugin_cannot_be_followed_rests_until_the_next_change() {
    const SETTINGS: &str = "common/config/rushd.json";
    const LEFT_OUT: &str = "{ compatiblePlugins: ['kit'] }";
    let workspace = with_plugin(TAPS_GRAPH);
    workspace.write(SETTINGS, LEFT_OUT);
    let mut watch = workspace.start("build --watch");
    watch.wait_for_stderr("waiting for changes");
    let mut check_pass = |cause: &str, end: &str| {
        let line = watch.wait_for_stderr("building again");
        assert!(line.contains(cause), "{line}");
        watch.wait_for_stderr(end);
    };

    let refusal = "This watch cannot build, because the plugin kit taps Rush's graph";
    workspace.save(SETTINGS, "{}");
    check_pass("the plugins changed", refusal);
    workspace.edit("a");
    check_pass("a/src/main.txt changed", refusal);
    workspace.save(SETTINGS, LEFT_OUT);
    check_pass("the plugins changed", "waiting for changes");
    assert_eq!(workspace.read("a/dist/out"), "a\nedited\n");

    watch.signal(Signal::SIGINT);
    watch.finish().exits(130);
}

#[test]
#[ignore = "needs native Rush"]
fn what_a_plugin_prints_reaches_the_client() {
    let workspace = with_plugin(
        r#"console.log('{"stdout":1}'); console.error('second');
        session.getLogger('kit').terminal.writeLine('third');
        require('child_process').execSync('echo fourth; cat', { stdio: 'inherit' });"#,
    );
    let output = workspace.check_build(&["a", "hook", "node"]);
    let output = output.stdout_has("{\"stdout\":1}\nthird\n");
    output.stderr_has("second").stderr_has("fourth");
}

#[test]
#[ignore = "needs native Rush"]
fn a_plugin_that_hangs_as_it_loads_can_be_cancelled_and_has_a_time_limit() {
    let workspace = with_plugin(PASSIVE);
    let mut gate = workspace.gate("node");
    let build = workspace.start("build");
    let node = gate.wait_for_arrival();
    build.signal(Signal::SIGINT);
    build.finish().exits(130);

    let output = workspace
        .client("build")
        .env("RUSHD_PLUGIN_TIMEOUT_SECONDS", "0.1")
        .run();
    output.stderr_has("handing over").stderr_has("gave no answer in 0.1 s");
    workspace.run("daemon stop").success();
    assert!(!is_alive(node));
    assert!(!workspace.take_ran().contains(&"hook".to_owned()));
}

#[test]
#[ignore = "needs native Rush"]
fn neither_a_dry_run_nor_doctor_runs_a_plugin() {
    let workspace = with_plugin("process.exit(1);");
    workspace.check_ran(&mut workspace.client("--dry-run build"), &[]);
    let output = workspace.run("daemon doctor");
    output.stdout_has("served, unless a run finds that the plugin kit cannot be followed");
}

#[test]
fn the_azure_sign_in_is_never_left_out_silently() {
    const NAME: &str = "rush-azure-interactive-auth-plugin";
    let options = json!({ "storageAccountName": "a", "storageContainerName": "c", "phasedCommands": ["build"] });
    let workspace = Workspace::builder("a")
        .rush_version("5.178.1")
        .json(&format!("common/config/rush-plugins/{NAME}.json"), options)
        .create();
    let output = workspace.check_build(&["native-rush"]);
    output.stderr_has(&format!("the plugin {NAME} needs Rush 5.178.1"));
    workspace.check_ran(&mut workspace.client("rebuild"), &["a"]);

    let settings = json!({ "compatiblePlugins": [NAME] });
    rewrite(&workspace, "common/config/rushd.json", &settings.to_string());
    workspace.check_build(&[]);
}
