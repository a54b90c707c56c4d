//! Makes entries of command-line.json.

use serde_json::{Value, json};

pub fn bulk(name: &str, more: Value) -> Value {
    with(
        json!({ "commandKind": "bulk", "name": name, "summary": name, "enableParallelism": true }),
        more,
    )
}

pub fn phased(name: &str, phases: &[&str]) -> Value {
    json!({ "commandKind": "phased", "name": name, "summary": name, "enableParallelism": true,
            "phases": phases, "incremental": true })
}

pub fn not_incremental(command: Value) -> Value {
    with(command, json!({ "incremental": false }))
}

pub fn global(name: &str, script: &str) -> Value {
    json!({ "commandKind": "global", "name": name, "summary": name, "shellCommand": script })
}

pub fn parameter(kind: &str, name: &str, commands: &[&str], more: Value) -> Value {
    let mut parameter =
        json!({ "parameterKind": kind, "longName": name, "description": name, "associatedCommands": commands });
    if kind.starts_with("choice") {
        parameter["alternatives"] = ["red", "blue"]
            .map(|name| json!({ "name": name, "description": name }))
            .into();
    } else if kind != "flag" {
        parameter["argumentName"] = "VALUE".into();
    }
    with(parameter, more)
}

/// One parameter of each kind, in an order that is not the alphabet's. All carry the keys of `more`.
pub fn every_parameter(commands: &[&str], more: Value) -> Vec<Value> {
    let kinds = [
        ("string", "--text", json!({ "shortName": "-s" })),
        ("flag", "--production", json!({ "shortName": "-x" })),
        ("choice", "--colour", json!({ "defaultValue": "red" })),
        ("integer", "--number", json!({ "shortName": "-n" })),
        ("stringList", "--word", json!({})),
        ("integerList", "--port", json!({})),
        ("choiceList", "--shade", json!({})),
    ];
    kinds
        .map(|(kind, name, own)| with(parameter(kind, name, commands, own), more.clone()))
        .into()
}

fn with(mut object: Value, more: Value) -> Value {
    let Value::Object(more) = more else {
        panic!("{more} is not an object")
    };
    object.as_object_mut().unwrap().extend(more);
    object
}
