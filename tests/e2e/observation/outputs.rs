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

#[test]
fn a_new_time_on_a_hard_link_is_no_change_of_its_source() {
    let script = "mkdir -p dist; ln -f ../lib/dist/interface dist/linked; touch -d '1 hour ago' dist/linked";
    check_build(&built(with_app_script(script)), &[]);
}

#[test]
fn a_consumer_follows_the_removal_of_an_output_that_no_observed_run_made() {
    let builder = with_app_script("mkdir -p dist; ls ../lib/dist >dist/names");
    let workspace = builder
        .script("lib", "build", &format!("{LIB}; [ ! -f src/prune ] || rm -f dist/old"))
        .create();
    workspace.write("lib/dist/old", "");
    check_build(&workspace, &["app", "lib"]);
    check_app_is_left_alone(&workspace);

    workspace.write("lib/src/prune", "");
    check_build(&workspace, &["app", "lib"]);
    assert_eq!(workspace.read("app/dist/names"), "body\ninterface\n");
    check_app_is_left_alone(&workspace);
}

#[test]
fn a_file_in_the_place_of_a_former_output_is_seen() {
    let script = "if [ -f src/make ]; then echo made >conf; fi; mkdir -p dist; cat conf >dist/seen 2>/dev/null";
    let workspace = with_app_script(script)
        .file("app/src/make", "")
        .file("app/conf", "made\n")
        .create();
    check_build(&workspace, &["app", "lib"]);
    shell(&workspace, "git rm --quiet app/src/make app/conf");
    check_build(&workspace, &["app"]);
    workspace.write("app/conf", "mine");
    check_build(&workspace, &["app"]);
    assert_eq!(workspace.read("app/dist/seen"), "mine");
}
