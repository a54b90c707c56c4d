//! Tests the text, folder and variables of each kind of script.

use super::*;

const TEMP_PROGRAMS: &str = "common/temp/node_modules/.bin";

fn variables(fixture: &WorkspaceFixture, script: &Script, names: &str) -> String {
    let values: Vec<_> = names
        .split(' ')
        .map(|name| script.environment.get(name).unwrap_or("-"))
        .collect();
    fixture.relative(values.join(" "))
}

#[test]
fn the_request_environment_adds_files_and_refuses_what_rush_refuses() {
    let fixture = WorkspaceFixture::new("a");
    fixture
        .write(".env", "A=repository\nB=repository")
        .write("home/.rush-user/.env", "B=user\nC=user");
    let repository = fixture.load().unwrap().repository;
    for (assignment, expected) in [
        ("A=caller", "caller repository user"),
        ("RUSH_QUIET_MODE=true", "repository repository user"),
        (
            "RUSH_PARALELLISM=1",
            "…does not know it. Did you mean \"RUSH_PARALLELISM\"?…",
        ),
        ("rush_x=1", "…does not know it…"),
        ("RUSH_BUILD_CACHE_ENABLED=true", "…must be 0 or 1…"),
    ] {
        let mut caller = environment(assignment);
        caller.set("HOME", fixture.root.join("home").to_string_lossy());
        let outcome = match request_environment(Some(&repository), caller, &Default::default(), &mut ReadSet::default())
        {
            Ok(environment) => ["A", "B", "C"].map(|name| environment.get(name).unwrap()).join(" "),
            Err(error) => error.to_string(),
        };
        check(assignment, outcome, expected);
    }
}

#[test]
fn an_operation_gets_the_variables_of_rush() {
    let fixture = WorkspaceFixture::new("a");
    let rush_lib = "common/temp/install-run/@microsoft+rush@5.179.0/node_modules/@microsoft/rush-lib/lib/index.js";
    fixture.write(rush_lib, "");
    let script = || {
        let loaded = fixture.load().unwrap();
        let request = environment("PATH=/none NPM_CONFIG_A=1 npm_config_a=2");
        let project = &loaded.projects[ProjectId(0)];
        let graph = fixture.graph("build").unwrap();
        let shared = Operation::shared_environment(&loaded.repository, &request, &fixture.root.join("p"));
        graph.operations[0].script(&loaded.repository, project, &shared)
    };
    assert_eq!(
        variables(
            &fixture,
            &script(),
            "PATH INIT_CWD RUSH_INVOKED_FOLDER NPM_CONFIG_A npm_config_a _RUSH_LIB_PATH"
        ),
        format!("p/a/node_modules/.bin:{TEMP_PROGRAMS}:/none common/temp p - 2 {rush_lib}")
    );
    fixture.write(
        "common/config/rush/experiments.json",
        "{trimRushEnvironmentVariablesForOperations: true}",
    );
    assert_eq!(
        variables(&fixture, &script(), "RUSH_INVOKED_FOLDER _RUSH_RECURSIVE_RUSHX_CALL"),
        "- 1"
    );
}

#[test]
fn a_global_command_quotes_spaces_and_needs_a_current_autoinstaller() {
    let fixture = WorkspaceFixture::new("a");
    fixture.write(
        COMMAND_LINE,
        "{commands: [{commandKind: 'global', name: 'greet', summary: '', shellCommand: 'hi', autoinstallerName: 'tools'}],
          parameters: [{parameterKind: 'string', longName: '--to', associatedCommands: ['greet']}]}",
    );
    let tools = "common/autoinstallers/tools";
    let package = json!({"name": "tools"});
    let flag = json!({
        "node": "20.1.0", "packageManager": "pnpm", "packageManagerVersion": "9.15.9",
        "packageJson": package, "rushJsonFolder": fixture.root,
    });
    fixture
        .write(&format!("{tools}/package.json"), package)
        .write(&format!("{tools}/.rush/temp/last-install.flag"), flag);
    fixture.write(&format!("{tools}/node_modules/rush-autoinstaller.flag"), "");
    let loaded = fixture.load().unwrap();
    let request = environment("PATH=/none");
    let global = |line: &str| match loaded.commands.parse(&loaded.repository, &words(line), &request) {
        Ok(ParsedCommand::Global(global)) => global,
        other => panic!("{other:?}"),
    };
    let script = |line: &str| global(line).script(&loaded.repository, &request, &fixture.root);
    for (line, expected) in [
        ("greet", "hi"),
        ("greet --to a\"b", "hi --to a\\\"b"),
        ("greet --to a~b", "hi --to \"a b\""),
        ("greet --to a>b", "…cannot run…"),
    ] {
        check(line, script(line).map_or_else(describe, |script| script.text), expected);
    }
    let path = format!("{tools}/node_modules/.bin:{TEMP_PROGRAMS}:{TEMP_PROGRAMS}:/none");
    assert_eq!(variables(&fixture, &script("greet").unwrap(), "PATH"), path);
    assert_eq!(
        ["v20.1.0\n", "v22.0.0\n"].map(|node| global("greet").check_node(node).is_err()),
        [false, true]
    );
    fixture.set(&format!("{tools}/package.json"), "/version", json!("2.0.0"));
    check(
        "edited",
        fixture.load().unwrap().build("greet").unwrap_err(),
        "…hand over: …",
    );
}

#[test]
fn rushx_resolves_a_script_from_the_nearest_package() {
    let fixture = WorkspaceFixture::new("a b");
    fixture.set(
        "rush.json",
        "/eventHooks",
        json!({"preRushx": ["before"], "postRushx": ["after"]}),
    );
    fixture
        .write("p/b/package.json", "broken")
        .write("loose/package.json", "{name: 'x', version: '1', scripts: {go: ''}}");
    let repository = Repository::load(&fixture.root, &mut ReadSet::default()).unwrap();
    let resolve = |folder: &str, line: &str, assignments: &str| {
        RushxArguments::parse(&words(line)).resolve(
            Some(&repository),
            &fixture.root.join(folder),
            &environment(assignments),
            &mut ReadSet::default(),
        )
    };
    for (folder, line, assignments, expected) in [
        (
            "p/a/src",
            "build -q a~b *",
            "",
            "> \"make -q a b *\"\n\n[before|make -q \"a b\" *|after] 0",
        ),
        ("p/a", "-q build", "_RUSH_RECURSIVE_RUSHX_CALL=1", "[make] 0"),
        (
            "p/a",
            "--ignore-hooks build",
            "RUSH_QUIET_MODE=1",
            "…--ignore-hooks was specified\n[make] 0…",
        ),
        (
            "p/a",
            "biuld",
            "",
            "…Did you mean \"build\"?\nAvailable commands for this project are: \"_phase:build\"…",
        ),
        ("p/a", "nothing", "", "…[before] 1…"),
        ("p/a", "", "", "…  build:        \"make\"\n[] 0…"),
        ("p/a", "--bogus build", "", "…Unknown arguments: \"--bogus\"\nusage: …"),
        ("p/b", "build", "", "p/b/package.json:1:1: expected value"),
        (
            "loose",
            "-q go",
            "",
            "…none of the projects of rush.json.\n[before||after] 0…",
        ),
    ] {
        let outcome = resolve(folder, line, assignments).map(|run| {
            let scripts = run.pre_hooks.iter().chain(&run.script).chain(&run.post_hooks);
            let texts: Vec<_> = scripts.map(|script| script.text.as_str()).collect();
            format!("{}{}[{}] {}", run.stdout, run.stderr, texts.join("|"), run.exit_code)
        });
        check(
            line,
            outcome.unwrap_or_else(|refusal| fixture.relative(describe(refusal))),
            expected,
        );
    }
    let run = resolve("p/a", "build x", "PATH=/none").unwrap();
    assert_eq!(
        variables(&fixture, run.script.as_ref().unwrap(), "PATH"),
        "p/a/node_modules/.bin:/none"
    );
    let hook = format!(r#"{TEMP_PROGRAMS}:/none ["node","rushx","build","x"]"#);
    assert_eq!(variables(&fixture, &run.pre_hooks[0], "PATH RUSH_INVOKED_ARGS"), hook);
}

#[test]
fn what_follows_a_rushx_script_depends_on_its_exit() {
    let fixture = WorkspaceFixture::new("a");
    fixture.set("rush.json", "/eventHooks", json!({"postRushx": ["after"]}));
    let repository = fixture.load().unwrap().repository;
    let skipped = HookEvent::PostRushx.skipped_line();
    let failed = "<make>Error: Failed calling make.  Exit code: 3\n3";
    for (line, code, expected) in [
        ("-q build", 0, "…<make>\nExecuting event hooks for postRushx\n<after>…"),
        ("-q build", 3, failed),
        ("-q --ignore-hooks build", 0, &format!("<make>{skipped}0")),
        ("-q --ignore-hooks build", 3, failed),
    ] {
        let run = RushxArguments::parse(&words(line)).resolve(
            Some(&repository),
            &fixture.root.join("p/a"),
            &environment(""),
            &mut ReadSet::default(),
        );
        let mut sequence = ScriptSequence::rushx(run.unwrap());
        let mut transcript = String::new();
        let exit_code = loop {
            match sequence.next_action() {
                ScriptAction::Print(_, text) => transcript += &text,
                ScriptAction::Hook { script, .. } | ScriptAction::Main(script) => {
                    transcript += &format!("<{}>", script.text);
                    sequence.script_ended(crate::base::Exit::Code(code));
                }
                ScriptAction::End { exit_code } => break exit_code,
            }
        };
        check(line, format!("{transcript}{exit_code}"), expected);
    }
}
