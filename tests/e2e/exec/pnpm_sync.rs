//! Tests that the injected copy of a project is current before its consumers start, and what that costs.

use nix::sys::signal::Signal;

use crate::support::injection::{COPY, SYNC_FILE, injecting, installed};
use crate::support::is_alive;

#[test]
fn rush_is_left_to_install_itself() {
    let workspace = injecting().create();
    workspace.write(SYNC_FILE, "{}");
    let output = workspace.check_ran(&mut workspace.client("build"), &["native-rush"]);
    output.stderr_has("pnpm-sync needs Rush");
    workspace.run("build --only app").lacks("pnpm-sync");
}

#[test]
#[ignore = "needs native Rush"]
fn a_build_with_nothing_to_do_starts_no_node() {
    for has_cache in [false, true] {
        let workspace = installed(injecting().cache(has_cache));
        workspace.record_node_starts();
        workspace.check_build(&["app", "lib", "node"]);
        assert_eq!(workspace.read("app/dist/out"), "lib\none\n");
        workspace.check_build(&[]);
        workspace.run("daemon stop").success();
        workspace.check_build(&[]);
    }
}

#[test]
#[ignore = "needs native Rush"]
fn a_skip_follows_the_copies_and_their_list_as_a_cold_run_does() {
    let workspace = installed(injecting());
    workspace.check_build(&["app", "lib"]);
    let list = workspace.read(SYNC_FILE);
    for (index, line) in ["build", "--no-daemon build"].into_iter().enumerate() {
        let check = |copy: &str| {
            workspace.run(line).success();
            assert!(!workspace.take_ran().contains(&"lib".to_owned()));
            assert_eq!(workspace.read(format!("{copy}/dist/out")), "lib\n");
        };
        let other_copy = format!("{COPY}-{index}");
        workspace.overwrite(SYNC_FILE, &list.replace(COPY, &other_copy));
        check(&other_copy);
        workspace.save(&format!("{other_copy}/dist/out"), "from an install");
        check(&other_copy);
        workspace.remove(COPY);
        workspace.save(SYNC_FILE, &list);
        check(COPY);
    }
}

#[test]
#[ignore = "needs native Rush"]
fn phases_share_one_process_and_leave_each_other_up_to_date() {
    let workspace = installed(injecting().phased().cache(true));
    workspace.record_node_starts();
    let all = ["lib:build", "lib:test", "node"];
    workspace.check_ran(&mut workspace.client("test --to lib"), &all);
    assert!(workspace.exists(format!("{COPY}/dist-test/out")));
    workspace.run("daemon stop").success();
    let output = workspace.check_ran(&mut workspace.client("test --to lib"), &[]);
    output.lacks("FROM CACHE");
}

#[test]
#[ignore = "needs native Rush"]
fn a_sync_that_fails_blocks_the_consumers() {
    let workspace = installed(injecting().script("lib", "hello", "true"));
    workspace.check_build(&["app", "lib"]);
    let intact = workspace.read(SYNC_FILE);
    workspace.edit_json(SYNC_FILE, |file| file["version"] = "0.0.0".into());

    for (command, ran) in [("build", [].as_slice()), ("rebuild", &["lib"])] {
        let output = workspace.run(command).exits(1).stdout_has("BLOCKED");
        output.stdout_has("pnpm-sync failed").stdout_has("rush install");
        assert_eq!(workspace.take_ran(), ran);
    }
    let output = workspace.run("-C lib rushx hello").exits(1);
    output.stderr_has("pnpm-sync failed");

    workspace.write(SYNC_FILE, intact);
    workspace.run("build").success();
    assert_eq!(workspace.take_ran()[0], "lib");
}

#[test]
#[ignore = "needs native Rush"]
fn a_sync_that_is_cancelled_is_done_by_the_next_build() {
    let workspace = installed(injecting());
    workspace.record_node_starts();
    // The first follows a run, and the second a skip.
    for _ in 0..2 {
        let mut gate = workspace.gate("node");
        let build = workspace.start("build");
        let node = gate.wait_for_arrival();
        build.signal(Signal::SIGINT);
        build.finish().exits(130);
        assert!(!workspace.take_ran().contains(&"app".to_owned()));
        gate.release();

        workspace.run("build").success();
        workspace.take_ran();
        assert!(!is_alive(node));
        assert_eq!(workspace.read(format!("{COPY}/dist/out")), "lib\n");
        workspace.remove(COPY);
    }
}
