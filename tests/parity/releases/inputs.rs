//! Compares what a release takes for the inputs of an operation.

use serde_json::json;

use super::both_sides_of;
use crate::remote::check_cobuild;
use crate::support::{Builder, Launch, Workspace};
use crate::twins::Twins;

/// `lib` declares `src` as an output folder.
fn with_tracked_output(version: &str, is_cache_on: bool) -> Builder {
    let settings = json!({ "operationSettings": [{ "operationName": "build", "outputFolderNames": ["src"] }] });
    let builder = Workspace::builder("lib, other").rush_version(version);
    builder.cache(is_cache_on).rush_project("lib", settings)
}

#[track_caller]
fn check_doctor(twins: &Twins, is_fatal: bool) {
    let output = twins.ours.client("daemon doctor").run().exits(i32::from(is_fatal));
    assert_eq!(
        output.stdout.contains("tracked input file \"lib/src/main.txt\""),
        is_fatal,
        "{output}"
    );
}

#[test]
#[ignore = "needs native Rush"]
fn a_tracked_output_is_checked() {
    for side in both_sides_of("5.139.0") {
        let twins = Twins::new(with_tracked_output(&side.version, false));
        twins.expect("rush build", 0, "lib other");
        twins.expect("rush build", 0, side.pick("", "lib"));

        // The ids of the entries differ before 5.139, so the files are not compared.
        let twins = Twins::new(with_tracked_output(&side.version, true));
        for ran in [vec!["lib", "other"], vec!["lib"]] {
            let (native, ours) = twins.observe("rush build");
            assert_eq!([native.output.code(), ours.output.code()], [side.pick(0, 1); 2]);
            assert_eq!([native.ran(), ours.ran()], [side.pick(&ran[..], &[]); 2]);
        }
        check_doctor(&twins, side.has_change);
    }
}

#[test]
#[ignore = "needs native Rush"]
fn a_tracked_output_is_fatal() {
    for side in both_sides_of("5.152.0") {
        let twins = Twins::new(with_tracked_output(&side.version, false));
        twins.expect("rush build", side.pick(0, 1), side.pick("lib other", ""));
        twins.expect("rush build", side.pick(0, 1), side.pick("lib", ""));
        check_doctor(&twins, side.has_change);

        twins.both(|workspace| workspace.remove("lib/src"));
        twins.expect("rush build", 0, side.pick("lib", "lib other"));
        twins.expect("rush build", 0, "");
        check_doctor(&twins, false);
    }
}

#[test]
#[ignore = "needs native Rush"]
fn a_tracked_link() {
    for side in both_sides_of("5.164.0") {
        let twins = Twins::new(Workspace::builder("a").rush_version(&side.version));
        for (target, ran) in [("package.json", "a"), ("src/main.txt", side.pick("a", ""))] {
            twins.both(|workspace| {
                workspace.link("a/link", target);
                workspace.commit();
            });
            twins.expect("RUSHD_OBSERVE=0 rush build", 0, ran);
        }
    }
}

#[test]
#[ignore = "needs native Rush, Redis and nginx"]
fn the_id_of_a_log_only_entry() {
    for side in both_sides_of("5.152.0") {
        let builder = Workspace::builder("leaf").rush_version(&side.version);
        let uncached = json!({ "disableBuildCacheForProject": true });
        check_cobuild(builder.rush_project("leaf", uncached), "rebuild", 0, &[]);
    }
}
