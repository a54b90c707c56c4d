//! Compares which alert follows a build, and tests that the two tools share their record of it.

use serde_json::{Value, json};

use crate::support::{Launch, Workspace};
use crate::twins::Twins;

const SCRIPTS: &str = "common/config/rush/alert-scripts";

fn twins() -> Twins {
    let builder = Workspace::builder("a")
        .json("common/config/rush/experiments.json", json!({ "rushAlerts": true }))
        .file(
            &format!("{SCRIPTS}/ask.js"),
            "exports.canShowAlert = () => require('fs').existsSync('wanted');",
        )
        .file(&format!("{SCRIPTS}/vague.js"), "exports.canShowAlert = () => 1;");
    Twins::new(builder)
}

/// Each alert is its id and its further keys.
fn set_alerts(workspace: &Workspace, alerts: &[(&str, Value)]) {
    let mut list = Vec::new();
    for (id, more) in alerts {
        let mut alert = more.clone();
        alert["alertId"] = (*id).into();
        alert["title"] = "News".into();
        alert["message"] = json!(["About <", id, ">"]);
        list.push(alert);
    }
    let file = json!({ "timezone": "-08:00", "alerts": list });
    workspace.write("common/config/rush/rush-alerts.json", file.to_string());
}

fn shown(stdout: &str) -> Option<&str> {
    Some(stdout.split_once("About <")?.1.split_once('>')?.0)
}

#[track_caller]
fn check(twins: &Twins, line: &str, code: i32, expected: Option<&str>) {
    let (native, ours) = twins.observe(line);
    for output in [native.output, ours.output] {
        assert_eq!(
            (output.code(), shown(&output.stdout)),
            (code, expected),
            "{line}: {output}"
        );
    }
}

#[test]
#[ignore = "needs native Rush"]
fn only_a_successful_build_has_an_alert() {
    let twins = twins();
    twins.both(|workspace| set_alerts(workspace, &[("news", json!({}))]));
    check(&twins, "rush build", 0, Some("news"));
    check(&twins, "rush -q build --to-except a", 0, Some("news"));
    for line in ["rush rebuild", "rush build --help", "cd a && rushx build"] {
        check(&twins, line, 0, None);
    }

    twins.both(|workspace| {
        workspace.edit("a");
        workspace.set_behaviour("a", "exit 1");
    });
    check(&twins, "rush build", 1, None);
    twins.both(|workspace| {
        workspace.set_behaviour("a", "true");
        workspace.remove("common/config/rush/experiments.json");
    });
    check(&twins, "rush build", 0, None);
}

#[test]
#[ignore = "needs native Rush"]
fn priorities_intervals_and_conditions() {
    let twins = twins();
    let alerts = [
        ("low", json!({ "priority": "low" })),
        ("daily", json!({ "maximumDisplayInterval": "daily" })),
        ("asked", json!({ "priority": "high", "conditionScript": "ask.js" })),
    ];
    twins.both(|workspace| set_alerts(workspace, &alerts));
    check(&twins, "rush build", 0, Some("daily"));
    check(&twins, "rush build", 0, Some("low"));
    twins.both(|workspace| workspace.write("wanted", ""));
    check(&twins, "cd a && rush build", 0, Some("asked"));

    let long_ago = json!({ "daily": { "lastDisplayTime": "2020-01-01T00:00:00.000Z" },
                           "asked": { "snooze": true } });
    twins.both(|workspace| workspace.write("common/temp/rush-alerts.json", long_ago.to_string()));
    check(&twins, "rush build", 0, Some("daily"));
}

#[test]
#[ignore = "needs native Rush"]
fn periods() {
    let twins = twins();
    // What a clock in UTC shows now lies ahead in the west, and has passed in the east.
    let now = humantime::format_rfc3339(std::time::SystemTime::now()).to_string();
    let alerts = [
        ("over", json!({ "endTime": "2020-01-01" })),
        ("future", json!({ "startTime": "March 1, 2999" })),
        ("local", json!({ "startTime": now[..16].replace('T', " ") })),
        (
            "now",
            json!({ "startTime": "1960-01-01", "endTime": "2999-01-01 12:00" }),
        ),
    ];
    twins.both(|workspace| set_alerts(workspace, &alerts));
    check(&twins, "TZ=EST5 rush build", 0, Some("now"));
    check(&twins, "TZ=JST-9 rush build", 0, Some("local"));
}

#[test]
#[ignore = "needs native Rush"]
fn a_faulty_alert_fails_the_command() {
    let twins = twins();
    for fault in [
        json!({ "startTime": "soon" }),
        json!({ "priority": "urgent" }),
        json!({ "conditionScript": "missing.js" }),
        json!({ "conditionScript": "../alert-scripts/ask.js" }),
        json!({ "conditionScript": "vague.js" }),
    ] {
        twins.both(|workspace| set_alerts(workspace, &[("news", fault.clone())]));
        check(&twins, "rush build", 1, None);
    }
}

#[test]
#[ignore = "needs native Rush"]
fn each_tool_knows_what_the_other_has_shown() {
    let workspace = twins().ours;
    let daily = json!({ "maximumDisplayInterval": "daily" });
    let alerts = [("one", daily.clone()), ("two", daily), ("three", json!({}))];
    set_alerts(&workspace, &alerts);
    assert_eq!(shown(&workspace.run("build").success().stdout), Some("one"));
    assert_eq!(
        shown(&workspace.native_rush("build").run().success().stdout),
        Some("two")
    );
    assert_eq!(shown(&workspace.run("build").success().stdout), Some("three"));

    workspace.native_rush("alert --snooze three").run().success();
    assert_eq!(shown(&workspace.run("build").success().stdout), None);
    assert_eq!(shown(&workspace.native_rush("build").run().success().stdout), None);
}
