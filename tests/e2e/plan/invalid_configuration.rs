//! Tests configuration that is broken or unusual, and names that are mistyped.

use serde_json::json;

use crate::support::Workspace;

#[test]
fn a_broken_file_is_located_and_works_once_mended() {
    let workspace = Workspace::builder("a")
        .phased()
        .cache(true)
        .file("common/config/rush/experiments.json", "{}");
    let workspace = workspace.create();
    workspace.run("build").success();
    let daemon = workspace.daemon_pid();
    for path in [
        "rush.json",
        "a/package.json",
        "a/config/rush-project.json",
        "common/config/rush/command-line.json",
        "common/config/rush/build-cache.json",
        "common/config/rush/experiments.json",
    ] {
        let original = workspace.read(path);
        for (broken, position) in [("{\n  \"a\": ]\n}", ":2:8: "), ("{\n  \"half", ":2:")] {
            workspace.write(path, broken);
            workspace.run("build").exits(1).stderr_has(&format!("{path}{position}"));
            assert_eq!(workspace.read(path), broken);
        }
        workspace.write(path, original);
        workspace.run("build").success();
    }
    assert_eq!(workspace.daemon_pid(), daemon);
    assert_eq!(workspace.take_ran(), ["a:build"]);
}

#[test]
fn a_daemon_starts_in_a_broken_repository() {
    let workspace = Workspace::new("a");
    let original = workspace.read("rush.json");
    workspace.write("rush.json", "");
    workspace.run("build").exits(1).stderr_has("rush.json");
    workspace.write("rush.json", original);
    workspace.run("build").success();
}

#[test]
fn files_are_read_as_people_save_them() {
    let workspace = Workspace::new("a b");
    let text = "\u{feff}// The projects\r\n{ \"rushVersion\": \"5.179.0\", \"pnpmVersion\": \"9.15.9\",\r\n\
                \"projects\": [{ \"packageName\": \"a\", \"projectFolder\": \"a\" }],\r\n\
                /* The last wins. */ \"projects\": [{ \"packageName\": \"b\", \"projectFolder\": \"b\", },],\r\n}\r\n";
    workspace.write("rush.json", text);
    workspace.run("build").success();
    assert_eq!(workspace.take_ran(), ["b"]);
}

#[test]
fn a_cycle_is_printed_as_a_path() {
    let workspace = Workspace::new("a -> b -> c -> a");
    workspace.run("build").exits(1).stderr_has("a -> b -> c -> a");
    workspace.edit_json("c/package.json", |package| package["dependencies"] = json!({}));
    workspace.run("build").success();
    assert_eq!(workspace.take_ran(), ["c", "b", "a"]);
}

#[test]
fn a_mistyped_name_gets_a_suggestion() {
    let workspace = Workspace::new("website library");
    for (arguments, exit_code, text) in [
        ("build --to websit", 1, "\"website\""),
        ("biuld", 2, "\"build\""),
        ("build --bogus", 2, "--bogus"),
        ("-C nowhere build", 1, "nowhere"),
        ("-C .. build", 1, "Unable to find rush.json"),
    ] {
        workspace.run(arguments).exits(exit_code).stderr_has(text);
    }
    assert!(workspace.take_ran().is_empty());
}
