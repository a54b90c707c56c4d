//! Tests that outputs are reused only while they are as a successful run left them.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Launch, Workspace};

fn entry_count(workspace: &Workspace) -> usize {
    fs::read_dir(workspace.path("common/temp/build-cache")).map_or(0, Iterator::count)
}

#[test]
fn damaged_outputs_are_restored_or_rebuilt() {
    let damages: [fn(&Workspace); 5] = [
        |workspace| workspace.remove("a/dist"),
        |workspace| workspace.remove("a/dist/out"),
        |workspace| workspace.write("a/dist/out", "edited"),
        |workspace| fs::rename(workspace.path("a/dist"), workspace.path("a/dist-moved")).unwrap(),
        |workspace| {
            workspace.run("daemon stop").success();
            workspace.write("a/dist/out", "z\n");
        },
    ];
    for has_cache in [false, true] {
        let workspace = Workspace::builder("a").cache(has_cache).create();
        workspace.check_build(&["a"]);
        for damage in damages {
            damage(&workspace);
            workspace.check_build(if has_cache { &[] } else { &["a"] });
            assert_eq!(workspace.read("a/dist/out"), "a\n");
        }
    }
}

#[test]
fn intact_outputs_are_left_untouched_after_a_restart() {
    for has_cache in [false, true] {
        let workspace = Workspace::builder("app -> lib").cache(has_cache).create();
        workspace.check_build(&["app", "lib"]);
        let stamp = || {
            workspace
                .path("lib/dist/out")
                .metadata()
                .map(|file| (file.ino(), file.ctime_nsec()))
                .unwrap()
        };
        let before = stamp();
        workspace.run("daemon stop").success();
        workspace.check_build(&[]).stdout_has("nothing to do");
        assert_eq!(stamp(), before);
    }
}

#[test]
fn what_was_built_on_outputs_damaged_in_mid_build_is_not_kept() {
    for has_cache in [false, true] {
        let workspace = Workspace::builder("app -> middle -> lib").cache(has_cache).create();
        workspace.set_behaviour("middle", "echo damaged >../lib/dist/out");
        workspace
            .check_build(&["app", "lib", "middle"])
            .stderr_has("the outputs of lib changed during the build");
        workspace.set_behaviour("middle", "");
        workspace.run("build --only lib").success();
        workspace.take_ran();
        workspace.check_build(&["app", "middle"]);
        workspace.check_build(&[]);
    }
}

#[test]
fn lost_events_alone_cost_no_record() {
    let workspace = Workspace::builder("app -> lib").declare_outputs().create();
    let mut app = workspace.gate("app");
    let build = workspace.start("build");
    app.wait_for_arrival();
    let daemon = workspace.daemon_pid();
    nix::sys::signal::kill(daemon, Signal::SIGSTOP).unwrap();
    workspace.overflow_event_queue();
    nix::sys::signal::kill(daemon, Signal::SIGCONT).unwrap();
    app.release();
    build.finish().success().lacks("changed during the build");
    workspace.take_ran();
    workspace.check_build(&[]);
}

#[test]
fn a_phase_that_writes_among_earlier_outputs_is_still_cached() {
    // The earlier phase has an entry only if it was archived before that write.
    for (is_archived_first, runs_again) in [(true, &[][..]), (false, &["a:build"])] {
        let workspace = Workspace::builder("a").phased().cache(true).create();
        workspace.set_behaviour("a:test", "echo report >dist-build/coverage; gate written");
        workspace.install_program("tar", r#"gate tar && PATH=${PATH#*:} exec tar "$@""#);
        if is_archived_first {
            workspace.run("build").success();
        }
        let tar = workspace.gate("tar");
        let mut written = workspace.gate("written");
        let test = workspace.start("test");
        written.wait_for_arrival();
        tar.release();
        written.release();
        test.finish().success();
        assert_eq!(workspace.take_ran(), ["a:build", "a:test"]);
        workspace.check_ran(&mut workspace.client("test"), runs_again);
        workspace.check_ran(&mut workspace.client("test"), &[]);
    }
}

#[test]
fn an_interrupted_run_leaves_nothing_to_reuse() {
    for (has_cache, is_cancelled) in [(false, false), (false, true), (true, false), (true, true)] {
        let workspace = Workspace::builder("a").cache(has_cache).create();
        workspace.check_build(&["a"]);
        workspace.edit("a");
        workspace.set_behaviour("a", "echo partial >dist/out; gate partial; exit 1");
        let mut partial = workspace.gate("partial");
        let build = workspace.start("build");
        partial.wait_for_arrival();
        if is_cancelled {
            build.signal(Signal::SIGINT)
        } else {
            partial.release_one()
        }
        assert_ne!(build.finish().code(), 0);
        assert_eq!(entry_count(&workspace), usize::from(has_cache));

        workspace.set_behaviour("a", "");
        workspace.git("checkout .");
        workspace.run("build").success();
        assert_eq!(workspace.read("a/dist/out"), "a\n");
    }
}

#[test]
fn warnings_are_reused_only_where_rush_reuses_them() {
    // Whether warnings are allowed, whether the experiment is on, the exit code and the number of runs.
    let cases = [
        (false, false, 1, 2),
        (false, true, 1, 2),
        (true, false, 0, 2),
        (true, true, 0, 1),
    ];
    for (has_cache, strategy) in [(false, "Skip"), (true, "Cache")] {
        for (is_allowed, has_experiment, code, run_count) in cases {
            let experiments = json!({ format!("build{strategy}WithAllowWarningsInSuccessfulBuild"): has_experiment });
            let builder = Workspace::builder("a").cache(has_cache);
            let workspace = builder
                .json("common/config/rush/experiments.json", experiments)
                .create();
            workspace.set_behaviour("a", "echo careful >&2");
            for _ in 0..2 {
                let allowed = if is_allowed { "1" } else { "0" };
                workspace
                    .client("build")
                    .env("RUSH_ALLOW_WARNINGS_IN_SUCCESSFUL_BUILD", allowed)
                    .run()
                    .exits(code);
            }
            assert_eq!(workspace.take_ran().len(), run_count);
            assert_eq!(entry_count(&workspace), usize::from(has_cache && run_count == 1));
        }
    }
}
