//! Tests that native Rush does not redo a consumer that we have left alone, and can use an entry with an observation.

use crate::observation::Observation;
use crate::support::{Launch, Workspace};

/// `app` reads only the first line of the source of `lib`. The usual `step` would make the runs opaque.
const LIB: &str = "mkdir -p dist && head -n 1 src/main.txt >dist/interface && cat src/main.txt >dist/body";
const APP: &str = "mkdir -p dist && cat src/main.txt ../lib/dist/interface >dist/out";

#[track_caller]
fn check_native_build(workspace: &Workspace, status: &str) {
    let build = Observation::new(workspace, workspace.native_rush("build").run().success());
    assert_eq!(Vec::from_iter(build.summary.keys()), [status], "{}", build.output);
    assert_eq!(workspace.read("app/dist/out"), "app\nlib\n");
    assert_eq!(workspace.read("lib/dist/body"), "lib\nedited\n");
}

#[test]
#[ignore = "needs native Rush"]
fn native_rush_does_not_redo_a_consumer_that_was_left_alone() {
    for has_cache in [false, true] {
        let workspace = Workspace::builder("app -> lib")
            .script("lib", "build", LIB)
            .script("app", "build", APP)
            .cache(has_cache)
            .create();
        workspace.run("build").success();
        workspace.edit("lib");
        let ours = Observation::new(&workspace, workspace.run("build").success());
        assert!(ours.summary["SKIPPED"].contains(&"  app".to_owned()), "{}", ours.output);

        if !has_cache {
            check_native_build(&workspace, "SKIPPED");
            continue;
        }
        workspace.remove("app/dist");
        workspace.remove("lib/dist");
        check_native_build(&workspace, "FROM CACHE");
        // Nothing of an entry's observation is unpacked.
        assert_eq!(workspace.git("status --porcelain"), " M lib/src/main.txt");
        assert_eq!(workspace.path("app/dist").read_dir().unwrap().count(), 1);

        // The entries do carry their observations: we restore `app`, and can leave it alone again.
        workspace.run("daemon stop").success();
        for folder in ["app/dist", "lib/dist", "common/temp/rushd"] {
            workspace.remove(folder);
        }
        workspace.run("build").success().stdout_has("FROM CACHE: 2 operations");
        workspace.edit("lib");
        workspace.run("build").success().stdout_has("SKIPPED: 1 operation");
    }
}
