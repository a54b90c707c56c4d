//! Tests alerts where rushd has more than Rush has. The parity suite compares which one is shown.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Builder, Workspace};

fn with_alert(mut alert: Value) -> Builder {
    alert["alertId"] = "news".into();
    alert["title"] = "Read this".into();
    alert["message"] = "The \u{1b}[2J office has moved.".into();
    Workspace::builder("a")
        .json("common/config/rush/experiments.json", json!({ "rushAlerts": true }))
        .json("common/config/rush/rush-alerts.json", json!({ "alerts": [alert] }))
}

#[test]
fn an_alert_follows_a_build_and_starts_no_node() {
    let alert = json!({ "detailsUrl": "https://wiki.test", "startTime": "2020-01-01", "endTime": "2999-01-01 12:00" });
    let workspace = with_alert(alert).create();
    workspace.install_program("node", "step node");
    workspace.run("--dry-run build").success().lacks("Read this");
    for line in ["build", "--no-daemon build"] {
        let output = workspace.run(line).success().lacks("\u{1b}");
        let output = output.stdout_has("Read this").stdout_has("https://wiki.test");
        output.stdout_has("rush alert --snooze news");
    }
    assert_eq!(workspace.take_ran(), ["a"]);

    let output = workspace.run("--json build").success().stdout_has("office has moved");
    let events: Vec<Value> = output.stdout.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(events.last().unwrap()["type"], "end");
}

#[test]
fn a_fault_is_only_a_message_under_an_unknown_release() {
    for (version, code) in [("5.179.0", 1), ("5.181.0", 0)] {
        let workspace = with_alert(json!({ "priority": "novel" }))
            .rush_version(version)
            .create();
        workspace.run("build").exits(code).stderr_has("`novel`");
        assert_eq!(workspace.take_ran(), ["a"]);
    }
}

#[test]
fn a_signal_ends_a_condition_script() {
    let builder = with_alert(json!({ "conditionScript": "slow.js" }));
    let workspace = builder.file("common/config/rush/alert-scripts/slow.js", "").create();
    workspace.install_program("node", "step condition");
    let mut gate = workspace.gate("condition");
    let build = workspace.start("build");
    gate.wait_for_arrival();
    build.signal(Signal::SIGTERM);
    build.finish().exits(143).lacks("Read this");
}
