//! Tests that observation lets nothing that was built on an IPC worker's outputs pass for the real thing.

use nix::sys::signal::Signal;

use crate::support::Workspace;

#[test]
fn a_consumer_of_a_worker_is_built_again_on_the_real_outputs() {
    for has_cache in [false, true] {
        let workspace = Workspace::builder("app -> lib")
            .watching_with_ipc()
            .script("lib", "_phase:build:ipc", "worker ipc")
            .script(
                "lib",
                "_phase:build",
                "mkdir -p dist-build && echo real >dist-build/out",
            )
            .script(
                "app",
                "_phase:build",
                "mkdir -p dist-build && cp ../lib/dist-build/out dist-build",
            )
            .cache(has_cache)
            .store_learned_outputs()
            .create();
        // The second watch starts from what an ordinary build has left.
        for _ in 0..2 {
            let mut watch = workspace.start("build --watch");
            watch.wait_for_stderr("waiting for changes");
            watch.signal(Signal::SIGINT);
            watch.finish().exits(130);

            workspace.run("build").success();
            assert_eq!(workspace.read("app/dist-build/out"), "real\n");
        }
    }
}
