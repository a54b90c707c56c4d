//! Compares the environment of operations, their statuses and logs, and the hooks around a build.

use serde_json::json;

use crate::configuration::bulk;
use crate::support::Workspace;
use crate::support::tools::default_rush_is_at_least;
use crate::twins::Twins;

const DOT_ENV: &str = "# comment\nexport EXPORTED=1\nCOLON: 2\nCUT=a#b\nDOUBLE=\"a\\nb\"\nSINGLE='$HOME\\n'\r\n\
                       SHARED=repository\nREAL=file\n";

#[test]
#[ignore = "needs native Rush"]
fn environment() {
    let twins = Twins::new(Workspace::builder("app -> lib").file(".env", DOT_ENV));
    twins.both(|workspace| workspace.write("../home/.rush-user/.env", "SHARED=user\nUSER_ONLY=1\n"));
    let line = "cd app/src && umask 027 && REAL=real NPM_CONFIG_A=1 npm_config_b=2 INIT_CWD=/ rush rebuild";
    let environment = &twins.expect(line, 0, "app lib").runs[0].environment;
    if default_rush_is_at_least("5.156.0") {
        assert_eq!(
            ["REAL", "SHARED", "USER_ONLY"].map(|name| &environment[name]),
            ["real", "repository", "1"]
        );
    }
    // Nothing of the first request or of the old file may linger.
    twins.both(|workspace| workspace.write(".env", "SHARED=changed\n"));
    twins.expect(
        "RUSHSTACK_FILE_ERROR_BASE_FOLDER=/elsewhere RUSH_PARALLELISM=1 rush rebuild",
        0,
        "app lib",
    );
    if default_rush_is_at_least("5.179.0") {
        let experiments = json!({ "trimRushEnvironmentVariablesForOperations": true }).to_string();
        twins.both(|workspace| workspace.write("common/config/rush/experiments.json", &experiments));
        twins.expect("RUSH_PARALLELISM=1 rush rebuild", 0, "app lib");
    }
    twins.expect("RUSH_UNKNOWN=1 rush rebuild", 1, "");
}

#[test]
#[ignore = "needs native Rush"]
fn node_diagnostics() {
    // The flag came with this release.
    if !default_rush_is_at_least("5.149.0") {
        return;
    }
    let twins = Twins::new(Workspace::builder("@s/app -> lib").phased());
    twins.expect(
        "cd lib && rush rebuild --node-diagnostic-dir '../../my reports'",
        0,
        "@s/app:build lib:build",
    );
    twins.both(|workspace| assert!(workspace.base().join("my reports/@s/app/_phase_build").is_dir()));
    twins.expect(
        "NODE_OPTIONS=--no-warnings rush rebuild -o lib --node-diagnostic-dir ../reports",
        0,
        "lib:build",
    );
}

#[test]
#[ignore = "needs native Rush"]
fn failures_block_consumers_only() {
    let twins = Twins::new(Workspace::builder("app -> mid -> lib, other"));
    for (behaviour, arguments, ran) in [
        ("echo broken >&2; exit 3", "build", "lib other"),
        ("seq 30; exit 1", "build --verbose", "lib"),
        ("seq 30 >&2; exit 1", "build --only app --only lib", "lib"),
    ] {
        twins.both(|workspace| workspace.set_behaviour("lib", behaviour));
        twins.expect(&format!("rush {arguments}"), 1, ran);
    }
    twins.both(|workspace| workspace.set_behaviour("lib", ""));
    twins.expect("rush build", 0, "app lib mid");
    Twins::new(Workspace::builder("a").script("a", "build", "step a; kill -TERM $$")).expect("rush build", 1, "a");
}

#[test]
#[ignore = "needs native Rush"]
fn warnings() {
    let lenient = json!({ "allowWarningsInSuccessfulBuild": true, "shellCommand": "step lib" });
    let twins =
        Twins::new(Workspace::builder("app -> lib").command_line(json!({ "commands": [bulk("lenient", lenient)] })));
    twins.both(|workspace| workspace.set_behaviour("lib", "echo careful >&2"));
    let allowed = "RUSH_ALLOW_WARNINGS_IN_SUCCESSFUL_BUILD=1 rush build";
    twins.expect("rush build", 1, "app lib");
    twins.expect(allowed, 0, "app lib");
    twins.expect("rush lenient --only lib", 0, "lib");
    let experiments = json!({ "buildSkipWithAllowWarningsInSuccessfulBuild": true }).to_string();
    twins.both(|workspace| workspace.write("common/config/rush/experiments.json", &experiments));
    twins.expect(allowed, 0, "app lib");
    twins.expect(allowed, 0, "");
}

#[test]
#[ignore = "needs native Rush"]
fn logs() {
    let twins = Twins::new(
        Workspace::builder("@s/colours, endings, late, noisy")
            .script("@s/colours", "build", r"printf '\033[31mred\033[0m é\n'")
            .script("endings", "build", r"printf 'one\r\ntwo\rthree'")
            .script("late", "build", "{ step late; echo after the shell; } &"),
    );
    twins.both(|workspace| workspace.set_behaviour("noisy", "printf ' ' >&2"));
    twins.expect("rush build --verbose", 1, "late noisy");
    twins.both(|workspace| workspace.set_behaviour("noisy", "echo mended"));
    twins.expect("rush build", 0, "noisy");
}

#[test]
#[ignore = "needs native Rush"]
fn build_hooks() {
    let hooks = json!({ "preRushBuild": ["step pre-1; exit 1", "step pre-2"], "postRushBuild": ["step post"] });
    let commands = [bulk("each", json!({ "shellCommand": "step each" }))];
    let twins = Twins::new(
        Workspace::builder("a")
            .rush_json("eventHooks", hooks)
            .command_line(json!({ "commands": commands })),
    );
    twins.expect("rush build", 0, "a post pre-1 pre-2");
    twins.expect("rush build --ignore-hooks", 0, "");
    twins.expect("rush build --to-except a", 0, "pre-1 pre-2");
    twins.expect("rush each", 0, "each");
    twins.both(|workspace| {
        workspace.set_behaviour("pre-2", "echo generated >> a/src/main.txt");
        workspace.set_behaviour("a", "exit 1");
    });
    twins.expect("rush build", 1, "a post pre-1 pre-2");
}
