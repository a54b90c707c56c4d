//! Compares the entries in `common/temp/telemetry`.

use serde_json::{Value, json};

use crate::configuration::{every_parameter, global, phased};
use crate::support::tools::default_rush_is_at_least;
use crate::support::{Builder, Workspace};
use crate::twins::Twins;

pub fn with_telemetry(graph: &str) -> Builder {
    Workspace::builder(graph).rush_json("telemetryEnabled", json!(true))
}

/// Requires one entry from each tool, and that they are equal but for measurements. Returns it.
#[track_caller]
pub fn check_entry(twins: &Twins, line: &str) -> Value {
    twins.check(line);
    let [native, ours] = [&twins.native, &twins.ours].map(|workspace| {
        let [mut entry] = workspace.take_telemetry().try_into().unwrap();
        // The times of Rush's own functions.
        if let Some(list) = entry.get_mut("performanceEntries") {
            list.as_array_mut().unwrap().clear();
        }
        hide_measurements(&mut entry);
        entry
    });
    assert!(native == ours, "{line}\nnative: {native:#}\nours: {ours:#}");
    native
}

fn hide_measurements(value: &mut Value) {
    let Some(object) = value.as_object_mut() else { return };
    for (key, value) in object {
        if key.ends_with("Ms") || key == "durationInSeconds" || key == "machineFreeMemoryMiB" {
            assert!(value.is_number(), "{key}: {value}");
            *value = "a number".into();
        }
        hide_measurements(value);
    }
}

#[test]
#[ignore = "needs native Rush"]
fn the_results_of_operations() {
    // Rush stopped skipping at the first no-op.
    if !default_rush_is_at_least("5.141.0") {
        return;
    }
    let builder = with_telemetry("app -> mid -> lib, idle, loud");
    let twins = Twins::new(builder.script("idle", "build", ""));
    assert_eq!(check_entry(&twins, "rush build")["result"], "Succeeded");
    assert_eq!(check_entry(&twins, "rush build -c")["extraData"]["countSkipped"], 4);

    let entry = check_entry(&twins, "rush rebuild -o app -o lib");
    assert_eq!(entry["operationResults"]["app"]["dependencies"], json!(["lib"]));

    twins.both(|workspace| workspace.set_behaviour("loud", "echo careful >&2"));
    assert_eq!(check_entry(&twins, "rush rebuild -t loud")["result"], "Failed");
    twins.both(|workspace| workspace.set_behaviour("lib", "exit 1"));
    assert_eq!(check_entry(&twins, "rush rebuild")["extraData"]["countBlocked"], 2);
}

#[test]
#[ignore = "needs native Rush"]
fn results_from_the_cache() {
    let twins = Twins::new(with_telemetry("app -> lib").declare_outputs().cache(true));
    check_entry(&twins, "rush build");
    twins.both(|workspace| {
        ["app/dist", "lib/dist"]
            .into_iter()
            .for_each(|path| workspace.remove(path))
    });
    assert_eq!(check_entry(&twins, "rush build")["extraData"]["countFromCache"], 2);
}

#[test]
#[ignore = "needs native Rush"]
fn parameters() {
    let mut command = phased("make", &["_phase:build"]);
    command["watchOptions"] = json!({ "alwaysWatch": false, "watchPhases": ["_phase:build"] });
    command["installOptions"] = json!({ "alwaysInstall": false });
    let twins = Twins::new(with_telemetry("a").phase_scripts("build").command_line(json!({
        "commands": [command, global("greet", "step greet")],
        "phases": [{ "name": "_phase:build" }],
        "parameters": every_parameter(&["make", "greet"], json!({})),
    })));

    let values = r#"-s 'say "hi"' -x -n 07 --word a --word b --port 1 --shade blue"#;
    check_entry(&twins, "RUSH_PARALLELISM=50% rush make");
    let entry = check_entry(&twins, &format!("rush make -v -p 1 -f a -i a --to a --to a {values}"));
    assert_eq!(entry["extraData"]["--word"], "a,b");

    check_entry(&twins, &format!("rush greet {values}"));
    twins.both(|workspace| workspace.set_behaviour("greet", "exit 3"));
    assert_eq!(check_entry(&twins, "rush greet")["result"], "Failed");
}

#[test]
#[ignore = "needs native Rush"]
fn what_leaves_no_entry() {
    let twins = Twins::new(with_telemetry("a"));
    for line in ["cd a && rushx build", "rush build --to-except a", "rush build --to b"] {
        twins.check(line);
        twins.both(|workspace| assert!(!workspace.exists("common/temp/telemetry"), "{line}"));
    }
}
