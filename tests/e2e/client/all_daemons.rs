//! Tests `daemon list` and `daemon stop --all`.

use serde_json::Value;

use crate::support::{Launch, Workspace, is_alive};

#[test]
fn all_daemons_are_listed_and_stopped_from_anywhere() {
    let [one, two] = [(); 2].map(|()| Workspace::new("lib"));
    let anywhere = |arguments| one.client(arguments).current_dir("/").run().success();
    anywhere("daemon list").stdout_has("No daemon is running.");

    let mut gate = two.gate("lib");
    one.run("daemon start").success();
    let build = two
        .client("build")
        .env("RUSHD_RUNTIME_DIR", one.base().join("run"))
        .start();
    gate.wait_for_arrival();
    anywhere("daemon list")
        .stdout_has(&format!("{} | idle", one.root().display()))
        .stdout_has(&format!("| pid {} |", one.daemon_pid()))
        .stdout_has(&format!("{} | executing", two.root().display()));
    let listed = anywhere("daemon list --json").stdout;
    let statuses: Vec<Value> = listed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(statuses.len(), 2);

    let daemon = one.daemon_pid();
    let stopped = anywhere("daemon stop --all");
    stopped.stdout_has(&format!(
        "{}: The daemon has stopped, and cancelled 1 request.",
        two.root().display()
    ));
    build.finish().exits(1);
    assert!(!is_alive(daemon));
    assert_eq!(anywhere("daemon list --json").stdout, "");
}
