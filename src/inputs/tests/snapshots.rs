//! Chosen changes to a checkout, after each of which the warm snapshot must equal a fresh one.

use std::sync::atomic::{AtomicBool, Ordering};

use super::fixture::{Fixture, NO_COMMANDS, STANDARD};
use crate::inputs::InputRules;
use crate::platform::FileEvents;

/// A step that starts with `!` must leave no snapshot.
#[track_caller]
fn check(mut fixture: Fixture, steps: &[&str]) -> Fixture {
    assert!(fixture.check("at the start"));
    for step in steps {
        // Otherwise a scan for some earlier doubt could hide a fault of the update.
        fixture.sync();
        fixture.sh(step.trim_start_matches('!'));
        assert_eq!(fixture.check(step), !step.starts_with('!'), "{step}");
    }
    fixture
}

const EVERYDAY_STEPS: &[&str] = &[
    "put a/src/x edited",
    "put a/src/x 'x a'",
    "chmod +x a/src/x; put a/nested/new new; put b/lib/out out; put b/x.log log",
    "rm a/src/x a/nested/new",
    "put a/new/deep/er/z z; put a/new/lib/z z",
    "put a/new/deep/er/z edited",
    "mv a/new b/moved",
    "put b/moved/deep/er/z again",
    "mv a/src t; mv b/src a/src; mv t b/src",
    "put b/src/deep/y swapped",
    "commit",
    "rm -r b/moved; put b/moved file",
    "put b/.rush/temp/shrinkwrap-deps.json installed",
    "!rm -r b/.rush",
    "install",
];

#[test]
fn everyday_changes() {
    check(Fixture::new(STANDARD), EVERYDAY_STEPS);
}

#[test]
fn a_rush_root_below_the_git_root() {
    check(
        Fixture::new("git init -q; ignores; mkdir sub; cd sub; projects; commit"),
        EVERYDAY_STEPS,
    );
}

#[test]
fn a_linked_worktree() {
    let fixture = Fixture::new(&format!(
        "{STANDARD}; git worktree add -q ../linked; cd ../linked; install"
    ));
    let fixture = check(fixture, EVERYDAY_STEPS);
    check(
        fixture,
        &["put a/z z", "echo z >> ../repo/.git/info/exclude", "git add -f a/z"],
    );
}

#[test]
fn sha256_ids() {
    check(
        Fixture::new("git init -q --object-format=sha256; ignores; projects; commit"),
        EVERYDAY_STEPS,
    );
}

#[test]
fn lost_events() {
    let mut fixture = Fixture::new(STANDARD);
    fixture.tracker.watcher.events_per_read_max = 3;
    check(fixture, EVERYDAY_STEPS);
}

#[test]
fn an_overflow_of_the_kernels_queue() {
    let mut fixture = check(Fixture::new(STANDARD), &[]);
    fixture.settle();
    fixture.tracker.watcher.events_per_read_max = usize::MAX;
    for count in 0..FileEvents::queue_limit().unwrap() {
        std::fs::File::create(fixture.rush_root.join(format!("a/{}.log", count % 2))).unwrap();
    }
    fixture.sh("put a/late/z z");
    check(fixture, &["put a/late/z edited"]);
}

#[test]
fn too_few_watches_give_one_notice() {
    let mut fixture = Fixture::new(STANDARD);
    fixture.tracker.watcher.watches_max = 4;
    let notices = check(fixture, EVERYDAY_STEPS).tracker.take_notices();
    assert!(
        matches!(notices.as_slice(), [notice] if notice.contains("max_user_watches")),
        "{notices:?}"
    );
}

#[test]
fn ignore_rules_at_every_level() {
    let steps = [
        "put a/one 1; put a/d/two 2; put a/three 3; put a/four 4; put a/five 5; put a/six 6; put a/lib/kept k",
        "echo one > a/.gitignore",
        "echo d/ >> .git/info/exclude",
        "put ~/.config/git/ignore three",
        "put ~/excluded four; git config core.excludesFile '~/excluded'",
        "put ~/excluded five",
        "git config include.path ../../included",
        "put ~/included '[core]\\nexcludesFile=../other\\n'; put ~/other six",
        "echo '!lib/' > a/.gitignore",
        "put a/lib/kept edited",
        "rm a/.gitignore; git add -f a/lib/kept",
        "put a/lib/kept tracked; put a/lib/other o",
        "put b/own/.gitignore z; put b/own/z z",
        "put b/own/y y",
        "mv b/own ../gone; put b/own/z z",
        "put b/lib/z z",
        "rm -r b/lib; put b/lib file",
    ];
    check(Fixture::new(STANDARD), &steps);
}

#[test]
fn attributes_and_filters() {
    let steps = [
        r"put a/crlf 'one\r\n'; commit",
        "git config core.autocrlf true",
        r"put a/src/x 'two\r\n'",
        "git config core.autocrlf false; echo '* text=auto' > .gitattributes",
        "touch a/crlf",
        r"put a/crlf 'three\r\n'; put a/.rush/temp/shrinkwrap-deps.json 'four\r\n'",
        "rm .gitattributes",
        "git config filter.up.clean 'tr a-z A-Z'; echo '* filter=up' > b/.gitattributes",
        "put b/src/x lower",
        "rm b/.gitattributes; echo '* ident' > .git/info/attributes",
        "put b/src/x '$Id: 1 $'",
    ];
    check(Fixture::new(STANDARD), &steps);
}

#[test]
fn the_index_and_branches() {
    let steps = [
        "git update-index --assume-unchanged a/src/x",
        "put a/src/x hidden",
        "git update-index --no-assume-unchanged a/src/x; git update-index --skip-worktree b/src/x",
        "rm b/src/x",
        "put a/new new; git add -N a/new",
        "git rm -q --cached a/package.json",
        "git checkout -qb other; commit; git checkout -q main",
        "put a/src/x conflict; commit; git merge other || true",
        "rm a/src/x",
        "put a/src/x resolved",
        "commit; put a/src/x stashed; git stash -q",
        "git stash pop -q",
    ];
    check(Fixture::new(STANDARD), &steps);
}

#[test]
fn an_edit_that_keeps_size_and_time() {
    check(
        Fixture::new(STANDARD),
        &[
            "put a/new 1",
            "touch -r a/new ~/time; put a/new 2; touch -r ~/time a/new",
        ],
    );
}

#[test]
fn symlinks() {
    let steps = [
        "put ~/target one; ln -s ~/target a/link",
        "put ~/target two",
        "!rm ~/target",
        "put ~/target three",
        "commit",
        "rm a/link; put a/link regular",
        "ln -sf ../package.json a/src/x",
        "put a/package.json edited",
        "!mv b/src b/real; ln -s real b/src",
        "rm b/src; mkfifo b/pipe",
    ];
    for symlinks_are_files in [false, true] {
        let mut fixture = Fixture::new(STANDARD);
        fixture.configure(InputRules {
            symlinks_are_files,
            ..InputRules::default()
        });
        check(fixture, &steps);
    }
}

#[test]
fn the_rules_arrive_during_the_first_scan() {
    let mut fixture = Fixture::new(&format!("{STANDARD}; ln -s package.json a/link; commit"));
    let _awaited = fixture.start_sync();
    fixture.advance();
    fixture.configure(InputRules {
        symlinks_are_files: true,
        ..InputRules::default()
    });
    check(fixture, &[]);
}

#[test]
fn submodules_and_nested_checkouts() {
    let steps = [
        "git init -q ~/library; (cd ~/library; put f f; put .gitignore out; commit); git submodule add -q ~/library a/sub; commit",
        "put a/sub/f edited; put a/sub/new/g g; put a/sub/out/h h",
        "put a/sub/new/g edited; put a/sub/x.log counts",
        "cd a/sub; git checkout -q f; echo new >> $(git rev-parse --git-path info/exclude)",
        "git submodule deinit -q -f a/sub",
        "git submodule update -q --init",
        "!git init -q b/inner; put b/inner/f f",
        "rm -rf b/inner/.git",
        "!git worktree add -q b/tree",
        "echo tree >> .gitignore",
    ];
    check(Fixture::new(STANDARD), &steps);
}

#[test]
fn any_bytes_in_a_name_and_large_files() {
    let names = r#"for n in 'new\nline' 'quote"\\' ':magic' '*' ' é ' '\377' '😀' '～' 'cr\r' a-b a.b; do
        put "$(printf "a/$n")" "$v\r\n"; put "$(printf "./$n")" $v; done"#;
    let large = |size| format!("head -c {size} /dev/zero > b/large");
    let steps = [
        &format!("v=1; {names}"),
        "commit",
        &format!("v=2; {names}"),
        &large(2_000_000),
        "commit",
        &large(3_000_000),
    ];
    check(Fixture::new(STANDARD), &steps);
}

#[test]
fn the_checkout_is_replaced() {
    let steps = [
        "cd ..; cp -a repo copy; put copy/a/src/x copy; mv repo old; mv copy repo",
        "put a/src/x edited",
    ];
    let fixture = check(Fixture::new(STANDARD), &steps);
    check(fixture, &["!rm -rf .git", "git init -q", "put b/new new"]);
}

#[test]
fn another_clients_environment() {
    let mut fixture = check(Fixture::new(STANDARD), &["put a/z z; put ~/other/git/ignore z"]);
    fixture.settle();
    fixture.environment.set("TERM", "dumb");
    assert_eq!(fixture.commands_of_sync(), NO_COMMANDS);
    fixture.environment.set("XDG_CONFIG_HOME", fixture.sh("echo ~/other"));
    check(fixture, &[]);
}

#[test]
fn a_broken_git_gives_no_snapshot_until_it_is_mended() {
    let cases = [
        ("*status*) echo broken >&2; exit 1", "git status failed: broken"),
        ("*status*) exit 0", "cut off"),
        ("*ls-files*) git \"$@\" | head -c 70; exit 0", "cut off"),
        ("*hash-object*) kill -9 $$", "git hash-object failed"),
        ("*) exit 0", "cut off"),
    ];
    let mut fixture = Fixture::new(&format!(r"{STANDARD}; put a/crlf '\r\n'"));
    for (index, (fault, reason)) in cases.into_iter().enumerate() {
        let script = format!("#!/bin/sh\n[ -e ~/mended ] || case \"$*\" in {fault};; esac\nexec git \"$@\"");
        let path = fixture.sh(&format!(
            "rm -f ~/mended; cat > ~/{index} <<'END'\n{script}\nEND\nchmod +x ~/{index}; echo ~/{index}"
        ));
        fixture.environment.set("RUSH_GIT_BINARY_PATH", path);
        fixture.sync();
        let failure = fixture.files(&fixture.input_sets[0]).unwrap_err().to_string();
        assert!(failure.contains(reason), "{fault}: {failure}");
        fixture.sh("touch ~/mended");
        assert!(fixture.check(fault));
    }
}

#[test]
fn cost_follows_the_change() {
    let build =
        |project| format!("put {project}/lib/out out; put {project}/x.log log; put {project}/.rush/temp/state s");
    let cases: [(&str, &[&str]); 7] = [
        ("true", &[]),
        ("put a/src/x edited", &[]),
        ("put a/src/x.new saved; mv a/src/x.new a/src/x", &[]),
        (&build("a"), &["check-ignore"]),
        (&build("b"), &[]),
        ("put b/fresh/z z", &[]),
        (r"put a/src/x 'crlf\r\n'", &["hash-object"]),
    ];
    let mut fixture = Fixture::new(STANDARD);
    for (step, commands) in cases {
        fixture.settle();
        fixture.sh(step);
        assert_eq!(fixture.commands_of_sync(), commands, "{step}");
        fixture.check(step);
    }
    fixture.go_idle();
    fixture.run_until(|fixture| fixture.reactor.children.is_empty());
    fixture.sh("rm -r a/lib; put a/lib/out again");
    assert_eq!(fixture.commands_of_sync(), NO_COMMANDS);
}

#[test]
fn ignored_folders_are_not_watched() {
    let mut fixture = check(Fixture::new(STANDARD), &[]);
    // The first scan can answer before its walk has added every watch.
    fixture.settle();
    let count = fixture.tracker.watch_count();
    fixture = check(fixture, &["put a/node_modules/p/q/r r; put b/lib/d/out out", "commit"]);
    assert_eq!(fixture.tracker.watch_count(), count);
}

#[test]
fn unchanged_lists_keep_their_digest() {
    let mut fixture = check(Fixture::new(STANDARD), &[]);
    fixture.settle();
    let lists = |fixture: &Fixture| {
        [0, 2].map(|project| {
            fixture
                .tracker
                .files(&fixture.view, &fixture.input_sets[project])
                .unwrap()
        })
    };
    let before = lists(&fixture);
    let generation = fixture.tracker.generation(&fixture.view);

    fixture.sh("touch a/src/x");
    fixture.sync();
    assert_eq!(fixture.tracker.generation(&fixture.view), generation);
    fixture = check(fixture, &["put a/src/x edited", "commit"]);
    let after = lists(&fixture);
    assert_ne!(fixture.tracker.generation(&fixture.view), generation);
    assert_ne!(before[0].digest(), after[0].digest());
    assert_eq!(before[0].first_difference(&after[0]).as_deref(), Some("a/src/x"));
    assert_eq!(before[1].digest(), after[1].digest());
}

#[test]
fn syncs_complete_while_files_keep_changing() {
    let mut fixture = Fixture::new(STANDARD);
    let folder = fixture.rush_root.join("b/churn");
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                std::fs::create_dir_all(folder.join("deep")).unwrap();
                std::fs::write(folder.join("deep/z"), "\r\n").unwrap();
                std::fs::remove_dir_all(&folder).unwrap();
            }
        });

        // The writer must be stopped even if an assertion fails, or the scope would never end.
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for round in 0..20 {
                let id = fixture.sh(&format!("put a/src/x {round}; git hash-object a/src/x"));
                fixture.sync();
                assert!(
                    fixture
                        .files(&fixture.input_sets[0])
                        .unwrap()
                        .contains(&("a/src/x".to_owned(), id))
                );
            }
        }));
        is_over.store(true, Ordering::Relaxed);
        writer.join().unwrap();
        outcome.unwrap();
    });
    check(fixture, &[]);
}

/// A folder with no tracked file waits for git's status, so a first scan always leaves it to the rest of the walk.
#[test]
fn an_unfinished_walk_leaves_inputs_unwatched() {
    let mut fixture = Fixture::new(&format!("{STANDARD}; put a/untracked/z old"));
    // A brand new folder would be doubted, which counts as unwatched too.
    fixture.wait_until_settled("a/untracked/z");
    fixture.sync();
    fixture.sh("put a/untracked/z new");
    assert!(fixture.tracker.has_unwatched_inputs(&fixture.view));

    fixture.settle();
    assert!(!fixture.tracker.has_unwatched_inputs(&fixture.view));
    check(fixture, &["put a/untracked/z newer"]);
}
