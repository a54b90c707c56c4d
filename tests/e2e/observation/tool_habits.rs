//! What real tools were seen to do, played by plain scripts.

use super::*;

/// As `tsc -b` does to the state of a referenced project.
#[test]
fn setting_the_time_of_a_dependencys_output_is_no_write() {
    let workspace = built(with_app_script("touch -c -d 2001-01-01 ../lib/dist/interface"));
    check_build(&workspace, &[]);
    check_app_is_left_alone(&workspace);
    edit_interface(&workspace);
    check_build(&workspace, &["app", "lib"]);

    let other_changes = [
        "touch -c -d 2001-01-01 ../rush.json",
        "touch -c ../lib/dist/interface; echo more >>../lib/dist/interface",
    ];
    for script in other_changes {
        println!("{script}");
        check_app_follows_rush(&built(with_app_script(script)));
    }
}

/// Reads and writes a cache, and makes a bundle whose name depends on its source.
fn built_with_hashed_name(cache: &str) -> Workspace {
    let script = format!(
        "mkdir -p {cache} dist; cat {cache}/pack; echo 1 >{cache}/pack; touch dist/$(cksum <src/main.txt | tr ' ' -)"
    );
    built(with_app_script(&format!("exec 2>&1; {script}")))
}

/// As with webpack's `[contenthash]`, or Jest's coverage report of a source that is gone.
#[test]
fn a_cache_that_knows_nothing_of_outputs_is_not_blamed_for_a_missing_one() {
    for cache in [
        "node_modules/.cache/webpack",
        "node_modules/.vite/vitest",
        "~/.npm/_logs",
    ] {
        println!("{cache}");
        let workspace = built_with_hashed_name(cache);
        workspace.remove("app/dist");
        workspace.edit("app");
        check_build(&workspace, &["app"]).lacks("damaged output");
        check_app_is_left_alone(&workspace);
    }

    let workspace = built_with_hashed_name("node_modules/.cache/tsc");
    workspace.remove("app/dist");
    workspace.edit("app");
    check_build(&workspace, &["app"]).stdout_has("has not made its damaged output");
}
