//! Tests that an operation runs when something that it used has changed, and only then.
//!
//! The usual `step` of the other tests notes its runs outside the project, which makes them opaque. These use plain
//! scripts, and read from the client which of them ran.

mod cache;
mod doctor;
mod injected_copies;
mod inputs;
mod ipc;
mod opaque;
mod outputs;
mod report;
mod reuse;
mod state;
mod tool_habits;
mod tools;
mod warnings;
mod watch;

use serde_json::Value;

use crate::support::{Builder, Output, Workspace};

/// `lib` makes an interface of the first line of its source, and a body of all of it. `app` reads only the interface.
const LIB: &str = "mkdir -p dist && head -n 1 src/main.txt >dist/interface && cat src/main.txt >dist/body";
const APP: &str = "mkdir -p dist && cat src/main.txt ../lib/dist/interface >dist/out";

fn app_and_lib() -> Builder {
    Workspace::builder("app -> lib")
        .script("lib", "build", LIB)
        .script("app", "build", APP)
}

/// `app` runs `script` before its usual one.
fn with_app_script(script: &str) -> Builder {
    app_and_lib().script("app", "build", &format!("{{ {script}; }}; {APP}"))
}

fn edit_body(workspace: &Workspace) {
    let text = workspace.read("lib/src/main.txt");
    workspace.write("lib/src/main.txt", text + "body\n");
}

fn edit_interface(workspace: &Workspace) {
    let text = workspace.read("lib/src/main.txt");
    workspace.write("lib/src/main.txt", format!("new {text}"));
}

#[track_caller]
fn shell(workspace: &Workspace, script: &str) {
    use crate::support::Launch;
    workspace.command("sh").args(["-ec", script]).run().success();
}

/// The operations that have started in a `--json` stream, sorted. A restore counts, with ` restored` after its name.
fn started(output: &Output) -> Vec<String> {
    let mut names = Vec::new();
    for line in output.stdout.lines() {
        let event: Value = serde_json::from_str(line).unwrap();
        if event["type"] == "operationEnd" && event["status"] != "skipped" && event["status"] != "noOp" {
            let suffix = if event["status"] == "fromCache" {
                " restored"
            } else {
                ""
            };
            names.push(format!("{}{suffix}", event["operation"].as_str().unwrap()));
        }
    }
    names.sort();
    names
}

#[track_caller]
fn check(workspace: &Workspace, arguments: &str, expected: &[&str]) -> Output {
    let output = workspace.run(&format!("--json --explain {arguments}")).success();
    assert_eq!(started(&output), expected, "{output}");
    output
}

#[track_caller]
fn check_build(workspace: &Workspace, expected: &[&str]) -> Output {
    check(workspace, "build", expected)
}

#[track_caller]
fn built(builder: Builder) -> Workspace {
    let workspace = builder.create();
    check_build(&workspace, &["app", "lib"]);
    workspace
}

#[track_caller]
fn check_app_is_left_alone(workspace: &Workspace) {
    edit_body(workspace);
    check_build(workspace, &["lib"]);
}

#[track_caller]
fn check_app_follows_rush(workspace: &Workspace) {
    edit_body(workspace);
    check_build(workspace, &["app", "lib"]);
    check_build(workspace, &[]);
}
