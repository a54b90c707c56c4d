//! What a command line is resolved to, and how it may queue.

use serde_json::{Value, json};

use super::PlanFixture;
use crate::base::Error;
use crate::engine::AdmissionClass;
use crate::plan::{Resolved, Task};
use crate::workspace::Refusal;

const COMMAND_LINE: &str = "common/config/rush/command-line.json";

fn global_command(is_safe_beside_others: bool) -> Value {
    json!({"commands": [{
        "commandKind": "global", "name": "tidy", "summary": "", "shellCommand": "true",
        "safeForSimultaneousRushProcesses": is_safe_beside_others,
    }]})
}

#[track_caller]
fn error_of(result: Result<Resolved, Refusal>) -> String {
    Error::from(result.err().unwrap()).to_string()
}

#[test]
fn each_kind_of_command_gets_its_admission_class() {
    let mut fixture = PlanFixture::new("a");
    fixture.write(COMMAND_LINE, global_command(false));
    for (line, expected) in [
        ("rush build", Some(AdmissionClass::SharedBuild)),
        ("rush rebuild", Some(AdmissionClass::Exclusive)),
        ("rush tidy", Some(AdmissionClass::Exclusive)),
        ("rush build --help", None),
        ("rushx build", None),
    ] {
        let admission = fixture.resolve(line, None).unwrap().admission;
        assert_eq!(admission.map(|key| key.class), expected, "{line}");
    }
    assert!(matches!(
        fixture.resolve("rush install", None),
        Err(Refusal::HandOver(_))
    ));
    assert!(matches!(
        fixture.resolve("rush build --nonsense", None),
        Err(Refusal::Usage(_))
    ));
}

#[test]
fn a_queued_command_goes_on_only_if_its_place_in_the_queue_still_fits() {
    let mut fixture = PlanFixture::new("a");
    fixture.write(COMMAND_LINE, global_command(false));
    let queued_as = fixture.resolve("rush tidy", None).unwrap().admission;

    fixture.write(COMMAND_LINE, global_command(true));
    let resolved = fixture.resolve("rush tidy", queued_as.clone()).unwrap();
    assert!(matches!(resolved.task, Task::GlobalCommand(..)));

    let bulk = json!({"commandKind": "bulk", "name": "tidy", "summary": "", "enableParallelism": true});
    fixture.write(COMMAND_LINE, json!({"commands": [bulk]}));
    assert!(error_of(fixture.resolve("rush tidy", queued_as)).contains("redefined while it waited"));
}

#[test]
fn a_broken_command_line_json_does_not_stop_rushx() {
    let mut fixture = PlanFixture::new("a");
    fixture.write(COMMAND_LINE, "{");
    assert!(error_of(fixture.resolve("rush build", None)).contains("command-line.json"));
    assert!(matches!(
        fixture.resolve("rushx build", None).unwrap().task,
        Task::Rushx(_)
    ));
}

#[test]
fn the_env_file_is_read_for_each_resolution_and_the_client_wins() {
    let mut fixture = PlanFixture::new("a");
    fixture.environment.set("OWN", "client");
    for value in ["first", "second"] {
        fixture.write(".env", format!("OWN=file\nADDED={value}"));
        let environment = fixture.resolve("rush build", None).unwrap().environment;
        assert_eq!(environment.get("OWN"), Some("client"));
        assert_eq!(environment.get("ADDED"), Some(value));
    }
}

#[test]
fn a_shim_is_asked_for_its_node_version_each_time() {
    let mut fixture = PlanFixture::new("a");
    fixture.write(
        "rush.json",
        fixture.json_with("rush.json", "nodeSupportedVersionRange", json!(">=20")),
    );
    fixture.install_node_shim("v22.1.0");
    assert_eq!(fixture.resolve("rush build", None).unwrap().warning, None);

    fixture.install_node_shim("v18.0.0");
    assert!(error_of(fixture.resolve("rush build", None)).contains("v18.0.0 is outside"));

    fixture.environment.set("RUSH_ALLOW_UNSUPPORTED_NODEJS", "1");
    let warning = fixture.resolve("rush build", None).unwrap().warning;
    assert!(warning.unwrap().contains("v18.0.0 is outside"));
}
