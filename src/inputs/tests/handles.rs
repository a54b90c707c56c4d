//! Views, layouts and input sets that live side by side, and what goes with their last handle.

use std::path::PathBuf;

use super::fixture::{Fixture, NO_COMMANDS, STANDARD};
use crate::inputs::{GitView, InputRules, InputSet, InputSpec, ProjectLayout};
use crate::workspace::Glob;

/// The paths of the files, with spaces between them.
#[track_caller]
fn paths(fixture: &Fixture, view: &GitView, input_set: &InputSet) -> String {
    let files = fixture.tracker.files(view, input_set).unwrap();
    let paths: Vec<_> = files.entries().map(|(path, _)| path).collect();
    paths.join(" ")
}

fn layout(fixture: &mut Fixture, folders: &[&str], rules: InputRules) -> ProjectLayout {
    let folders = folders.iter().map(PathBuf::from).collect();
    fixture.tracker.layout(folders, rules)
}

/// The input set leaves out the files that every project of the fixture has.
fn declare(fixture: &mut Fixture, layout: &ProjectLayout, project: usize, additional_files: &[&str]) -> InputSet {
    let spec = InputSpec {
        project,
        ignored_globs: vec!["*.json".to_owned(), "src".to_owned()],
        additional_files: additional_files.iter().map(|glob| Glob::parse(glob).unwrap()).collect(),
    };
    fixture.tracker.declare(layout, spec).unwrap()
}

fn declare_in_b(fixture: &mut Fixture, additional_files: &[&str]) -> InputSet {
    let layout = fixture.layout.clone();
    declare(fixture, &layout, 2, additional_files)
}

/// The view of a user whose git ignores `*.gen`.
fn view_with_ignore_rule(fixture: &mut Fixture) -> GitView {
    let mut environment = fixture.environment.clone();
    environment.set(
        "HOME",
        fixture.sh("put ~/other/.config/git/ignore '*.gen'; echo ~/other"),
    );
    fixture.tracker.view(&environment)
}

fn sync_together(fixture: &mut Fixture, views: [&GitView; 2]) {
    let tokens = views.map(|view| fixture.tracker.sync(view));
    fixture.run_until(|fixture| tokens.iter().all(|token| fixture.tracker.is_synced(token)));
}

#[test]
fn two_environments_each_get_their_own_answer() {
    let mut fixture = Fixture::new(&format!("{STANDARD}; put b/x.gen 1"));
    let input_set = declare_in_b(&mut fixture, &[]);
    let plain = fixture.view.clone();
    let ignoring = view_with_ignore_rule(&mut fixture);

    sync_together(&mut fixture, [&plain, &ignoring]);
    assert_eq!(paths(&fixture, &plain, &input_set), "b/x.gen");
    assert_eq!(paths(&fixture, &ignoring, &input_set), "");

    fixture.sh("put b/new/y.gen 1; put b/new/z 1");
    sync_together(&mut fixture, [&plain, &ignoring]);
    assert_eq!(paths(&fixture, &plain, &input_set), "b/new/y.gen b/new/z b/x.gen");
    assert_eq!(paths(&fixture, &ignoring, &input_set), "b/new/z");
    assert_ne!(
        fixture.tracker.generation(&plain),
        fixture.tracker.generation(&ignoring)
    );
}

/// A first scan leaves the watch on a folder without tracked files for later.
#[test]
fn a_change_is_found_in_a_folder_that_another_view_watched_first() {
    let mut fixture = Fixture::new(&format!("{STANDARD}; put b/untracked/z old"));
    fixture.wait_until_settled("b/untracked/z");
    fixture.sync();
    fixture.sh("put b/untracked/z new");

    let other = view_with_ignore_rule(&mut fixture);
    for _ in 0..2 {
        let token = fixture.tracker.sync(&other);
        fixture.run_until(|fixture| fixture.tracker.is_synced(&token));
    }
    assert!(fixture.check("after the other view has finished its walk"));
}

#[test]
fn environments_that_git_cannot_tell_apart_share_a_view() {
    let mut fixture = Fixture::new(STANDARD);
    fixture.environment.set("TERM", "dumb");
    assert_eq!(fixture.tracker.view(&fixture.environment), fixture.view);
}

#[test]
fn of_the_views_without_a_handle_only_the_last_used_stays_warm() {
    let mut fixture = Fixture::new(STANDARD);
    // The fixture holds a handle only on the view that it synced last.
    let mut sync_with_configuration_in = |folder: &str| {
        let folder = fixture.sh(&format!("echo ~/{folder}"));
        fixture.environment.set("XDG_CONFIG_HOME", folder);
        fixture.settle();
        fixture.environment.clone()
    };
    let first = sync_with_configuration_in("first");
    let second = sync_with_configuration_in("second");
    sync_with_configuration_in("third");

    let first_view = fixture.tracker.view(&first);
    let second_view = fixture.tracker.view(&second);
    assert!(fixture.tracker.files(&first_view, &fixture.input_sets[0]).is_err());
    assert!(fixture.tracker.files(&second_view, &fixture.input_sets[0]).is_ok());
}

#[test]
fn an_old_layout_goes_on_answering_beside_a_new_one() {
    let mut fixture = Fixture::new(&format!("{STANDARD}; put b/inner/file 1"));
    let old = declare_in_b(&mut fixture, &[]);
    fixture.settle();
    let view = fixture.view.clone();
    let generation = fixture.tracker.generation(&view);

    // The old layout now lives only through its input set, and the new one has a project that is not installed.
    fixture.input_sets.clear();
    fixture.layout = layout(&mut fixture, &["b/inner", "b"], InputRules::default());
    let new_layout = fixture.layout.clone();
    let new = declare(&mut fixture, &new_layout, 1, &[]);
    assert_eq!(fixture.tracker.generation(&view), generation);
    fixture.sync();
    assert_eq!(paths(&fixture, &view, &old), "b/inner/file");
    let failure = fixture.files(&new).unwrap_err().to_string();
    assert!(failure.contains("b/inner/.rush/temp/shrinkwrap-deps.json is missing"));

    fixture.sh("put b/inner/.rush/temp/shrinkwrap-deps.json 1; put b/inner/more 1; put b/own 1");
    fixture.sync();
    assert_eq!(paths(&fixture, &view, &old), "b/inner/file b/inner/more b/own");
    assert_eq!(paths(&fixture, &view, &new), "b/own");
}

#[test]
fn layouts_may_disagree_on_tracked_links() {
    let mut fixture = Fixture::new(&format!("{STANDARD}; ln -s package.json b/link; commit"));
    let without_links = declare_in_b(&mut fixture, &[]);
    fixture.settle();
    let view = fixture.view.clone();

    let rules = InputRules {
        symlinks_are_files: true,
        ..InputRules::default()
    };
    let older_rush = layout(&mut fixture, &["b"], rules);
    let with_links = declare(&mut fixture, &older_rush, 0, &[]);
    assert!(fixture.files(&with_links).is_err());
    fixture.sync();
    assert_eq!(paths(&fixture, &view, &with_links), "b/link");
    assert_eq!(paths(&fixture, &view, &without_links), "");

    fixture.sh("ln -sf missing b/link");
    assert!(fixture.check("with a broken link"));
    assert!(fixture.files(&with_links).is_err());
}

/// Files with CRLF go to `git hash-object`, so the trace shows whether they are hashed again.
#[test]
fn a_new_layout_does_not_hash_again_what_is_known() {
    let mut fixture = Fixture::new(&format!(
        r"{STANDARD}; put b/.rush/temp/shrinkwrap-deps.json '\r\n'; put b/lib/extra '\r\n'"
    ));
    let old = declare_in_b(&mut fixture, &["lib/*"]);
    fixture.settle();

    let new_layout = layout(&mut fixture, &["b"], InputRules::default());
    let new = declare(&mut fixture, &new_layout, 0, &["lib/*"]);
    assert_eq!(fixture.commands_of_sync(), NO_COMMANDS);
    assert_eq!(fixture.files(&new), fixture.files(&old));
    assert_eq!(paths(&fixture, &fixture.view, &new), "b/lib/extra");
    assert_eq!(layout(&mut fixture, &["b"], InputRules::default()), new_layout);
}

#[test]
fn a_glob_is_searched_and_watched_until_its_last_input_set_goes() {
    let mut fixture = Fixture::new(&format!("{STANDARD}; put temp/deep/er/one 1"));
    fixture.settle();
    let watch_count = fixture.tracker.watch_count();
    let first = declare_in_b(&mut fixture, &["../temp/**"]);
    let second = declare_in_b(&mut fixture, &["../temp/**"]);
    fixture.settle();
    assert!(fixture.tracker.watch_count() > watch_count);

    drop(first);
    fixture.sh("put temp/deep/two 2");
    fixture.sync();
    assert_eq!(
        paths(&fixture, &fixture.view, &second),
        "temp/deep/er/one temp/deep/two"
    );

    drop(second);
    fixture.advance();
    assert_eq!(fixture.tracker.watch_count(), watch_count);
    fixture.sh(r"put temp/deep/two '\r\n'");
    assert_eq!(fixture.commands_of_sync(), NO_COMMANDS);
}

#[test]
fn an_input_set_may_go_while_its_files_are_hashed() {
    let mut fixture = Fixture::new(&format!(r"{STANDARD}; put temp/deep/crlf '\r\n'"));
    fixture.settle();
    fixture.go_idle();
    fixture.run_until(|fixture| fixture.reactor.children.is_empty());
    let watch_count = fixture.tracker.watch_count();

    let input_set = declare_in_b(&mut fixture, &["../temp/**"]);
    let _awaited = fixture.start_sync();
    fixture.run_until(|fixture| !fixture.reactor.children.is_empty());
    drop(input_set);
    assert!(fixture.check("after the drop"));
    assert_eq!(fixture.tracker.watch_count(), watch_count);
}
