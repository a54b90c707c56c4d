//! Tests shell completion: the candidates, and what real shells make of them.

use serde_json::json;

use crate::support::{CLIENT, Launch, Terminal, Workspace};

const ODD_SCRIPT: &str = r"odd $(touch ran) 'a' \b:c!";

fn workspace() -> Workspace {
    let commands = json!({
        "commands": [{ "commandKind": "global", "name": "doctor", "summary": "Our\nown.", "shellCommand": "echo ours" }],
        "parameters": [{
            "parameterKind": "choice", "longName": "--locale", "shortName": "-l", "description": "The locale.",
            "alternatives": [{ "name": "en-us", "description": "English." }, { "name": "fr-fr", "description": "French." }],
            "associatedCommands": ["build"],
        }],
    });
    Workspace::builder("@scope/app -> lib")
        .command_line(commands)
        .project_entry("lib", "tags", json!(["frontend"]))
        .script("lib", "test:unit", "true")
        .script("lib", "two\nlines", "true")
        .script("lib", ODD_SCRIPT, "true")
        .create()
}

#[test]
fn candidates_come_from_the_repository_and_start_no_daemon() {
    let workspace = workspace();
    for (line, expected) in [
        ("rushd-client --tr", "--trace"),
        ("rushd-client --trace ", ""),
        ("A=b rushd-client --json d", "daemon deploy doctor"),
        ("rushd-client daemon sta", "start status"),
        ("rushd-client daemon completion ", "bash fish zsh"),
        ("rushd-client build --loc", "--locale"),
        ("rushd-client build --no-", "--no-daemon --no-fail-early --no-wait"),
        ("rushd-client build -l ", "en-us fr-fr"),
        ("rushd-client build --locale=f", "--locale=fr-fr"),
        ("rushd-client build --to ", "@scope/app app lib tag:frontend"),
        ("rushd-client -C lib rushx t", "test:unit"),
        ("rushd-client -C lib rushx test:unit ", ""),
        ("rushd-client -C ~/../repo/lib rushx t", "test:unit"),
        ("rushd-client -C ~ -C ../repo/lib rushx t", "test:unit"),
        ("rushd-client -C '~'/../repo/lib rushx t", ""),
        ("rushd-client -C \\~/../repo/lib rushx t", ""),
        ("rushd-client -C / ", "daemon rushx"),
        ("", "add"),
    ] {
        let output = workspace.client("daemon complete --").arg(line).run().success();
        let words: Vec<_> = output
            .stdout
            .lines()
            .map(|row| row.split_once('\t').unwrap().0)
            .collect();
        assert_eq!(
            if line.is_empty() {
                words[0].to_owned()
            } else {
                words.join(" ")
            },
            expected,
            "{line}"
        );
    }
    assert_eq!(workspace.status()["state"], "notRunning");
    workspace.run("doctor").success().stdout_has("ours");
    workspace
        .run("daemon completion csh")
        .exits(1)
        .stderr_has("bash, fish and zsh");
}

/// Types each line, with its tab, into the shell, and compares the last argument that the program then gets.
fn check_shell(shell: &str, arguments: &[&str], setup: &str) {
    let workspace = workspace();
    let stand_in =
        format!(r#"[ "$1" != daemon ] || exec '{CLIENT}' "$@"; for last; do :; done; printf 'got <%s>\n' "$last""#);
    workspace.install_program("rushd-client", &stand_in);
    workspace.install_program("rushx-client", &stand_in);
    let mut terminal = Terminal::start(
        workspace
            .command(shell)
            .args(arguments)
            .current_dir(workspace.path("lib")),
    );
    terminal.press(&format!("{setup}; rushd-client ready\r"));
    terminal.wait_for("got <ready>");
    for (typed, expected) in [
        ("rushd-client --expl\t", "--explain"),
        ("rushd-client --res\t", "--reset-state"),
        ("rushd-client reb\t", "rebuild"),
        ("rushd-client build --loca\t", "--locale"),
        ("rushd-client build --locale f\t", "fr-fr"),
        ("rushd-client build --locale=e\t", "--locale=en-us"),
        ("rushd-client build --to @sc\t", "@scope/app"),
        ("rushd-client build --to tag:f\t", "tag:frontend"),
        ("rushd-client --trace pack\t", "package.json"),
        ("rushd-client rushx test:\t", "test:unit"),
        ("rushd-client -C ~/../repo/lib rushx test:\t", "test:unit"),
        ("rushx-client od\t", ODD_SCRIPT),
        ("rushx-client odd\\ \t", ODD_SCRIPT),
        ("rushx-client \"od\t", ODD_SCRIPT),
        ("rushx-client 'test:\t", "test:unit"),
    ] {
        terminal.press(&format!("{typed}\r"));
        terminal.wait_for("got <");
        assert_eq!(terminal.wait_for(">"), format!("{expected}>"), "{typed}");
    }
    assert!(!workspace.exists("lib/ran"));
}

#[test]
#[ignore = "needs bash"]
fn bash_completes() {
    check_shell("bash", &["--norc"], "source <(rushd-client daemon completion bash)");
}

#[test]
#[ignore = "needs zsh"]
fn zsh_completes() {
    check_shell(
        "zsh",
        &["-f"],
        "autoload -U compinit && compinit -u; source <(rushd-client daemon completion zsh)",
    );
}

#[test]
#[ignore = "needs fish"]
fn fish_completes() {
    check_shell("fish", &["--no-config"], "rushd-client daemon completion fish | source");
}
