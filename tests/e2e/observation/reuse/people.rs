//! A restore of learned outputs never takes a file that a person made or edited.

use super::*;

#[test]
fn an_output_that_was_edited_is_left_to_the_script() {
    let script = "mkdir -p dist; [ -e dist/settings ] || echo default >dist/settings";
    let workspace = after_undone_edit(with_lib_script(script));
    workspace.write("lib/dist/settings", "mine");
    check(&workspace, "build --to lib", &["lib"]).stdout_has("lib/dist/settings has been changed since a run made it");
    assert_eq!(workspace.read("lib/dist/settings"), "mine");

    // Later observations have the edited file among their outputs.
    for _ in 0..2 {
        edit_body(&workspace);
        workspace.run("build").success();
        undo(&workspace);
        workspace.run("build").success();
        assert_eq!(workspace.read("lib/dist/settings"), "mine");
    }
}

#[test]
fn an_edited_output_that_the_entry_lacks_is_not_removed() {
    let script = "mkdir -p dist; if grep -q body src/main.txt; then echo 1 >dist/extra; fi";
    let workspace = after_undone_edit(with_lib_script(script));
    workspace.write("lib/dist/extra", "mine");
    check_build(&workspace, &["lib"]);
    assert_eq!(workspace.read("lib/dist/extra"), "mine");
}

#[test]
fn a_file_that_no_run_made_is_not_overwritten() {
    let script = "mkdir -p dist; [ -e dist/settings ] || echo default >dist/settings";
    let workspace = built(storing(with_lib_script(script)));
    let worktree = workspace.add_worktree("HEAD");
    worktree.write("lib/dist/settings", "mine");
    check(&worktree, "build --to lib", &["lib"]).stdout_has("lib/dist/settings is not from its last run");
    assert_eq!(worktree.read("lib/dist/settings"), "mine");
}

#[test]
fn an_unknown_file_in_a_folder_that_the_script_empties_makes_it_run() {
    let workspace = after_undone_edit(with_lib_script("rm -rf dist"));
    // Its entry is that of a first run, which had nothing to remove.
    let worktree = workspace.add_worktree("HEAD");
    for checkout in [&worktree, &workspace] {
        checkout.write("lib/dist/deep/stray", "");
        let output = checkout.run("--json build --to lib").success();
        assert_eq!(started(&output), ["lib"], "{output}");
        assert!(!checkout.exists("lib/dist/deep"));
    }
}

#[test]
fn an_unknown_file_stays_in_a_folder_that_the_script_only_fills() {
    let workspace = after_undone_edit(app_and_lib());
    workspace.write("lib/dist/notes", "mine");
    check_build(&workspace, &["lib restored"]);
    assert_eq!(workspace.read("lib/dist/notes"), "mine");
}

#[test]
fn an_output_that_git_has_since_been_given_is_left_to_the_script() {
    let script = "mkdir -p dist; if grep -q body src/main.txt; then echo 1 >dist/extra; fi";
    let workspace = after_undone_edit(with_lib_script(script));
    workspace.git("add --force lib/dist/extra");
    workspace.run("build").success();
    assert_eq!(workspace.read("lib/dist/extra"), "1\n");
    assert_eq!(workspace.read("lib/dist/body"), "lib\n");
}

#[test]
fn nothing_is_written_through_a_link_in_place_of_an_output_folder() {
    let workspace = built(storing(app_and_lib()));
    let worktree = workspace.add_worktree("HEAD");
    worktree.write("../elsewhere/kept", "mine");
    worktree.write(".gitignore", worktree.read(".gitignore") + "dist\n");
    worktree.link("lib/dist", "../../elsewhere");
    check(&worktree, "build --to lib", &["lib"]).stdout_has("lib/dist is not a folder");
}

#[test]
fn a_file_whose_attributes_the_script_sets_is_neither_stored_nor_removed() {
    for command in ["chmod 600 dist/notes", "touch -c dist/notes", "chmod -R u+w dist"] {
        let workspace = built(storing(with_lib_script(&format!(
            "! grep -q body src/main.txt || {command}"
        ))));
        workspace.write("lib/dist/notes", "mine");
        for _ in 0..2 {
            edit_body(&workspace);
            check_build(&workspace, &["lib"]);
        }
        assert_eq!(shared_files(&workspace, "learned").len(), 2, "{command}");
        undo(&workspace);
        workspace.run("build").success();
        assert_eq!(workspace.read("lib/dist/notes"), "mine", "{command}");
    }
}

#[test]
fn the_entry_of_a_private_output_is_private() {
    use std::os::unix::fs::MetadataExt;

    let workspace = built(storing(with_lib_script(
        "mkdir -p dist; echo key >dist/key; chmod 600 dist/key",
    )));
    let entries = shared_files(&workspace, "learned");
    let is_private = |entry: &&PathBuf| entry.metadata().unwrap().mode() & 0o044 == 0;
    assert_eq!((entries.len(), entries.iter().filter(is_private).count()), (2, 1));
}
