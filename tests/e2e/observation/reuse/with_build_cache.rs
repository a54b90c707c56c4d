//! With Rush's build cache on, an entry is also found by what its run has used.

use super::*;
use crate::support::Launch;

#[test]
fn a_consumer_is_restored_from_the_entry_of_other_sources_and_gets_rushs_id_too() {
    let main = built(app_and_lib().cache(true));
    let worktree = main.add_worktree("HEAD");
    edit_body(&worktree);
    check_build(&worktree, &["app restored", "lib"]);
    check_build(&worktree, &[]);

    shell(&worktree, "rm -r app/dist lib/dist");
    let output = worktree.client("--json build").env("RUSHD_OBSERVE", "0").run();
    assert_eq!(started(&output.success()), ["app restored", "lib restored"]);
    assert_eq!(worktree.read("app/dist/out"), "app\nlib\n");
}

#[test]
fn each_state_of_a_shared_file_has_its_entry_although_the_id_is_one() {
    let builder = with_app_script("mkdir -p dist; cat ../shared.json >dist/shared").file("shared.json", "old");
    let workspace = built(builder.cache(true));
    workspace.write("shared.json", "new");
    check_build(&workspace, &["app"]);
    workspace.save("shared.json", "old");
    check_build(&workspace, &["app restored"]);
    assert_eq!(workspace.read("app/dist/shared"), "old");

    workspace.write("shared.json", "new");
    workspace.remove("app/dist");
    check_build(&workspace, &["app restored"]).lacks("running the script");
    assert_eq!(workspace.read("app/dist/shared"), "new");
}

#[test]
fn an_undeclared_output_is_never_left_stale_or_missing() {
    let script = "mkdir -p dist-temp; cat src/main.txt >dist-temp/copy";
    let workspace = after_undone_edit(with_lib_script(script).cache(true));
    workspace.write("lib/README.md", "another id");
    check_build(&workspace, &["lib"]).stdout_has("it would not bring lib/dist-temp/copy");
    assert_eq!(workspace.read("lib/dist-temp/copy"), "lib\n");

    workspace.remove("lib/dist-temp");
    check_build(&workspace, &["lib"]);
    assert_eq!(workspace.read("lib/dist-temp/copy"), "lib\n");
}
