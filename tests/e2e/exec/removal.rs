//! Tests that a run removes and overwrites nothing that git tracks or would add.

use serde_json::{Value, json};

use crate::support::Workspace;

const SKIP_FILE: &str = "a/.rush/temp/package-deps_build.json";

fn outputs(folder: &str) -> Value {
    json!({ "operationSettings": [{ "operationName": "build", "outputFolderNames": [folder] }] })
}

fn add_to_git(workspace: &Workspace, path: &str) {
    workspace.write(path, "added");
    workspace.git(&format!("add --force {path}"));
    workspace.write(path, "edited");
}

/// Ignored globs hide everything that Rush writes, so that adding it to git changes no input.
fn with_hidden_files(graph: &str, cache: bool) -> Workspace {
    let mut settings = outputs("dist");
    settings["incrementalBuildIgnoredGlobs"] = json!(["*.md", "*.log", "*.jsonl", "package-deps*", "operation/"]);
    let builder = Workspace::builder(graph).cache(cache);
    builder.rush_project("a", settings).create()
}

#[test]
fn a_warm_daemon_refuses_a_hidden_file_among_the_outputs_as_a_cold_one_does() {
    for cache in [true, false] {
        let workspace = with_hidden_files("a", cache);
        workspace.check_build(&["a"]);
        add_to_git(&workspace, "a/dist/NOTES.md");
        for arguments in ["build", "--no-daemon build"] {
            let output = workspace.run(arguments).exits(1);
            output.stderr_has("contains tracked input file \"a/dist/NOTES.md\"");
            assert_eq!(workspace.read("a/dist/NOTES.md"), "edited");
        }
    }
}

#[test]
fn a_file_that_is_added_while_an_entry_is_unpacked_stays() {
    let workspace = with_hidden_files("a", true);
    workspace.install_program("tar", r#"gate tar && PATH=${PATH#*:} exec tar "$@""#);
    workspace.check_build(&["a"]);
    workspace.remove("a/dist/out");

    let mut tar = workspace.gate("tar");
    let build = workspace.start("build");
    tar.wait_for_arrival();
    add_to_git(&workspace, "a/dist/NOTES.md");
    tar.release();
    let output = build.finish().success();
    assert_eq!(workspace.read("a/dist/NOTES.md"), "edited");
    assert_eq!(workspace.read("a/dist/out"), "a\n");
    output.stderr_has("a/dist/NOTES.md");
}

#[test]
fn files_that_are_added_after_the_build_was_planned_stay() {
    let workspace = with_hidden_files("a -> lib", false);
    let mut lib = workspace.gate("lib");
    let build = workspace.start("build");
    lib.wait_for_arrival();
    let paths = ["a/package-deps.json", "a/rush-logs/a.build.log", SKIP_FILE];
    for path in paths {
        add_to_git(&workspace, path);
    }
    lib.release();
    build.finish().success();
    assert_eq!(paths.map(|path| workspace.read(path)), ["edited"; 3]);
}

#[test]
fn the_legacy_skip_file_is_removed_only_if_git_ignores_it() {
    for cache in [true, false] {
        let workspace = Workspace::builder("tracked untracked ignored")
            .cache(cache)
            .file("tracked/package-deps.json", "committed")
            .file("ignored/.gitignore", "package-deps.json")
            .create();
        for project in ["tracked", "untracked", "ignored"] {
            workspace.write(format!("{project}/package-deps.json"), "edited");
        }
        workspace.run("build").success();
        assert_eq!(workspace.read("tracked/package-deps.json"), "edited");
        assert_eq!(workspace.read("untracked/package-deps.json"), "edited");
        assert!(!workspace.exists("ignored/package-deps.json"));
        workspace.take_ran();
        workspace.check_build(&[]);
    }
}

#[test]
fn a_project_inside_the_output_folder_of_another_keeps_its_edits() {
    let workspace = Workspace::builder("a inner")
        .cache(true)
        .rush_json("projectFolderMaxDepth", 3.into())
        .rush_project("a", outputs("parts"))
        .project_entry("inner", "projectFolder", "a/parts/inner".into())
        .create();
    workspace.check_ran(&mut workspace.client("build --only a"), &["a"]);
    workspace.write("a/parts/inner/src/main.txt", "edited");
    workspace.write("a/parts/inner/src/new.txt", "new");
    let output = workspace.run("build --only a").success();
    assert_eq!(workspace.read("a/parts/inner/src/main.txt"), "edited");
    assert_eq!(workspace.read("a/parts/inner/src/new.txt"), "new");
    output.stderr_has("a/parts/inner/");
    // Native Rush would restore such an entry over the inner project.
    assert!(!workspace.exists("common/temp/build-cache"));
}

#[test]
fn a_restore_does_not_follow_a_link_to_files_that_git_tracks() {
    for target in ["../notes", "../../other/notes"] {
        let builder = Workspace::builder("a").cache(true).file("a/.gitignore", "dist");
        let workspace = builder.file("notes/plan", "mine").create();
        workspace.write("../other/notes/plan", "mine");
        workspace.git("-C ../other init --quiet --template=");
        workspace.git("-C ../other add .");
        workspace.check_build(&["a"]);
        workspace.remove("a/dist");
        workspace.link("a/dist", target);
        workspace.check_build(&["a"]).stderr_has("notes");
        assert_eq!(workspace.read("a/dist/plan"), "mine");
    }
}

#[test]
fn tracked_logs_and_metadata_stay_through_a_restore_and_a_run() {
    for path in [
        "a/rush-logs/a.build.log",
        "a/rush-logs/a.build.error.log",
        "a/rush-logs/a.build.cache.log",
        "a/.rush/temp/chunked-rush-logs/a.build.chunks.jsonl",
        "a/.rush/temp/operation/build/NOTES.md",
        "a/.rush/temp/rushd-restore_build/NOTES.md",
        SKIP_FILE,
    ] {
        let workspace = with_hidden_files("a", true);
        workspace.check_build(&["a"]);
        add_to_git(&workspace, path);
        workspace.remove("a/dist");
        for arguments in ["build", "rebuild"] {
            let output = workspace.run(arguments).success();
            assert_eq!(workspace.read(path), "edited", "{path} after {arguments}");
            assert_eq!(workspace.read("a/dist/out"), "a\n");
            output.stderr_has(path);
        }
    }
}

#[test]
fn a_later_save_keeps_tracked_metadata_and_stores_nothing() {
    for path in ["a/.rush/temp/operation/build/NOTES.md", "a/rush-logs/a.build.cache.log"] {
        let workspace = with_hidden_files("a", true);
        let mut read_only = workspace.client("build");
        workspace.check_ran(read_only.env("RUSH_BUILD_CACHE_WRITE_ALLOWED", "0"), &["a"]);
        add_to_git(&workspace, path);
        let output = workspace.check_build(&[]);
        assert_eq!(workspace.read(path), "edited");
        assert!(!workspace.exists("common/temp/build-cache"));
        output.stderr_has(path);
    }
}

#[test]
fn a_tracked_skip_file_of_native_rush_is_not_rewritten() {
    let workspace = with_hidden_files("a", false);
    workspace.check_build(&["a"]);
    workspace.edit_json(SKIP_FILE, |file| {
        file.as_object_mut().unwrap().retain(|key, _| !key.starts_with("rushd"));
    });
    workspace.git(&format!("add --force {SKIP_FILE}"));
    let tracked = workspace.read(SKIP_FILE);
    workspace.check_build(&["a"]);
    assert_eq!(workspace.read(SKIP_FILE), tracked);
}

#[test]
fn a_tracked_skip_file_does_not_vouch_for_later_outputs() {
    let workspace = with_hidden_files("a", false);
    workspace.check_build(&["a"]);
    workspace.git(&format!("add --force {SKIP_FILE}"));
    let tracked = workspace.read(SKIP_FILE);
    workspace.write("a/src/main.txt", "other\n");
    workspace.check_build(&["a"]);
    assert_eq!(workspace.read(SKIP_FILE), tracked);

    workspace.write("a/src/main.txt", "a\n");
    workspace.check_build(&["a"]);
    assert_eq!(workspace.read("a/dist/out"), "a\n");
}

#[test]
fn a_repository_that_does_not_ignore_what_rush_writes_still_builds() {
    for cache in [true, false] {
        let builder = Workspace::builder("a").cache(cache);
        let workspace = builder.file(".gitignore", "common/temp/\ndist/\n").create();
        for word in ["first", "second"] {
            workspace.set_behaviour("a", &format!("echo {word}"));
            workspace.edit("a");
            workspace.check_build(&["a"]);
            assert!(workspace.read("a/rush-logs/a.build.log").contains(word));
        }
        workspace.commit();
        workspace.set_behaviour("a", "echo third");
        workspace.edit("a");
        workspace.run("build --verbose").success().stdout_has("third");
        assert_eq!(workspace.git("diff --name-only").trim(), "a/src/main.txt");
    }
}

#[test]
fn an_output_folder_that_holds_its_project_or_is_absolute_is_refused() {
    // With the cache off nothing is restored, whatever the folder.
    let workspace = Workspace::new("a");
    for folder in ["..", "", ".", "./", "dist/..", "../a", "../..", "/dist", "/"] {
        workspace.write("a/config/rush-project.json", outputs(folder).to_string());
        let output = workspace.run("build").exits(1);
        output.stderr_has(&format!("The project \"a\" has {folder:?} in the outputFolderNames"));
        assert!(workspace.take_ran().is_empty());
    }
    for folder in ["./dist/", "../dist-shared"] {
        workspace.write("a/config/rush-project.json", outputs(folder).to_string());
        workspace.check_build(&["a"]);
    }
}
