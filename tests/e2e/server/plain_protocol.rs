//! Tests clients that were written for the Rush project's own daemon, and negotiate no extension.

use serde_json::{Value, json};

use super::wire::{self, Frame, REQUEST_ID, Wire, control, stdout_of};
use crate::support::{Workspace, is_alive};

fn open(workspace: &Workspace) -> Wire {
    Wire::open(&wire::socket_path(workspace))
}

fn about_request(kind: &str) -> Vec<u8> {
    control(kind, json!({ "requestId": REQUEST_ID }))
}

/// One word or phrase for each frame, without repeats.
fn outline(frames: &[Frame]) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let describe = |frame: &Frame| match frame {
        Frame::Control(kind, _) => kind.clone(),
        Frame::Log { id, .. } => format!("{id} log"),
        Frame::Event(event) => {
            let payload = &event["payload"];
            let data = &event["payload"]["data"];
            match event["type"].as_str().unwrap() {
                "operationRegistered" => format!("{} registered", text(&payload["operationId"])),
                "operationStatusChanged" => format!("{} {}", text(&payload["operationId"]), text(&payload["status"])),
                "activityChanged" => event
                    .get("scope")
                    .map_or("text".into(), |scope| text(&scope["operationId"]) + " text"),
                _ if payload["name"] == "rushd.operation-stream-closed" => text(&data["operationId"]) + " closed",
                _ => format!(
                    "{} {} of {}",
                    text(&data["operationId"]),
                    data["completedOperations"],
                    data["totalOperations"]
                ),
            }
        }
    };
    let mut outline: Vec<_> = frames.iter().map(describe).collect();
    outline.dedup();
    outline
}

#[test]
fn a_build_is_reported_in_the_order_of_the_protocol() {
    let workspace = Workspace::new("app -> lib");
    workspace.set_behaviour("lib", "echo compiled");
    let check = |expected: &str, scheduled: bool, status: &str| {
        let mut wire = open(&workspace);
        wire.start(wire::rush(&workspace, "build"));
        let (frames, result) = wire.until("requestResult");
        assert_eq!(
            outline(&frames).join(", "),
            format!("requestStarted, app registered, lib registered, text, {expected}, text")
        );
        let results = ["app", "lib"].map(|name| json!({ "operationId": name, "status": status }));
        let expected = json!({ "requestId": REQUEST_ID, "outcome": "success", "exitCode": 0, "aborted": false,
            "scheduled": scheduled, "operationResults": results });
        assert_eq!(result, expected);
    };
    let run = |name, place| {
        format!("{name} EXECUTING, {name} {place} of 2, {name} log, {name} SUCCESS, {name} text, {name} closed")
    };
    check(&[run("lib", 1), run("app", 2)].join(", "), true, "SUCCESS");
    let skip = |name, place| format!("{name} {place} of 2, {name} SKIPPED, {name} text, {name} closed");
    check(&[skip("lib", 1), skip("app", 2)].join(", "), false, "SKIPPED");
}

#[test]
fn a_failure_names_the_blocked_and_output_is_cut_between_characters() {
    let workspace = Workspace::new("app -> lib");
    let mut gate = workspace.gate("half");
    workspace.set_behaviour("lib", r"printf 'caf\303'; gate half; printf '\251\n'; exit 3");
    let mut wire = open(&workspace);
    wire.start(wire::rush(&workspace, "build"));
    gate.wait_for_arrival();
    workspace.status();
    gate.release();
    let (frames, result) = wire.until("requestResult");
    let chunks = frames.into_iter().filter_map(|frame| match frame {
        Frame::Log { bytes, .. } => Some(String::from_utf8(bytes).unwrap()),
        _ => None,
    });
    assert!(chunks.collect::<String>().contains("café"));
    assert!(result["outcome"] == "failure" && result["exitCode"] == 1, "{result}");
    assert_eq!(
        [0, 1].map(|index| result["operationResults"][index]["status"].clone()),
        ["BLOCKED", "FAILURE"]
    );
}

#[test]
fn a_script_gets_its_input_one_credit_at_a_time() {
    let workspace = Workspace::builder("app").script("app", "echo", "cat; exit 7").create();
    let mut wire = open(&workspace);
    let mut request = wire::rushx(&workspace, "app", "echo");
    request["terminal"]["acceptsStdin"] = true.into();
    wire.start(request);
    let (mut frames, _) = wire.until("stdinReady");
    let chunks = [vec![0xff; 64 * 1024], Vec::new(), b"\0end".to_vec()];
    for chunk in &chunks {
        wire.send(&wire::input(chunk));
        frames.extend(wire.until("stdinReady").0);
    }
    wire.send(&about_request("stdinEnd"));
    let (rest, result) = wire.until("requestResult");
    frames.extend(rest);
    assert_eq!(outline(&frames), ["requestStarted", "r1 log"]);
    assert!(stdout_of(&frames).ends_with(&chunks.concat()));
    assert_eq!(
        result,
        json!({ "requestId": REQUEST_ID, "outcome": "failure", "exitCode": 7, "aborted": false })
    );
}

#[test]
fn a_script_learns_of_a_terminal_from_variables() {
    let workspace = Workspace::builder("app")
        .script("app", "show", "cat; echo [$FORCE_COLOR:$COLUMNS]")
        .create();
    for (terminal, expected) in [
        (
            json!({ "isTTY": true, "supportsColor": true, "columns": 133 }),
            "[1:133]\n",
        ),
        (json!({ "isTTY": true, "supportsColor": false }), "[0:]\n"),
        (
            json!({ "isTTY": false, "supportsColor": true, "columns": 133 }),
            "[:]\n",
        ),
    ] {
        let mut wire = open(&workspace);
        let mut request = wire::rushx(&workspace, "app", "show");
        request["terminal"] = terminal;
        wire.start(request);
        let output = String::from_utf8(stdout_of(&wire.until("requestResult").0)).unwrap();
        assert!(output.ends_with(expected), "{output}");
    }
}

#[test]
fn a_queued_request_waits_gives_up_or_is_cancelled() {
    let workspace = Workspace::new("lib");
    let mut gate = workspace.gate("lib");
    let holder = workspace.start("rebuild");
    gate.wait_for_arrival();
    let queue = |admission: Value| {
        let mut wire = open(&workspace);
        let mut request = wire::rush(&workspace, "build");
        request["admission"] = admission;
        wire.start(request);
        wire
    };
    let mut patient = queue(json!({}));
    assert_eq!(patient.expect("queuePosition")["position"], 1);
    let mut cancelled = queue(json!({}));
    assert_eq!(cancelled.expect("queuePosition")["position"], 2);
    cancelled.send(&about_request("requestCancel"));
    let impatient = [
        (queue(json!({ "noWait": true })), "no-wait"),
        (queue(json!({ "waitTimeoutMs": 1 })), "wait-timeout"),
    ];
    for (mut wire, code) in impatient.into_iter().chain([(cancelled, "aborted")]) {
        let result = wire.expect("requestResult");
        assert!(
            result["admissionErrorCode"] == code && result["exitCode"] == 1 && result["scheduled"] == false,
            "{result}"
        );
    }
    gate.release();
    holder.finish().success();
    patient.expect("requestStarted");
    assert_eq!(patient.expect("requestResult")["outcome"], "success");
}

#[test]
fn a_cancel_ends_a_build_or_a_script_and_a_ping_is_answered_meanwhile() {
    let workspace = Workspace::builder("lib").script("lib", "serve", "step lib").create();
    let mut gate = workspace.gate("lib");
    for request in [wire::rush(&workspace, "build"), wire::rushx(&workspace, "lib", "serve")] {
        let mut wire = open(&workspace);
        wire.start(request);
        let script = gate.wait_for_arrival();
        wire.send(&control("ping", json!({ "omitWarmSet": true })));
        assert_eq!(wire.expect("pong")["pid"], workspace.daemon_pid().as_raw());
        wire.send(&about_request("requestCancel"));
        let result = wire.expect("requestResult");
        assert!(
            result["outcome"] == "aborted" && result["aborted"] == true && result["exitCode"] == 1,
            "{result}"
        );
        assert!(!is_alive(script));
    }
}

#[test]
fn what_the_daemon_cannot_serve_is_rejected_in_the_words_of_the_protocol() {
    let workspace = Workspace::new("lib");
    for (arguments, field, value, code) in [
        ("install", "commandOrigin", json!("built-in"), "unsupported"),
        ("build", "commandName", json!("rebuild"), "invalidRequest"),
        ("build", "cwd", json!("/"), "invalidRequest"),
        ("build", "environment", json!({ "A": "\0" }), "invalidRequest"),
    ] {
        let mut wire = open(&workspace);
        let mut request = wire::rush(&workspace, arguments);
        request[field] = value;
        wire.start(request);
        let (frames, rejection) = wire.until("requestRejected");
        assert!(frames.is_empty() && rejection["code"] == code, "{frames:?} {rejection}");
    }
}

#[test]
fn an_older_minor_version_gets_no_newer_message() {
    let workspace = Workspace::new("lib");
    let mut wire = Wire::connect(&wire::socket_path(&workspace));
    wire.send(&[wire::hello(13), wire::subscribe()].concat());
    wire.start(wire::rush(&workspace, "build"));
    assert_eq!(
        outline(&wire.until("requestResult").0)[..2],
        ["helloAck", "lib registered"]
    );
}
