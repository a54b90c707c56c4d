//! Tests observation with real tools, which `.ci/install-tools builders` installs. Each runs with its default caches.

mod bundlers;
mod checkers;
mod fixture;
mod typescript;

use fixture::{Edit, Fixture};

/// The second round meets the tool's caches warm, when it may look at less than it depends on.
#[track_caller]
fn check_edits(fixture: &Fixture, skipped: Edit, needed: Edit) {
    fixture.check_build(&["app", "lib"]);
    fixture.check_is_complete();

    fixture.edit(skipped);
    fixture.check_build(&["lib"]);
    check_needed_edit(fixture, needed);

    fixture.edit(skipped);
    fixture.check_build(&["lib"]);
    fixture.check_equals_clean_build();
    check_needed_edit(fixture, needed);
    fixture.check_equals_clean_build();
}

#[track_caller]
fn check_needed_edit(fixture: &Fixture, edit: Edit) {
    let before = fixture.outputs("app");
    fixture.edit(edit);
    fixture.check_build(&["app", "lib"]);
    fixture.check_is_complete();
    assert_ne!(fixture.outputs("app"), before);
}
