//! Runs the commands of the last release with both builds, and compares exit codes, what ran, and the JSON.

use std::process::Command;

use serde_json::{Value, json};

use super::released;
use crate::support::{Launch, Output, Workspace};

/// Their values are times, places, sizes or words for people. Only their types must stay.
const VARYING_FIELDS: [&str; 15] = [
    "cause",
    "durationMs",
    "error",
    "inotifyWatches",
    "logPath",
    "message",
    "pid",
    "reason",
    "residentMemoryBytes",
    "rushdVersion",
    "since",
    "socketPath",
    "time",
    "uptimeMs",
    "waitedMs",
];

/// A workspace for each build.
struct Pair {
    old: Workspace,
    new: Workspace,
}

impl Pair {
    fn new() -> Self {
        let greet =
            json!({ "commandKind": "global", "name": "greet", "summary": "greet", "shellCommand": "step greet" });
        let builder = Workspace::builder("app -> lib")
            .cache(true)
            .script("lib", "fail", "echo out; exit 7")
            .command_line(json!({ "commands": [greet] }));
        Self {
            old: builder.clone().create(),
            new: builder.create(),
        }
    }

    fn change(&self, change: impl Fn(&Workspace)) {
        change(&self.old);
        change(&self.new);
    }

    #[track_caller]
    fn check(&self, arguments: &str, exit_code: i32) {
        self.check_with(&[], arguments, exit_code);
    }

    #[track_caller]
    fn check_with(&self, variables: &[(&str, &str)], arguments: &str, exit_code: i32) {
        let run = |mut command: Command| command.envs(variables.iter().copied()).run().exits(exit_code);
        let old = run(released(&self.old, arguments));
        let new = run(self.new.client(arguments));
        assert_eq!(self.old.take_ran(), self.new.take_ran(), "{arguments}");
        if arguments.contains("--json") {
            let [old, new] = [&old, &new].map(events);
            assert_eq!(old.len(), new.len(), "{arguments}: {old:#?}\n{new:#?}");
            for (old, new) in old.iter().zip(&new) {
                assert!(keeps_fields(old, new), "{arguments}:\n{old}\n{new}");
            }
        }
    }
}

/// Without the text of the report, which is for people.
fn events(output: &Output) -> Vec<Value> {
    let mut events: Vec<Value> = output
        .stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let is_build = events.iter().any(|event| event["type"] == "plan");
    events.retain(|event| !is_build || event["type"] != "output");
    events
}

fn keeps_fields(old: &Value, new: &Value) -> bool {
    let Some(fields) = old.as_object() else {
        return old == new;
    };
    fields.iter().all(|(name, value)| {
        if VARYING_FIELDS.contains(&name.as_str()) {
            std::mem::discriminant(value) == std::mem::discriminant(&new[name])
        } else {
            keeps_fields(value, &new[name])
        }
    })
}

#[test]
#[ignore = "needs a build of the last release"]
fn builds_keep_their_options_exit_codes_and_events() {
    let pair = Pair::new();
    pair.check("--json --dry-run build", 0);
    pair.check("--json --explain build --to lib", 0);
    pair.check("--json --trace ../trace.json -d build --wait-timeout 60", 0);
    pair.check("--json build --no-wait", 0);
    pair.change(|workspace| workspace.remove("app/dist"));
    pair.check("--json build", 0);
    pair.check("--quiet --debug --fail-early rebuild --verbose --timeline", 0);
    pair.check("-q -C app build --to . --no-daemon", 0);
    pair.change(|workspace| workspace.set_behaviour("lib", "echo careful >&2"));
    pair.check("--json rebuild", 1);
    pair.change(|workspace| workspace.set_behaviour("lib", "exit 3"));
    pair.check("--json --no-fail-early rebuild", 1);
    pair.check_with(&[("CI", "true"), ("RUSHD_NO_DAEMON", "1")], "--json rebuild", 1);
}

#[test]
#[ignore = "needs a build of the last release"]
fn scripts_and_mistakes_keep_their_exit_codes_and_events() {
    let pair = Pair::new();
    for (arguments, exit_code) in [
        ("greet", 0),
        ("-C lib rushx build", 0),
        ("--json -C lib rushx -q fail", 7),
        ("-C lib rushx missing", 1),
        ("--json unknown", 2),
        ("build --unknown", 2),
        ("--unknown build", 1),
        ("--json build --to nobody", 1),
        ("--json --no-wait --wait-timeout 1 build", 1),
        ("--help", 0),
        ("-h", 0),
        ("build --help", 0),
        ("--version", 0),
        ("-V", 0),
    ] {
        pair.check(arguments, exit_code);
    }

    pair.change(|workspace| drop(workspace.install_program("native-rush", "step native; exit 5")));
    for arguments in ["--json install", "--json --native build"] {
        pair.check(arguments, 5);
    }
}

#[test]
#[ignore = "needs a build of the last release"]
fn the_daemon_commands_keep_their_exit_codes_and_fields() {
    let pair = Pair::new();
    // The doctor may ask it for its version.
    pair.change(|workspace| drop(workspace.install_program("native-rush", "echo 5.179.0")));
    for (arguments, exit_code) in [
        ("daemon status --json", 1),
        ("daemon status", 1),
        ("daemon wait-idle", 0),
        ("daemon start", 0),
        ("daemon status --json", 0),
        ("--json daemon status", 0),
        ("daemon wait-idle --timeout 60", 0),
        ("daemon cancel", 0),
        ("daemon logs", 0),
        ("daemon doctor", 0),
        ("daemon completion bash", 0),
        ("daemon completion zsh", 0),
        ("daemon completion fish", 0),
        ("daemon restart", 0),
        ("daemon stop", 0),
        ("daemon stop", 0),
        ("daemon unknown", 1),
    ] {
        pair.check(arguments, exit_code);
    }
}
