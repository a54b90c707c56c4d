//! Where Rush's rule stays.

use std::time::Duration;

use serde_json::json;

use super::*;
use crate::support::Launch;

#[test]
fn a_run_whose_effects_are_not_all_known_follows_rush() {
    let scripts = [
        "git ls-files",
        "echo 1 >../../outside",
        "mkdir -p ../dist && echo 1 >../dist/shared",
        "touch \"dist-$(printf '\\351')\"",
    ];
    for script in scripts {
        println!("{script}");
        check_app_follows_rush(&built(with_app_script(script)));
    }
}

#[test]
fn devices_temporary_files_and_scratch_places_do_not_count() {
    let scripts = [
        "echo 1 >/dev/null",
        "file=$(mktemp); echo 1 >$file; cat $file; rm $file",
        "mkdir -p ~/.npm/_logs ~/.cache/tool; ls -l ~/.npm/_logs; echo 1 >~/.npm/_logs/$$; echo 1 >~/.cache/tool/$$",
        "mkdir -p ../node_modules/.cache; echo 1 >../node_modules/.cache/$$",
        "mkdir -p $XDG_CACHE_HOME; echo 1 >$XDG_CACHE_HOME/$$",
        "mkdir -p ../../ours; echo 1 >../../ours/$$",
    ];
    for script in scripts {
        println!("{script}");
        let builder = with_app_script(script)
            .script("lib", "build", &format!("{script}; {LIB}"))
            .json("common/config/rushd.json", json!({ "scratchPaths": ["../ours"] }));
        let workspace = builder.create();
        let variable = format!("XDG_CACHE_HOME={}", workspace.base().join("xdg").display());
        workspace.write(".env", variable);
        check_build(&workspace, &["app", "lib"]);
        check_app_is_left_alone(&workspace);
    }
}

#[test]
fn an_opaque_run_still_has_inputs_and_outputs() {
    let workspace = built(with_app_script("git ls-files; cat ../shared.json").file("shared.json", ""));
    workspace.write("shared.json", "1");
    check_build(&workspace, &["app"]);
    workspace.remove("app/dist");
    check_build(&workspace, &["app"]);
}

#[test]
fn a_consumer_is_left_alone_only_if_all_that_its_dependency_wrote_is_known() {
    let workspace = built(app_and_lib().script("lib", "build", &format!("git ls-files; {LIB}")));
    check_app_is_left_alone(&workspace);

    edit_body(&workspace);
    workspace
        .client("build --to lib")
        .env("RUSHD_OBSERVE", "0")
        .run()
        .success();
    check_build(&workspace, &["app"]);
}

#[test]
fn the_setting_gives_rushs_rule_everywhere() {
    let workspace = built(app_and_lib());
    workspace.write("common/config/rushd.json", json!({ "observe": false }).to_string());
    workspace.remove("app/dist");
    check_build(&workspace, &[]);
    check_app_follows_rush(&workspace);
}

#[test]
fn reading_the_index_of_a_worktree_is_opaque_too() {
    let workspace = with_app_script("git ls-files").create();
    let copy_state = "cp -r app/.rush ../tree/app; cp -r lib/.rush ../tree/lib; cp -r common/temp ../tree/common";
    shell(&workspace, &format!("git worktree add --quiet ../tree; {copy_state}"));
    let build = "-C ../tree --no-daemon build";
    check(&workspace, build, &["app", "lib"]);
    workspace.write("../tree/lib/src/main.txt", "lib\nbody\n");
    check(&workspace, build, &["app", "lib"]);
    workspace.write("../tree/lib/README.md", "");
    check(&workspace, build, &["app"]);
}

#[test]
#[ignore = "takes half a minute"]
fn a_run_with_too_many_paths_follows_rush_and_says_so() {
    let probes =
        "i=0; [ ! -e ../../few ] || i=999999; while [ $i -le 500000 ]; do [ -e /absent-$i ]; i=$((i + 1)); done";
    let workspace = with_app_script(probes).create();
    let output = workspace
        .start("build")
        .finish_within(Duration::from_secs(600))
        .unwrap_or_else(|output| panic!("it has not ended: {output}"));
    output.success().stderr_has("app uses too many paths to be observed");
    workspace.write("../few", "");
    check_app_follows_rush(&workspace);
    check_app_is_left_alone(&workspace);
}
