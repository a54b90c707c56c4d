//! Tests that a daemon follows the release of Rush that each request would run.

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use serde_json::json;

use crate::support::{Launch, Workspace};

/// `lint` needs the `emit` of its dependencies, which Rush runs in every project from 5.153.
fn with_implied_phase(version: &str) -> Workspace {
    Workspace::builder("app -> lib")
        .rush_version(version)
        .scripts("_phase:emit", "step {project}:emit")
        .scripts("_phase:lint", "step {project}:lint")
        .command_line(json!({
            "commands": [{ "commandKind": "phased", "name": "lint", "summary": "", "enableParallelism": true,
                           "phases": ["_phase:lint"] }],
            "phases": [{ "name": "_phase:emit" },
                       { "name": "_phase:lint", "dependencies": { "upstream": ["_phase:emit"] } }],
        }))
        .create()
}

const OLD_STEPS: &[&str] = &["app:lint", "lib:emit", "lib:lint"];
const NEW_STEPS: &[&str] = &["app:emit", "app:lint", "lib:emit", "lib:lint"];

#[test]
fn a_changed_rush_version_is_followed() {
    let workspace = with_implied_phase("5.150.0");
    let old = workspace.read("rush.json");
    let new = old.replace("5.150.0", "5.179.0");
    let check = |expected: &[&str]| {
        workspace.wait_until_settled();
        workspace.check_ran(&mut workspace.client("lint"), expected);
        workspace.check_ran(&mut workspace.client("--no-daemon lint"), expected);
    };

    check(OLD_STEPS);
    workspace.overwrite("rush.json", &new);
    check(NEW_STEPS);
    workspace.save("rush.json", &old);
    check(OLD_STEPS);
}

#[test]
fn a_preview_version_holds_for_its_own_request() {
    let workspace = with_implied_phase("5.140.0");
    let preview = |arguments: &str| {
        let mut command = workspace.client(arguments);
        command.env("RUSH_PREVIEW_VERSION", "5.179.0");
        command
    };
    workspace.check_ran(&mut workspace.client("lint"), OLD_STEPS);
    workspace.check_ran(&mut preview("lint"), NEW_STEPS);
    workspace.check_ran(&mut workspace.client("lint"), OLD_STEPS);

    workspace.run("lint --include-phase-deps").exits(2);
    workspace.check_ran(&mut preview("lint --include-phase-deps"), &["native-rush"]);
}

#[test]
fn a_tracked_output_makes_its_operation_run_for_as_long_as_it_is_there() {
    let settings = json!({ "incrementalBuildIgnoredGlobs": ["*.md"],
                           "operationSettings": [{ "operationName": "build", "outputFolderNames": ["docs"] }] });
    let builder = Workspace::builder("a, b").rush_version("5.150.0");
    let workspace = builder.rush_project("a", settings).create();
    workspace.check_build(&["a", "b"]).lacks("runs every time");

    // The glob keeps the first out of the operation's hash.
    for file in ["a/docs/notes.md", "a/docs/index.html"] {
        workspace.write(file, "");
        let notice =
            format!("\"a\" runs every time, because its output folder \"docs\" contains the tracked file {file:?}");
        for arguments in ["build", "build", "--no-daemon build"] {
            workspace
                .check_ran(&mut workspace.client(arguments), &["a"])
                .stderr_has(&notice);
        }
        workspace.remove(file);
        workspace.check_build(&["a"]).lacks("runs every time");
        workspace.check_build(&[]);
    }
}

#[test]
fn a_fifo_is_not_opened_for_a_release_that_reads_no_dotenv() {
    let workspace = Workspace::builder("a").rush_version("5.155.1").create();
    mkfifo(&workspace.path(".env"), Mode::S_IRWXU).unwrap();
    workspace.check_build(&["a"]);
    workspace.client("-C a rushx build").run().success();
}

/// What no known release accepts: a file and its content, the command line, and a part of the reason.
#[rustfmt::skip]
const NOVELTIES: [(&str, &str, &str, &str); 17] = [
    (COMMAND_LINE, "{commands: [{commandKind: 'novel', name: 'x', summary: ''}]}", "build", "`novel`"),
    (COMMAND_LINE, "{parameters: [{parameterKind: 'novel', longName: '--x'}]}", "build", "`novel`"),
    (COMMAND_LINE, "{commands: [{commandKind: 'global', name: 'x', summary: '', shellCommand: '<novel>'}]}", "x", "<novel>"),
    ("a/config/rush-project.json", "{operationSettings: [{operationName: 'build', weight: 'max'}]}", "build", "a weight is"),
    ("a/package.json", r#"{"name": "a"}"#, "build", "version"),
    ("common/config/rush/build-cache.json", NOVEL_TOKEN, "build", "[novel] is not a token"),
    ("common/config/rush/version-policies.json", "{policies: []}", "build", "version-policies.json"),
    ("common/config/rush/version-policies.json", "{policies: []}", "-C a rushx build", "version-policies.json"),
    ("common/config/rush/pnpmfile.js", "", "build", "pnpmfile.js"),
    ("common/config/rush/experiments.json", "{novel: true}", "build", "`novel`"),
    ("unused", "", "build --to novel:a", "prefix \"novel\""),
    ("unused", "", "build --parallelism novel", "\"novel\""),
    ("unused", "", "build --novel", "--novel"),
    ("unused", "", "-d --novel build", "--novel"),
    ("unused", "", "novel", "\"novel\""),
    ("unused", "", "RUSH_NOVEL=1 build", "RUSH_NOVEL"),
    ("unused", "", "RUSH_BUILD_CACHE_ENABLED=novel build", "\"novel\""),
];
const COMMAND_LINE: &str = "common/config/rush/command-line.json";
const NOVEL_TOKEN: &str =
    "{buildCacheEnabled: true, cacheProvider: 'local-only', cacheEntryNamePattern: '[novel][hash]'}";

#[test]
fn a_fault_is_handed_over_only_under_an_unknown_release() {
    for version in ["5.132.0", "5.179.0", "5.179.1"] {
        let hooks = json!({ "preRushBuild": ["true"] });
        let workspace = Workspace::builder("a")
            .rush_version(version)
            .rush_json("eventHooks", hooks)
            .create();
        workspace.install_program("native-rushx", "exec step native-rush");
        for (path, content, line, reason) in NOVELTIES {
            workspace.write(path, content);
            let mut command = workspace.client(line);
            if let Some((name, rest)) = line.split_once('=') {
                let (value, arguments) = rest.split_once(' ').unwrap();
                command = workspace.client(arguments);
                command.env(name, value);
            }

            let output = command.run().stderr_has(reason);
            if version == "5.179.0" {
                assert_ne!(output.code(), 0, "{output}");
                assert_eq!(workspace.take_ran(), [""; 0], "{output}");
            } else {
                assert_eq!(workspace.take_ran(), ["native-rush"], "{output}");
                workspace.run("daemon doctor").success();
            }
            workspace.remove(path);
            workspace.git("checkout .");
        }
        workspace.check_build(&["a"]);
    }
}

#[test]
fn an_unknown_key_is_not_ignored_under_an_unknown_release() {
    const PLUGINS: &str = "common/config/rush/rush-plugins.json";
    let entry = "packageName: 'kit', pluginName: 'kit', autoinstallerName: 'tools'";
    let manifest = "common/autoinstallers/tools/rush-plugins/kit/rush-plugin-manifest.json";
    for (path, content) in [
        ("common/config/rush/subspaces.json", "{novel: 1}".to_owned()),
        (PLUGINS, "{plugins: [], novel: 1}".to_owned()),
        (PLUGINS, format!("{{plugins: [{{{entry}, novel: 1}}]}}")),
        (manifest, "{plugins: [{pluginName: 'kit', novel: 1}]}".to_owned()),
    ] {
        let workspace = Workspace::builder("a")
            .rush_version("5.181.0")
            .file(PLUGINS, &format!("{{plugins: [{{{entry}}}]}}"))
            .file(manifest, "{plugins: [{pluginName: 'kit', description: ''}]}")
            .create();
        workspace.check_build(&["a"]);
        workspace.write(path, content);
        workspace
            .check_ran(&mut workspace.client("build"), &["native-rush"])
            .stderr_has("unknown key `novel`");
    }
}

#[test]
fn an_unknown_release_is_still_refused_what_is_wrong_in_any() {
    let workspace = Workspace::builder("a").rush_version("5.181.0").create();
    workspace.run("build --to b").exits(1).stderr_has("does not exist");
    let settings = json!({ "operationSettings": [{ "operationName": "build", "outputFolderNames": ["."] }] });
    workspace.write("a/config/rush-project.json", settings.to_string());
    workspace.run("build").exits(1).stderr_has("holds the whole project");
    workspace.write("common/config/rushd.json", "{");
    workspace.run("build").exits(1).stderr_has("rushd.json");
    assert_eq!(workspace.take_ran(), [""; 0]);
}

#[test]
fn the_doctor_says_what_an_unknown_release_is_served_as() {
    for (version, nearest) in [("5.100.0", "5.133.0"), ("5.181.0", "5.179.0")] {
        let workspace = Workspace::builder("a").rush_version(version).create();
        let output = workspace.run("daemon doctor").success();
        output
            .stdout_has(&format!("served as {nearest}"))
            .lacks("handed over: ");
        workspace.check_build(&["a"]);
    }
    Workspace::new("a").run("daemon doctor").success().lacks("served as");
}

#[test]
fn an_unknown_option_before_the_command_reaches_native_rush_as_it_is() {
    for (version, own_options) in [("5.181.0", ""), ("5.179.0", "--native")] {
        let workspace = Workspace::builder("a").rush_version(version).create();
        for line in ["--novel=a=b build -t a", "--novel value build"] {
            workspace.run(&format!("{own_options} {line}")).success();
            assert_eq!(workspace.take_runs()[0].arguments.join(" "), line);
        }
    }
}
