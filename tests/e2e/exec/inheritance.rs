//! Tests that a script inherits from its own client, and that the daemon keeps nothing of its first client.

use std::fs;
use std::process::Command;

use crate::support::inspection::{descriptors, status_field};
use crate::support::{CLIENT, Launch, Terminal, Workspace};

/// The client, started by a shell after `prefix`.
fn after(workspace: &Workspace, prefix: &str, arguments: &str) -> Command {
    let mut command = workspace.command("sh");
    command.args(["-c", &format!("{prefix} \"$0\" {arguments}"), CLIENT]);
    command
}

#[test]
fn the_daemon_keeps_nothing_of_the_client_that_started_it() {
    let workspace = Workspace::new("lib");
    // This ends only once nobody holds the pipes any more.
    let output = after(
        &workspace,
        "trap '' USR1 QUIT; cd lib; echo $(",
        "build 2>&1 7>&1 8<package.json)",
    )
    .run();
    output.success().stdout_has("SUCCESS");
    let daemon = workspace.daemon_pid();
    assert!(
        !descriptors(daemon)
            .iter()
            .any(|target| target.starts_with("pipe:") || target.ends_with("package.json"))
    );
    assert_eq!(
        fs::read_link(format!("/proc/{daemon}/cwd")).unwrap().to_str(),
        Some("/")
    );
    assert_eq!(
        status_field(daemon, "NSsid").split('\t').next(),
        Some(daemon.to_string().as_str())
    );
    let standard_signals = |name| u64::from_str_radix(&status_field(daemon, name), 16).unwrap() & 0x7fff_ffff;
    assert_eq!(
        ["SigBlk", "SigIgn"].map(standard_signals),
        [0, 1 << (nix::libc::SIGPIPE - 1)]
    );
}

#[test]
fn the_daemon_and_the_work_of_others_outlive_the_first_clients_terminal() {
    for hangs_up in [false, true] {
        let workspace = Workspace::builder("lib").script("lib", "serve", "gate serve").create();
        let mut build_gate = workspace.gate("lib");
        let mut script_gate = workspace.gate("serve");
        let mut terminal = Terminal::start(&workspace.client("build"));
        build_gate.wait_for_arrival();
        let daemon = workspace.daemon_pid();
        let other = workspace.start("-C lib rushx serve");
        script_gate.wait_for_arrival();
        if hangs_up {
            terminal.hang_up().finish();
        } else {
            terminal.press("\x03");
            terminal.finish().exits(130);
        }
        script_gate.release();
        other.finish().success();
        assert_eq!(workspace.daemon_pid(), daemon);
    }
}

#[test]
fn scripts_and_tools_are_found_on_each_clients_path() {
    let workspace = Workspace::builder("lib").scripts("build", "tool").create();
    workspace.install_program("tool", "step first");
    workspace.run("build").success();
    let daemon = workspace.daemon_pid();

    let git = workspace.command("sh").args(["-c", "command -v git"]).run().stdout;
    fs::create_dir(workspace.base().join("bin/other")).unwrap();
    workspace.install_program("other/tool", "step second");
    workspace.install_program("other/git", &format!(": >\"$0.ran\"; exec {} \"$@\"", git.trim()));
    workspace.write("lib/src/new.txt", "");
    for arguments in ["build", "-C lib rushx build"] {
        after(
            &workspace,
            &format!("PATH={}/bin/other:$PATH", workspace.base().display()),
            arguments,
        )
        .run()
        .success();
    }
    assert_eq!(workspace.take_ran(), ["first", "second", "second"]);
    assert!(workspace.exists("../bin/other/git.ran"));
    assert_eq!(workspace.daemon_pid(), daemon);
}

#[test]
fn variables_of_a_terminal_or_a_command_make_nothing_happen_again() {
    let workspace = Workspace::new("app -> lib");
    let git = workspace.command("sh").args(["-c", "command -v git"]).run().stdout;
    workspace.install_program("git", &format!("step git; exec {} \"$@\"", git.trim()));
    workspace.run("build").success();
    workspace.run("build").success();
    let daemon = workspace.daemon_pid();
    workspace.take_ran();
    for name in ["TERM", "SHLVL", "OLDPWD", "SSH_TTY", "TMUX_PANE", "_", "TRACE_ID"] {
        workspace
            .client("build")
            .env(name, "7")
            .run()
            .success()
            .stdout_has("nothing to do");
    }
    assert_eq!(workspace.take_ran(), [""; 0]);
    assert_eq!(workspace.daemon_pid(), daemon);
}

#[test]
fn a_script_gets_its_clients_umask_limits_and_confinement() {
    let show =
        "umask; nice; cat /proc/self/limits | grep -v open; ulimit -Hn; grep -e NoNewPrivs -e Cpus_ /proc/self/status";
    let workspace = Workspace::builder("lib").script("lib", "show", show).create();
    workspace.run("daemon start").success();
    let daemon = workspace.daemon_pid();
    let cpus = status_field(daemon, "Cpus_allowed_list");
    let pinned = cpus
        .split_once([',', '-'])
        .map(|(first, _)| format!("taskset -c {first}"));
    let cases = [
        ("umask 077;", None),
        ("ulimit -Sn 100;", None),
        ("nice -n 1", None),
        ("ulimit -n 200;", None),
        ("ulimit -Sv 4000000;", None),
        ("ulimit -St 1000;", None),
        ("ulimit -Ss 4000;", None),
        ("ulimit -Sc $(ulimit -Hc);", None),
        (
            "setpriv --no-new-privs",
            if status_field(daemon, "NoNewPrivs") == "0" {
                Some("confinement")
            } else {
                None
            },
        ),
    ];
    for (prefix, difference) in cases
        .into_iter()
        .chain(pinned.as_deref().map(|prefix| (prefix, Some("CPU affinity"))))
    {
        let direct = workspace
            .command("sh")
            .args(["-c", &format!("{prefix} sh -c '{show}'")])
            .run()
            .success();
        let output = after(&workspace, prefix, "-C lib rushx -q show").run().success();
        let notice =
            |name| format!("rushd: running without the daemon: this process has another {name} than the daemon\n");
        assert_eq!(
            (output.stdout, output.stderr),
            (direct.stdout, difference.map(notice).unwrap_or_default())
        );
    }
    assert_eq!(workspace.daemon_pid(), daemon);
}

#[test]
fn a_daemon_that_a_restricted_client_started_is_replaced_once() {
    let workspace = Workspace::new("lib");
    after(&workspace, "nice -n 1", "build").run().success();
    let restricted = workspace.daemon_pid();
    workspace.run("build").success().lacks("without the daemon");
    let free = workspace.daemon_pid();
    let output = after(&workspace, "nice -n 1", "build").run();
    output.success().lacks("without the daemon");
    assert!(restricted != free && workspace.daemon_pid() == free);
}

#[test]
fn a_client_with_other_soft_limits_takes_the_daemon_from_nobody() {
    let workspace = Workspace::builder("lib")
        .scripts("build", "ulimit -Sc; ulimit -Ss; nice")
        .create();
    let raised = "ulimit -Sc $(ulimit -Hc); ulimit -Ss $(ulimit -Hs);";
    let lowered = "ulimit -Sc 0; ulimit -Ss 4000; nice -n 1";
    after(&workspace, raised, "--dry-run build").run().success();
    let daemon = workspace.daemon_pid();

    for prefix in ["", raised, lowered, ""] {
        let mut direct = workspace.command("sh");
        direct.args(["-c", &format!("{prefix} sh -c 'ulimit -Sc; ulimit -Ss; nice'")]);
        let output = after(&workspace, prefix, "rebuild --verbose").run().success();
        output.lacks("without the daemon").stdout_has(&direct.run().stdout);
    }
    assert_eq!(workspace.daemon_pid(), daemon);
}

#[test]
#[ignore = "needs root"]
fn a_daemon_with_other_groups_gives_way_at_the_second_command_in_a_row() {
    let workspace = Workspace::new("lib");
    let in_group = || after(&workspace, "setpriv --groups 54321", "build").run().success();
    in_group();
    let first = workspace.daemon_pid();
    workspace.run("build").success().stderr_has("without the daemon");
    in_group().lacks("without the daemon");
    workspace.run("build").success().stderr_has("without the daemon");
    workspace.run("build").success().lacks("without the daemon");
    assert_ne!(workspace.daemon_pid(), first);
}
