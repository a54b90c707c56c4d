//! The local entries are one cache for all worktrees of a git repository.

use super::*;
use crate::support::Launch;

const BOTH_RESTORED: [&str; 2] = ["app restored", "lib restored"];

/// With the build cache off, and on.
fn both_caches(builder: Builder) -> [Builder; 2] {
    [storing(builder.clone()), builder.cache(true)]
}

#[test]
fn a_new_worktree_restores_what_any_other_has_built_even_a_removed_one() {
    for builder in both_caches(app_and_lib()) {
        let main = built(builder);
        let first = main.add_worktree("HEAD");
        check_build(&first, &BOTH_RESTORED);
        edit_interface(&first);
        first.commit();
        check_build(&first, &["app", "lib"]);
        let commit = first.git("rev-parse HEAD");
        first.run("daemon stop").success();
        main.git(&format!("worktree remove --force {}", first.root().display()));

        let second = main.add_worktree(&commit);
        main.git(&format!("checkout --quiet {commit}"));
        for checkout in [&second, &main] {
            check_build(checkout, &BOTH_RESTORED);
            assert_eq!(checkout.read("app/dist/out"), "app\nnew lib\n");
            check_build(checkout, &[]);
        }
    }
}

#[test]
fn a_separate_clone_shares_nothing() {
    for builder in both_caches(app_and_lib()) {
        let _first = built(builder.clone());
        built(builder);
    }
}

#[test]
fn an_entry_without_an_observation_is_found_in_another_worktree_and_left_for_native_rush() {
    let main = Workspace::builder("app -> lib").cache(true).create();
    main.client("build").env("RUSHD_OBSERVE", "0").run().success();
    main.remove(SHARED_CACHE);
    let worktree = main.add_worktree("HEAD");
    check_build(&worktree, &BOTH_RESTORED);
    let ids = |checkout: &Workspace| {
        let entries = files_below(&checkout.path("common/temp/build-cache"));
        entries
            .iter()
            .map(|path| path.file_name().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(ids(&worktree), ids(&main));
}

#[test]
fn an_output_that_holds_the_checkouts_path_is_restored_only_there() {
    for spelling in ["pwd", "echo \"x$PWD/a.ts\" | base64 -w0"] {
        for builder in both_caches(with_lib_script(&format!("mkdir -p dist; {spelling} >dist/where"))) {
            let main = built(builder);
            let mut checkouts = vec![main];
            for _ in 0..2 {
                let worktree = checkouts[0].add_worktree("HEAD");
                check_build(&worktree, &["app restored", "lib"]);
                checkouts.push(worktree);
            }
            for checkout in &checkouts {
                let own = checkout.read("lib/dist/where");
                checkout.remove("lib/dist");
                check_build(checkout, &["lib restored"]);
                assert_eq!(checkout.read("lib/dist/where"), own);
            }
        }
    }
}

#[test]
fn a_restored_log_names_the_files_of_its_own_worktree() {
    let main = built(storing(with_lib_script("echo \"see $PWD/src/main.txt\"")));
    let worktree = main.add_worktree("HEAD");
    let line = format!("see {}/lib/src/main.txt", worktree.root().display());
    check_build(&worktree, &BOTH_RESTORED).stdout_has(&line);
}

#[test]
fn daemons_of_several_worktrees_store_and_restore_at_once() {
    for builder in both_caches(app_and_lib()) {
        let main = builder.create();
        let worktrees = [(); 3].map(|()| main.add_worktree("HEAD"));
        for round in 0..5 {
            let source = format!("version {}\n", round % 3);
            let builds = worktrees.each_ref().map(|worktree| {
                worktree.write("lib/src/main.txt", &source);
                worktree.start("build")
            });
            for (worktree, build) in worktrees.iter().zip(builds) {
                build.finish().success().lacks("rushd:");
                assert_eq!(worktree.read("app/dist/out"), format!("app\n{source}"));
            }
        }
    }
}

#[test]
fn an_output_with_the_checkouts_path_in_its_name_stays_there_too() {
    for builder in both_caches(with_lib_script("mkdir -p \"dist$PWD\"; echo 1 >\"dist$PWD/out\"")) {
        let main = built(builder);
        check_build(&main.add_worktree("HEAD"), &["app restored", "lib"]);
    }
}

#[test]
fn another_repository_in_the_place_of_a_deleted_worktree_is_left_alone() {
    let main = Workspace::builder("lib").cache(true).create();
    let worktree = main.add_worktree("HEAD");
    worktree.run("--no-daemon build").success();
    worktree.remove(".git");
    worktree.git("init --quiet");
    main.run("daemon cache prune --all").success();
    assert_eq!(files_below(&worktree.path("common/temp/build-cache")).len(), 1);
}
