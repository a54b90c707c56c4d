//! Tests `--json`, `--trace` and `--timeline`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Output, Terminal, Workspace};

/// Every line must be an event, from `start` to an `end` that has the exit code.
#[track_caller]
fn events(output: &Output) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {output}"));
    let events: Vec<Value> = output.stdout.lines().map(parse).collect();
    assert_eq!(
        (&events[0]["type"], &events[0]["formatVersion"]),
        (&json!("start"), &json!(1)),
        "{output}"
    );
    assert_eq!(pick(&events, "end", "exitCode"), [output.code()], "{output}");
    assert_eq!(events[events.len() - 1]["type"], "end", "{output}");
    assert!(
        events
            .iter()
            .all(|event| humantime::parse_rfc3339(event["time"].as_str().unwrap()).is_ok())
    );
    events
}

fn pick(events: &[Value], kind: &str, field: &str) -> Vec<Value> {
    events
        .iter()
        .filter(|event| event["type"] == kind)
        .map(|event| event[field].clone())
        .collect()
}

fn text(events: &[Value], operation: Option<&str>, stream: &str) -> String {
    let fits = |event: &&Value| event["operation"].as_str() == operation && event["stream"] == stream;
    events
        .iter()
        .filter(fits)
        .map(|event| event["text"].as_str().unwrap())
        .collect()
}

fn slices(workspace: &Workspace, category: &str) -> Vec<Value> {
    let trace: Value = serde_json::from_str(&workspace.read("../trace.json")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().iter();
    events
        .filter(|event| event["ph"] == "X" && event["cat"] == category)
        .cloned()
        .collect()
}

#[test]
fn a_build_is_reported_as_events() {
    let workspace = Workspace::new("app -> lib -> base");
    workspace.set_behaviour(
        "lib",
        r#"printf 'say "\303'; printf '\251"\n'; printf '\033[31mno\377\n' >&2; exit 3"#,
    );
    let output = workspace.run("--json --explain build").exits(1);
    let all = events(&output);
    assert_eq!(output.stderr, "");
    assert_eq!(pick(&all, "plan", "operationCount"), [3]);
    assert_eq!(pick(&all, "operationStart", "operation"), ["base", "lib"]);
    assert!(pick(&all, "operationStart", "cause").iter().all(Value::is_string));
    assert_eq!(pick(&all, "operationEnd", "status"), ["success", "failure", "blocked"]);
    assert_eq!(pick(&all, "operationEnd", "blockedBy")[2], "lib");
    assert!(text(&all, Some("lib"), "stdout").contains("say \"é\"\n"), "{output}");
    assert_eq!(text(&all, Some("lib"), "stderr"), "no\u{fffd}\n");

    let all = events(&workspace.run("--json build --to base").success());
    assert_eq!(pick(&all, "operationEnd", "status"), ["skipped"]);
    let all = events(&workspace.run("--json --dry-run build").success());
    assert_eq!(pick(&all, "wouldRun", "operation"), ["lib", "app"]);
}

#[test]
fn errors_are_events() {
    let workspace = Workspace::new("app");
    for (arguments, exit_code, expected) in [
        ("--json --bogus build", 1, "--bogus"),
        ("--json -C nowhere build", 1, "nowhere"),
        ("--json -C .. build", 1, "rush.json"),
        ("--json --trace no/trace.json build", 1, "cannot write the trace"),
        ("--json biuld", 2, "Unknown command"),
        ("--json build --to nobody", 1, "nobody"),
    ] {
        let output = workspace.run(arguments).exits(exit_code);
        assert!(
            pick(&events(&output), "error", "message")[0]
                .as_str()
                .unwrap()
                .contains(expected),
            "{output}"
        );
        assert_eq!(output.stderr, "");
    }
    assert!(workspace.take_ran().is_empty());
}

#[test]
fn the_output_of_a_script_is_events_even_on_a_terminal() {
    let workspace = Workspace::builder("app")
        .script("app", "greet", "echo out; echo err >&2; exit 7")
        .create();
    let command = workspace.client("--json -C app rushx -q greet");
    let all = events(&Terminal::start(&command).finish().exits(7));
    assert_eq!(text(&all, None, "stdout"), "out\n");
    assert!(text(&all, None, "stderr").starts_with("err\n"));
}

#[test]
fn the_output_of_native_rush_stays_out_of_the_events() {
    let workspace = Workspace::new("app");
    workspace.set_behaviour("native-rush", "echo installing; exit 4");
    for preparation in ["daemon stop", "daemon start"] {
        workspace.run(preparation).success();
        let output = workspace.run("--json install").exits(4).stderr_has("installing");
        assert_eq!(
            pick(&events(&output), "handOver", "reason"),
            ["\"install\" is built into Rush"]
        );
    }
}

#[test]
fn a_wait_and_a_cancel_are_in_the_events_and_the_trace() {
    let workspace = Workspace::new("app");
    let mut gate = workspace.gate("app");
    let first = workspace.start("rebuild");
    gate.wait_for_arrival();
    let mut second = workspace.start("--json --trace ../trace.json rebuild");
    second.wait_for_stdout(r#""type":"wait""#);
    gate.release_one();
    first.finish().success();
    second.wait_for_stdout(r#""type":"operationStart""#);
    second.signal(Signal::SIGINT);

    let all = events(&second.finish().exits(130));
    assert_eq!(pick(&all, "resume", "waitedMs").len(), 1);
    assert_eq!(pick(&all, "operationEnd", "status"), ["aborted"]);
    assert!(
        slices(&workspace, "wait")[0]["name"]
            .as_str()
            .unwrap()
            .contains("rush rebuild")
    );
    assert_eq!(slices(&workspace, "operation")[0]["args"]["status"], "aborted");
}

#[test]
fn times_do_not_depend_on_the_reader() {
    let workspace = Workspace::new("app -> lib");
    workspace.set_behaviour("lib", "seq 200000");
    let mut gate = workspace.gate("app");
    let stalled = workspace.start("--json build");
    gate.wait_for_arrival();
    gate.release();
    workspace.run("daemon wait-idle").success();
    let read_from = humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string();

    let times = pick(&events(&stalled.finish().success()), "operationEnd", "time");
    assert_eq!(
        times
            .iter()
            .filter(|time| time.as_str().unwrap() <= read_from.as_str())
            .count(),
        2,
        "{times:?}"
    );
}

#[test]
fn a_trace_has_one_slice_for_each_operation_and_none_overlap() {
    let workspace = Workspace::new("app -> a b c d -> lib");
    workspace.run("build --to lib").success();
    workspace
        .run("--trace ../trace.json build --parallelism 2")
        .success()
        .stdout_has("SUCCESS: 5 operations");

    assert_eq!(slices(&workspace, "command")[0]["ts"], 1);
    let slices = slices(&workspace, "operation");
    let mut names: Vec<_> = slices.iter().map(|slice| slice["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    assert_eq!(names, ["a", "app", "b", "c", "d", "lib"]);
    let mut spans: Vec<_> = slices
        .iter()
        .map(|slice| ["tid", "ts", "dur"].map(|key| slice[key].as_u64().unwrap()))
        .collect();
    spans.sort_unstable();
    assert!(
        spans
            .windows(2)
            .all(|pair| pair[0][0] != pair[1][0] || pair[0][1] + pair[0][2] <= pair[1][1])
    );
    spans.retain(|[.., duration]| *duration > 0);
    assert_eq!(spans.len(), 5);
    spans.dedup_by_key(|[lane, ..]| *lane);
    assert!(spans.len() <= 2, "{spans:?}");
}

#[test]
fn the_timeline_comes_before_the_summary_in_the_layout_of_rush() {
    let workspace = Workspace::new("app -> lib -> base");
    workspace.run("build --to base").success().lacks("LEGEND");
    workspace.set_behaviour("app", "exit 1");
    let output = workspace
        .run("build --timeline")
        .exits(1)
        .stdout_has("Max Parallelism Used: 1\n");

    let rule = "=".repeat(109) + "\n";
    let [_, chart, rest] = output.stdout.split(&rule).collect::<Vec<_>>()[..] else {
        panic!("{output}")
    };
    assert_eq!(chart.lines().count(), 3, "{output}");
    for (line, (name, symbol)) in chart.lines().zip([("base %", '%'), (" lib ", '#'), (" app -", '!')]) {
        assert!(
            line.starts_with(name) && line.contains(symbol) && line.len() == 109,
            "{output}"
        );
    }
    assert!(
        rest.starts_with("LEGEND:") && rest.contains("BY PHASE:\n             build "),
        "{output}"
    );
    assert!(rest.contains("FAILURE: 1 operation"), "{output}");
}

#[test]
fn the_passes_of_a_watch_are_in_the_events_and_the_trace() {
    let workspace = Workspace::new("lib");
    let mut watch = workspace.start("--json --trace ../trace.json build --watch");
    let rest = r#""type":"watchRest""#;
    watch.wait_for_stdout(rest);
    workspace.set_behaviour("lib", "exit 1");
    workspace.save("lib/src/main.txt", "wrong");
    watch.wait_for_stdout(rest);
    let package = workspace.read("lib/package.json");
    workspace.save("lib/package.json", "{ broken");
    watch.wait_for_stdout(rest);
    let mut gate = workspace.gate("lib");
    workspace.save("lib/package.json", &package);
    gate.wait_for_arrival();
    watch.signal(Signal::SIGINT);

    let output = watch.finish().exits(130).lacks("rushd: ");
    let all = events(&output);
    let kinds: Vec<_> = all
        .iter()
        .map(|event| event["type"].as_str().unwrap())
        .filter(|&kind| kind != "output")
        .collect();
    let pass = "passStart plan operationStart operationEnd planEnd passEnd";
    let expected = format!("start {pass} watchRest {pass} watchRest passStart passEnd watchRest {pass} end");
    assert_eq!(kinds.join(" "), expected);
    assert_eq!(pick(&all, "passStart", "pass"), [1, 2, 3, 4]);
    assert_eq!(pick(&all, "passEnd", "pass"), [1, 2, 3, 4]);
    assert_eq!(
        pick(&all, "passStart", "cause")[..2],
        [Value::Null, json!("lib/src/main.txt changed")]
    );
    assert_eq!(
        pick(&all, "passEnd", "status"),
        ["success", "failure", "failure", "aborted"]
    );
    assert!(
        pick(&all, "passEnd", "error")[2]
            .as_str()
            .unwrap()
            .contains("lib/package.json"),
        "{output}"
    );
    let statuses: Vec<_> = slices(&workspace, "operation")
        .iter()
        .map(|slice| slice["args"]["status"].clone())
        .collect();
    assert_eq!(statuses, ["success", "failure", "aborted"]);
}

#[test]
fn a_request_that_never_starts_watching_reports_no_pass() {
    let workspace = Workspace::new("lib");
    events(
        &workspace
            .run("--json --dry-run build --watch")
            .success()
            .lacks("passStart")
            .lacks("passEnd"),
    );
    events(
        &workspace
            .run("--json build --watch --to nobody")
            .exits(1)
            .lacks("passStart")
            .lacks("passEnd"),
    );
}
