//! Compares `rushx` and global commands.

use serde_json::json;

use crate::configuration::{every_parameter, global};
use crate::support::tools::default_rush_is_at_least;
use crate::support::{Builder, Workspace};
use crate::twins::Twins;

fn with_scripts() -> Builder {
    Workspace::builder("a")
        .file(".env", "FROM_FILE=1\n")
        .script("a", "show", "step show")
        .script("a", "preshow", "step never")
        .script("a", "streams", "cat; echo out; echo err >&2")
        .script("a", "fail", "exit 7")
        .script("a", "killed", "kill -KILL $$")
        .script("a", "empty", "")
}

#[test]
#[ignore = "needs native Rush"]
fn rushx_runs_a_script() {
    let twins = Twins::new(with_scripts());
    let ran_with_semicolon = if default_rush_is_at_least("5.166.0") {
        "second show"
    } else {
        "show"
    };
    for (line, code, ran) in [
        ("cd a/src && umask 077 && NPM_CONFIG_A=1 rushx show", 0, "show"),
        (
            r#"cd a && rushx show -q --help -- 'two words' '' 'pack*' '$HOME' 'say "hi"' 'x;step' second"#,
            0,
            ran_with_semicolon,
        ),
        ("cd a && rushx -q build", 0, "a"),
        ("cd a && echo in | rushx --quiet streams", 0, ""),
        ("cd a && rushx fail", 7, ""),
        ("cd a && rushx empty", 0, ""),
        ("cd a && rushx missing", 1, ""),
    ] {
        let native = twins.check_console(line);
        assert_eq!(
            (native.output.code(), native.ran().join(" ")),
            (code, ran.to_owned()),
            "{line}"
        );
    }
    twins.expect("cd a && rushx killed", 1, "");
    twins.expect("cd a && rushx --bogus show", 0, "");
    twins.expect("rushx show", 1, "");
}

#[test]
#[ignore = "needs native Rush"]
fn rushx_lists_scripts() {
    let (native, ours) = Twins::new(with_scripts()).observe("cd a && rushx");
    let [native, ours] = [native, ours].map(|observation| {
        let [stdout, _] = observation.console();
        observation.output.success();
        stdout
            .into_iter()
            .skip_while(|line| line != "Project commands for a:")
            .collect::<Vec<_>>()
    });
    assert_eq!(native.len(), 8);
    assert_eq!(native, ours);
}

#[test]
#[ignore = "needs native Rush"]
fn rushx_outside_a_project() {
    let twins = Twins::new(with_scripts());
    twins.both(|workspace| {
        for folder in ["unlisted", "../unmanaged"] {
            let package = "{ name: 'x', version: '1.0.0', scripts: { show: 'step show' } }";
            workspace.write(format!("{folder}/package.json"), package);
        }
    });
    twins.expect("cd unlisted && rushx show", 0, "show");
    twins.expect("cd ../unmanaged && RUSH_UNKNOWN=1 rushx show", 0, "show");
}

#[test]
#[ignore = "needs native Rush"]
fn rushx_hooks() {
    let hooks = json!({ "preRushx": ["step pre"], "postRushx": ["step post"] });
    let twins = Twins::new(with_scripts().rush_json("eventHooks", hooks));
    twins.expect("cd a && rushx show", 0, "post pre show");
    twins.expect("cd a && rushx fail", 7, "pre");
    assert_eq!(twins.check_console("cd a && rushx --ignore-hooks show").ran(), ["show"]);
    twins.check_console("cd a && rushx --ignore-hooks fail");
    twins.expect("cd a && _RUSH_RECURSIVE_RUSHX_CALL=1 rushx show", 0, "show");
}

#[test]
#[ignore = "needs native Rush"]
fn global_commands() {
    let commands = [
        global("show", "step show"),
        global("fail", "exit 7"),
        global("killed", "kill -KILL $$"),
    ];
    let parameters = every_parameter(&["show"], json!({}));
    let twins = Twins::new(with_scripts().command_line(json!({ "commands": commands, "parameters": parameters })));
    twins.expect("cd a && rush show", 0, "show");
    let native = twins.expect(
        r#"GIVEN=1 rush show -x --word 'a "b"' --word 'c"' --text '$GIVEN'"#,
        0,
        "show",
    );
    assert_eq!(
        native.runs[0].arguments.join("|"),
        r#"--text|1|--production|--colour|red|--word|a "b"|--word|c""#
    );
    twins.expect("rush show --text 'a>b'", 1, "");
    twins.expect("rush show --to a", 2, "");
    twins.expect("rush fail", 7, "");
    twins.expect("rush killed", 1, "");
}
