//! Tests command-line.json, plugins and the reading of arguments.

use proptest::prelude::*;

use super::*;

fn with_parameters() -> WorkspaceFixture {
    let fixture = WorkspaceFixture::new("a");
    let parameter =
        |kind: &str, name: &str| json!({"parameterKind": kind, "longName": name, "associatedCommands": ["build"]});
    let kinds = [
        ("flag", "--prod"),
        ("string", "--text"),
        ("integer", "--count"),
        ("stringList", "--item"),
        ("choice", "--mode"),
    ];
    fixture.write(
        COMMAND_LINE,
        json!({"parameters": kinds.map(|(kind, name)| parameter(kind, name))}),
    );
    fixture.set(COMMAND_LINE, "/parameters/0/shortName", json!("-x"));
    fixture.set(COMMAND_LINE, "/parameters/1/shortName", json!("-c"));
    fixture.set(
        COMMAND_LINE,
        "/parameters/4/alternatives",
        json!([{"name": "fast"}, {"name": "safe"}]),
    );
    fixture
}

fn commands_of(fixture: &WorkspaceFixture, line: &str) -> String {
    fixture.plan(line, |operation| {
        operation.command.clone().unwrap_or_else(|| "no-op".to_owned())
    })
}

#[test]
fn arguments_become_words_of_the_command() {
    let fixture = with_parameters();
    for (line, expected) in [
        ("build", "make "),
        ("-d -q build --text a~$B -x --prod", "make --prod --text a $B"),
        ("rebuild -vxoa --mo safe", "make --prod --mode safe"),
        ("build --mo=safe", "exit 2: Write --mode in full before \"=\"."),
        (
            "build -vo a --text 1 --text=-2 --w",
            "exit 2: Unknown parameter \"--w\".",
        ),
        ("build --watch --text 1 --text=-2", "make --text -2"),
        (
            "build --item 2 --count 007x --item 1",
            "make --count 7 --item 2 --item 1",
        ),
        ("build --count -1 --text= -a~b", "make --text -a b --count -1"),
        ("build --text -x~y", "exit 2: --text needs a value."),
        ("build --bogus -h", "…usage: rushd-client build…"),
        ("build --count x", "exit 2: --count must be an integer, not \"x\"."),
        (
            "build --mode slow",
            "exit 2: --mode must be one of fast, safe, not \"slow\".",
        ),
        ("build --text --prod", "exit 2: --text needs a value."),
        ("build --prod=1", "exit 2: --prod takes no value."),
        ("build --i a", "…exit 2: --i is ambiguous…"),
        (
            "build -c",
            "exit 1: -c is ambiguous: it could be --changed-projects-only or --text.",
        ),
        ("build -q", "exit 1: -q must come before the command."),
        ("build a", "exit 2: Unexpected argument \"a\"."),
        ("build --", "exit 2: Unexpected argument \"--\"."),
        (
            "build --verbos3",
            "exit 2: Unknown parameter \"--verbos3\". Did you mean \"--verbose\"?",
        ),
        ("rebuild --watch", "…exit 2: Unknown parameter…"),
        ("build -p abc", "…exit 1: The parallelism must be…"),
        ("biuld", "exit 2: Unknown command \"biuld\". Did you mean \"build\"?"),
        ("build -h --bogus", "…--mode {fast,safe}…"),
        ("", "…  rebuild  Build every project…"),
        ("-q --help build", "…Commands of this repository…"),
        ("update --full", "hand over: \"update\" is built into Rush"),
        (
            "build --log-cobuild-plan",
            "hand over: only Rush implements --log-cobuild-plan",
        ),
    ] {
        check(line, commands_of(&fixture, line), expected);
    }
}

#[test]
fn definitions_decide_what_runs() {
    let fixture = WorkspaceFixture::new("a");
    let bulk = |keys: &str| {
        format!("commands: [{{commandKind: 'bulk', name: 'lint', summary: '', enableParallelism: true, {keys}}}]")
    };
    let flag = |keys: &str| {
        format!("parameters: [{{parameterKind: 'flag', longName: '--x', associatedCommands: ['build'], {keys}}}]")
    };
    let phased = |keys: &str| {
        format!(
            "phases: [{{name: '_phase:build'}}], commands: [{{commandKind: 'phased', name: 'build', phases: ['_phase:build'], {keys}}}]"
        )
    };
    let choice = "parameterKind: 'choice', alternatives: [{name: 'y'}], defaultValue: 'y'";
    let cycle = "phases: [{name: '_phase:a', dependencies: {self: ['_phase:b']}}, {name: '_phase:b', dependencies: {self: ['_phase:b']}}]";
    for (keys, line, expected) in [
        (bulk(""), "lint", "…The project 'a' does not define a 'lint' command…"),
        (bulk("ignoreMissingScript: true"), "lint", "no-op"),
        (bulk("name: 'build', shellCommand: 'go'"), "rebuild", "go "),
        (
            bulk("name: 'rebuild'"),
            "rebuild",
            "…does not define a 'rebuild' command…",
        ),
        (
            bulk("name: 'build', enableParallelism: false"),
            "build -p 2",
            "…exit 2: Unknown parameter…",
        ),
        (
            bulk("name: 'list'"),
            "build",
            "…there already is a command named \"list\"…",
        ),
        (
            bulk("name: 'build', safeForSimultaneousRushProcesses: true"),
            "build",
            "…cannot be safeFor…",
        ),
        (bulk("phases: []"), "build", "…cannot have the key \"phases\"…"),
        (
            bulk("novel: 1"),
            "build",
            "…hand over: common/config/rush/command-line.json:1:…",
        ),
        (flag(choice), "build", "make --x y"),
        (flag("required: true"), "build", "exit 2: --x is required."),
        (flag("associatedCommands: ['rebuild']"), "rebuild --x", "make "),
        (
            flag("associatedCommands: ['lint']"),
            "build",
            "…\"lint\", which this file does not define…",
        ),
        (flag("longName: '--to'"), "build", "…has the parameter --to already…"),
        (flag("longName: '--debug', shortName: '-x'"), "build -x", "make --debug"),
        (flag("longName: '--watch'"), "build --watch", "make --watch"),
        (phased("") + "," + &flag(""), "build --x", "compile "),
        (
            phased("") + "," + &flag("associatedPhases: ['_phase:build']"),
            "rebuild --x",
            "compile --x",
        ),
        (
            phased("installOptions: {alwaysInstall: true}"),
            "build",
            "hand over: \"build\" installs before it builds",
        ),
        (
            phased("phases: ['_phase:x']"),
            "build",
            "…the phase \"_phase:x\", which is not defined…",
        ),
        (cycle.to_owned(), "build", "…in a cycle: _phase:b -> _phase:b…"),
    ] {
        fixture.write(COMMAND_LINE, format!("{{{keys}}}"));
        check(&keys, commands_of(&fixture, line), expected);
    }
}

#[test]
fn a_plugin_must_be_installed_only_where_its_code_would_run() {
    let fixture = WorkspaceFixture::new("a");
    let copied = "common/autoinstallers/tools/rush-plugins/@s/kit";
    fixture.write(
        "common/config/rush/rush-plugins.json",
        "{plugins: [{packageName: '@s/kit', pluginName: 'kit', autoinstallerName: 'tools'}]}",
    );
    check(
        "no manifest",
        commands_of(&fixture, "build"),
        "…hand over: the plugin kit has no manifest…",
    );
    fixture.write(
        &format!("{copied}/kit/command-line.json"),
        "{commands: [{commandKind: 'bulk', name: 'lint', summary: '', enableParallelism: true, shellCommand: 'tidy'},
                     {commandKind: 'global', name: 'greet', summary: '', shellCommand: 'hi'}]}",
    );
    for (keys, compatible, line, expected) in [
        (
            "entryPoint: 'x.js'",
            "",
            "build",
            "hand over: the plugin kit must be installed first",
        ),
        ("entryPoint: 'x.js'", "'kit'", "build", "make "),
        (
            "entryPoint: 'x.js', associatedCommands: ['rebuild']",
            "",
            "build",
            "make ",
        ),
        ("entryPoint: 'x.js', associatedCommands: []", "", "lint", "tidy "),
        ("", "", "build", "make "),
        (
            "",
            "",
            "greet",
            "hand over: the autoinstaller tools must be installed first",
        ),
    ] {
        fixture.write(
            &format!("{copied}/rush-plugin-manifest.json"),
            format!("{{plugins: [{{pluginName: 'kit', {keys}}}]}}"),
        );
        fixture.write(
            "common/config/rushd.json",
            format!("{{compatiblePlugins: [{compatible}]}}"),
        );
        check(keys, commands_of(&fixture, line), expected);
    }
}

#[test]
fn graph_keys_differ_only_where_graphs_can() {
    let loaded = with_parameters().load().unwrap();
    let key = |line: &str, cwd: &str| loaded.build(line).unwrap().graph_key(cwd.as_ref());
    assert_eq!(
        key("build -t a -o b -x", "/here"),
        key("build --prod -o name:b --to=a -v -p 1", "/there")
    );
    assert_ne!(key("build -t .", "/here"), key("build -t .", "/there"));
    for line in [
        "rebuild",
        "build -x",
        "build -t a",
        "build --watch",
        "build --include-phase-deps",
    ] {
        assert_ne!(key("build", "/"), key(line, "/"), "{line}");
    }
}

#[test]
fn any_arguments_are_read_or_refused() {
    let loaded = with_parameters().load().unwrap();
    proptest!(seeded(), |(arguments in prop::collection::vec("(--|-|to|text|count|[=vxoté:./1]){0,4}", 0..5))| {
        let argv = [words("build"), arguments].concat();
        if let Err(Refusal::Usage(error)) = loaded.commands.parse(&loaded.repository, &argv, &Environment::default()) {
            prop_assert!(matches!(error.exit_code, 1 | 2) && !error.message.is_empty());
        }
    });
    proptest!(seeded(), |(items in prop::collection::vec(".+", 0..4))| {
        let argv = [words("build"), items.iter().map(|item| format!("--item={item}")).collect()].concat();
        let parsed = loaded.commands.parse(&loaded.repository, &argv, &Environment::default());
        let Ok(ParsedCommand::Build(build)) = parsed else { panic!("{parsed:?}") };
        let values = build.parameters.iter().flat_map(|(_, words)| words.iter().skip(1).step_by(2));
        prop_assert!(values.eq(&items));
    });
}

#[test]
fn a_hand_over_says_whether_native_rush_takes_the_lock() {
    let fixture = WorkspaceFixture::new("a");
    fixture.write(
        COMMAND_LINE,
        "{commands: [{commandKind: 'bulk', name: 'lint', summary: '', enableParallelism: true, shellCommand: 'tidy',
                      safeForSimultaneousRushProcesses: true}]}",
    );
    fixture.write("p/a/config/rush-project.json", "{novel: 1}");
    let LoadedFixture {
        repository,
        commands,
        projects,
        ..
    } = fixture.load().unwrap();
    let refusal = |line: &str| match commands.parse(&repository, &words(line), &Environment::default()) {
        Ok(ParsedCommand::Build(build)) => {
            OperationGraph::new(&repository, &projects, &build, &fixture.root, &HashMap::new()).unwrap_err()
        }
        other => other.unwrap_err(),
    };

    for (line, takes_lock) in [
        ("install", true),
        ("list", false),
        ("build --log-cobuild-plan", true),
        ("lint --log-cobuild-plan", false),
        ("build", true),
        ("lint", false),
    ] {
        let Refusal::HandOver(hand_over) = refusal(line) else {
            panic!("{line} is not handed over");
        };
        assert_eq!(hand_over.takes_lock, takes_lock, "{line}");
    }
}
