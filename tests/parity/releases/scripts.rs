//! Compares the arguments, variables and logs that a release gives to scripts.

use serde_json::json;

use super::both_sides_of;
use crate::configuration::parameter;
use crate::support::Workspace;
use crate::twins::Twins;

#[test]
#[ignore = "needs native Rush"]
fn dotenv_files() {
    for side in both_sides_of("5.156.0") {
        let twins = Twins::new(
            Workspace::builder("a")
                .rush_version(&side.version)
                .file(".env", "SHARED=1\n"),
        );
        twins.both(|workspace| workspace.write("../home/.rush-user/.env", "OWN=1\n"));
        for line in ["rush build", "cd a && rushx build"] {
            let environment = &twins.expect(line, 0, "a").runs[0].environment;
            assert_eq!(
                ["SHARED", "OWN"].map(|name| environment.contains_key(name)),
                [side.has_change; 2]
            );
        }
    }
}

#[test]
#[ignore = "needs native Rush"]
fn the_variable_for_ignored_parameters() {
    for side in both_sides_of("5.165.0") {
        let settings = json!([{ "operationName": "build", "parameterNamesToIgnore": ["--fast"] }]);
        let twins = Twins::new(
            Workspace::builder("a")
                .rush_version(&side.version)
                .command_line(json!({ "parameters": [parameter("flag", "--fast", &["build"], json!({}))] }))
                .rush_project("a", json!({ "operationSettings": settings })),
        );
        let environment = &twins.expect("rush build --fast", 0, "a").runs[0].environment;
        assert_eq!(
            environment.contains_key("RUSHSTACK_CLI_IGNORED_PARAMETER_NAMES"),
            side.has_change
        );
    }
}

#[test]
#[ignore = "needs native Rush"]
fn the_arguments_of_rushx() {
    for side in both_sides_of("5.166.0") {
        let twins = Twins::new(
            Workspace::builder("a")
                .rush_version(&side.version)
                .script("a", "show", "step show"),
        );
        let line = r#"cd a && rushx show 'pack*' '' 'say "hi"' '$INIT_CWD' '--grep=in|step' out"#;
        let native = twins.expect(line, 0, side.pick("show", "out show"));
        let expected = side.pick(
            r#"pack*,,say "hi",<base>/repo/common/temp,--grep=in|step,out"#,
            r#"package.json,say "hi",<base>/repo/common/temp,--grep=in"#,
        );
        assert_eq!(native.runs.last().unwrap().arguments.join(","), expected);
    }
}

#[test]
#[ignore = "needs native Rush"]
fn the_first_line_of_a_log() {
    for side in both_sides_of("5.178.0") {
        let twins = Twins::new(Workspace::builder("a").rush_version(&side.version));
        twins.expect("rush build", 0, "a");
        let log = twins.ours.read("a/rush-logs/a.build.log");
        assert!(
            log.starts_with(side.pick("Invoking: ", "Invoking (initial): ")),
            "{log}"
        );
    }
}
