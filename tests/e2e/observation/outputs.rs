//! Learned outputs, in repositories that declare none.

use super::*;

#[test]
fn a_damaged_output_is_made_again() {
    let damages = [
        ("mv lib/dist ../away", "its output lib/dist/"),
        ("echo junk >lib/dist/body", "its output lib/dist/body was changed"),
        (
            "echo junk >../new; mv ../new lib/dist/body",
            "its output lib/dist/body was changed",
        ),
        ("chmod +x lib/dist/body", "its output lib/dist/body was changed"),
    ];
    for (damage, cause) in damages {
        for build in ["build", "--no-daemon build"] {
            let workspace = built(app_and_lib());
            shell(&workspace, damage);
            check(&workspace, build, &["lib"]).stdout_has(cause);
            assert_eq!(workspace.read("lib/dist/body"), "lib\n");
            check_build(&workspace, &[]);
        }
    }
}

#[test]
fn a_new_time_or_a_stray_file_is_no_damage() {
    let workspace = built(app_and_lib());
    shell(
        &workspace,
        "touch lib/dist/* lib/dist/stray; cp -r app/dist copy; rm -r app/dist; mv copy app/dist",
    );
    check_build(&workspace, &[]);
}

#[test]
fn an_edit_that_rushx_has_built_does_not_outlive_its_undoing() {
    let workspace = built(app_and_lib());
    edit_body(&workspace);
    workspace.run("-C lib rushx build").success();
    workspace.git("checkout .");
    check_build(&workspace, &["lib"]);
    assert_eq!(workspace.read("lib/dist/body"), "lib\n");
}

#[test]
fn a_later_phase_does_not_undo_an_earlier_one() {
    let later_scripts = [
        "echo more >>dist-build/out",
        "cat dist-build/out && rm -r dist-build",
        "mkdir -p dist-coverage && date +%N >dist-coverage/report",
    ];
    for script in later_scripts {
        println!("{script}");
        let build =
            "ls; [ ! -e dist-coverage ] || ls dist-coverage; mkdir -p dist-build; cat src/main.txt >dist-build/out";
        let builder = Workspace::builder("a").phased();
        let workspace = builder
            .script("a", "_phase:build", build)
            .script("a", "_phase:test", script)
            .create();
        check(&workspace, "test", &["a (build)", "a (test)"]);
        check(&workspace, "test", &[]);
        check(&workspace, "--no-daemon test", &[]);
    }
}

#[test]
fn a_phase_that_changes_an_earlier_ones_output_runs_after_it() {
    let builder = Workspace::builder("a").phased();
    let workspace = builder
        .script("a", "_phase:build", "mkdir -p dist; head -n 1 src/main.txt >dist/out")
        .script("a", "_phase:test", "echo more >>dist/out")
        .create();
    check(&workspace, "test", &["a (build)", "a (test)"]);
    workspace.write("a/src/main.txt", "a\nbody\n");
    check(&workspace, "test", &["a (build)", "a (test)"]);
    assert_eq!(workspace.read("a/dist/out"), "a\nmore\n");
}

#[test]
fn a_source_that_the_script_rewrites_stays_an_input() {
    let workspace = built(with_app_script("sed -i s/x/x/ src/main.txt"));
    check_app_is_left_alone(&workspace);
    workspace.write("app/src/main.txt", "edited\n");
    check_build(&workspace, &["app"]).lacks("damaged");
    check_app_is_left_alone(&workspace);
}
