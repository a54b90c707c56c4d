//! Tests which folders are watched, and that builds stay correct where inotify cannot watch.

use std::fs;
use std::os::unix::fs::symlink;

use nix::sys::signal::Signal;

use crate::support::{CLIENT, Launch, Process, Workspace};

/// The number of watches of each inotify instance.
fn watch_counts(workspace: &Workspace) -> Vec<usize> {
    let process = format!("/proc/{}", workspace.daemon_pid());
    let descriptors = fs::read_dir(format!("{process}/fd")).unwrap().flatten();
    let instances = descriptors.filter(|entry| entry.path().read_link().is_ok_and(|to| *to == *"anon_inode:inotify"));
    let details =
        instances.map(|entry| fs::read_to_string(format!("{process}/fdinfo/{}", entry.file_name().display())));
    details
        .map(|text| text.unwrap().matches("inotify wd:").count())
        .collect()
}

#[test]
fn installed_and_ignored_folders_cost_no_watch() {
    let counts = [1, 200].map(|folder_count| {
        let workspace = Workspace::builder("a").declare_outputs().create();
        for number in 0..folder_count {
            for parent in ["a/node_modules", "a/dist-ignored", "common/temp/node_modules"] {
                workspace.write(format!("{parent}/{number}/index.js"), "");
            }
        }
        workspace.check_build(&["a"]);
        workspace.check_build(&[]);
        watch_counts(&workspace)
    });
    assert_eq!(counts[0].len(), 1);
    assert_eq!(counts[0], counts[1]);
}

#[test]
fn outputs_that_no_watch_reaches_are_checked_on_every_request() {
    let workspace = Workspace::builder("app -> lib")
        .declare_outputs()
        .file("lib/.gitignore", "dist\n")
        .create();
    let outside = workspace.base().join("outside");
    fs::create_dir(&outside).unwrap();
    symlink(&outside, workspace.path("lib/dist")).unwrap();
    workspace.check_build(&["app", "lib"]);
    workspace.check_build(&[]);
    workspace.write(outside.join("out"), "damaged");
    workspace.check_build(&["app", "lib"]);
}

const LIMITS: [(&str, usize); 3] = [("watches", 0), ("watches", 6), ("instances", 0)];

/// Runs a script, whose `$0` is the client, in a namespace of its own that has this limit of inotify.
fn start_limited(workspace: &Workspace, limit: &str, value: usize, script: &str) -> Process {
    let script = format!("echo {value} >/proc/sys/user/max_inotify_{limit} || exit; {script}");
    workspace
        .command("unshare")
        .args(["-Ur", "sh", "-c", &script, CLIENT])
        .start_with_input()
}

#[test]
#[ignore = "needs user namespaces"]
fn a_watch_polls_at_the_limits_of_inotify() {
    for (limit, value) in LIMITS {
        let workspace = Workspace::new("app -> lib");
        let mut watch = start_limited(&workspace, limit, value, r#"exec "$0" --no-daemon build --watch"#);
        watch.wait_for_stderr(&format!("max_user_{limit}"));
        let mut check = |expected: &[&str]| {
            watch.wait_for_stderr("waiting for changes");
            assert_eq!(workspace.take_ran(), expected, "{value} {limit}");
        };
        check(&["lib", "app"]);
        workspace.write("app/src/new/file.txt", "");
        check(&["app"]);
        workspace.edit("lib");
        check(&["lib", "app"]);
        watch.signal(Signal::SIGINT);
        watch.finish().exits(130);
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn builds_stay_correct_at_the_limits_of_inotify() {
    for (limit, value) in LIMITS {
        let workspace = Workspace::builder("app -> lib").declare_outputs().create();
        let script = r#"while read -r command; do "$0" $command </dev/null; echo "exited $?"; done"#;
        let mut shell = start_limited(&workspace, limit, value, script);
        let mut check = |command: &str, expected: &[&str]| {
            shell.write(format!("{command}\n"));
            assert_eq!(shell.wait_for_stdout("exited "), "exited 0");
            assert_eq!(workspace.take_ran(), expected, "{value} {limit}");
        };
        check("build", &["lib", "app"]);
        check("build", &[]);
        workspace.write("app/src/new/file.txt", "");
        check("build", &["app"]);
        workspace.remove("lib/dist/out");
        check("build", &["lib", "app"]);
        workspace.edit_json("app/package.json", |package| {
            package["scripts"]["build"] = "step other".into()
        });
        check("build", &["other"]);
        check("daemon stop", &[]);
        let output = shell.finish();
        assert_eq!(
            output.stderr.matches(&format!("max_user_{limit}")).count(),
            1,
            "{output}"
        );
    }
}
