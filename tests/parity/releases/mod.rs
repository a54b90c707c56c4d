//! Compares each change in `src/workspace/rush_version.rs` under the nearest installed release on either side of it.

mod graphs;
mod inputs;
mod names;
mod scripts;
mod telemetry;
mod watch;

use crate::support::tools::{is_before, rush_versions};

struct Side {
    version: String,
    has_change: bool,
}

impl Side {
    fn pick<T>(&self, before: T, since: T) -> T {
        if self.has_change { since } else { before }
    }
}

/// The last installed release before `first_release`, and the first that is not.
#[track_caller]
fn both_sides_of(first_release: &str) -> [Side; 2] {
    let versions = rush_versions();
    let count_before = versions.partition_point(|version| is_before(version, first_release));
    assert!(
        0 < count_before && count_before < versions.len(),
        "native Rush is missing on one side of {first_release}: run .ci/install-tools rush"
    );
    [(count_before - 1, false), (count_before, true)].map(|(index, has_change)| Side {
        version: versions[index].clone(),
        has_change,
    })
}
